"""The state-space scan and its parts."""

from __future__ import annotations

import numpy as np

from opwright.references import Array


def _by_head(x: Array, heads: int) -> Array:
    return np.repeat(x, heads // x.shape[-2], -2).reshape(*x.shape[:-2], heads, x.shape[-1])


def _outer(x: Array, b: Array) -> Array:
    return x[..., None] * b[..., None, :]


def running_phases(angles: Array, dt: Array) -> Array:
    return (np.cumsum(angles * dt[..., None], 1) + np.pi) % (2 * np.pi) - np.pi


def rotate_pairs(x: Array, phases: Array) -> Array:
    result, end = _by_head(x, phases.shape[-2]), 2 * phases.shape[-1]
    turned = (result[..., :end:2] + 1j * result[..., 1:end:2]) * np.exp(1j * phases)
    result[..., :end:2], result[..., 1:end:2] = turned.real, turned.imag
    return result


def selective_scan(
    x: Array,
    dt: Array,
    A: Array,
    B: Array,
    C: Array,
    D: Array,
    state: Array,
    examples: Array,
    trapezoid: Array,
    angles: Array,
) -> Array:
    batch, tokens, heads, depth = x.shape
    phases = np.zeros((*dt.shape, 0)) if angles is None else running_phases(angles, dt)
    k, q, decay = rotate_pairs(B, phases), rotate_pairs(C, phases), np.exp(dt * A)
    if examples is not None:
        decay[:, 1:][examples[:, 1:] != examples[:, :-1]] = 0
    s = before = np.zeros((batch, heads, depth, B.shape[3]))
    if state is not None:
        s, before = (state, before) if trapezoid is None else state.swapaxes(0, 1)
    y = np.zeros(x.shape)
    for t in range(tokens):
        step, now = dt[:, t, :, None, None], _outer(x[:, t], k[:, t])
        if trapezoid is not None:
            share = trapezoid[:, t, :, None, None]
            s, step = s + (1 - share) * step * before, share * step
        s, before = decay[:, t, :, None, None] * s + step * now, now
        y[:, t] = (s * q[:, t, :, None]).sum(3)
    if tokens:
        back = np.repeat(-phases[:, -1, :, None], depth, 2)
        s, before = rotate_pairs(s, back), rotate_pairs(before, back)
    return y if D is None else y + D[:, None] * x, s if trapezoid is None else np.stack([s, before], 1)


def _run(q: Array, k: Array, v: Array, gates: Array, state: Array, reverse: bool) -> tuple[Array, Array]:
    """What each token recalls, and the last state, which is `[batch, heads, v, k]`."""
    q, k, v = (_by_head(x, gates.shape[2]) for x in (q, k, v))
    recalled = np.zeros(v.shape)
    for t in range(v.shape[1])[:: -1 if reverse else 1]:
        decay, weight = np.exp(gates[:, t, :, :1, None]), gates[:, t, :, 1:2, None]
        state = state if reverse else decay * state
        recalled[:, t] = (state * q[:, t, :, None]).sum(3)
        state = decay * (state + _outer(v[:, t], k[:, t])) if reverse else state + weight * _outer(v[:, t], k[:, t])
    return recalled, state


def _first_state(x: Array, b: Array, state: Array) -> Array:
    return np.zeros((len(x), *x.shape[2:], b.shape[3])) if state is None else state


def state_scan(x: Array, B: Array, C: Array, gates: Array, state: Array) -> Array:
    """As causal attention, with each token's decay since the first in its query and its key. So decays must be mild."""
    state, left = _first_state(x, B, state), np.exp(np.cumsum(gates[..., :1], 1)).swapaxes(1, 2)
    q, k, v = (_by_head(one, x.shape[2]).swapaxes(1, 2) for one in (C, B, gates[..., 1:2] * x))
    recalled = left * (np.tril(q @ k.swapaxes(2, 3), -1) @ (v / left) + q @ state.swapaxes(2, 3))
    last = left[:, :, -1:] * (state + (v / left).swapaxes(2, 3) @ k)
    return recalled.swapaxes(1, 2) + gates[..., 2:] * x, last


def scan_boundaries(x: Array, B: Array, gates: Array, state: Array, chunk: int, reverse: bool) -> Array:
    states, order = [_first_state(x, B, state)], -1 if reverse else 1
    for first in range(0, x.shape[1], chunk)[::order]:
        k, v, own = (whole[:, first : first + chunk] for whole in (B, x, gates))
        states.append(_run(k, k, v, own, states[-1], reverse)[1])
    return np.stack(states[::order])


def scan_chunks(
    q: Array,
    k: Array,
    v: Array,
    gates: Array,
    starts: Array,
    partner: Array,
    chunk: int,
    reverse: bool,
    transposed: bool,
) -> Array:
    v = _by_head(v, gates.shape[2])
    recalled = np.zeros(v.shape)
    for index, first in enumerate(range(0, v.shape[1], chunk)):
        span = np.s_[:, first : first + chunk]
        start = _first_state(v, k, None) if starts is None else starts[index].swapaxes(2, 3 if transposed else 2)
        recalled[span], last = _run(q[span], k[span], v[span], gates[span], start, reverse)
    result = recalled * (gates[..., 1:2] if reverse else 1) + (0 if transposed else gates[..., 2:] * v)
    terms = None
    if partner is not None:
        terms = np.stack([recalled] if transposed else [recalled, v]) * _by_head(partner, gates.shape[2])
        terms = terms.reshape(*terms.shape[:-1], -1, 4).sum(-1)
    return result, None if reverse or transposed else last, terms


def scan_gate_gradients(gates: Array, sums: Array, answers: Array, overlaps: Array, chunk: int) -> Array:
    of_g, changes = np.zeros(answers.shape), gates[..., 1] * sums[0] - answers
    for t in range(gates.shape[1]):
        carried = of_g[:, t - 1] + changes[:, t - 1] if t % chunk else overlaps[t // chunk]
        of_g[:, t] = np.where(np.exp(gates[:, t, :, 0]) == 0, 0, carried)
    return np.stack([of_g, *sums], -1)
