"""Ops that carry a state along a sequence."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from opwright.references import Array
from opwright.references.pointwise import silu, silu_backward
from opwright.references.rotary import rope_packed


def _timeline(x: Array, taps: int, state: Array) -> Array:
    return np.concatenate([np.zeros((len(x), taps - 1, x.shape[2])) if state is None else state, x], 1)


def _seen(x: Array, taps: int, examples: Array) -> list[Array]:
    """For each tap, whether each token sees the input under it."""
    examples = np.zeros(x.shape[:2]) if examples is None else examples
    behind = (np.maximum(np.arange(x.shape[1]) - (taps - 1 - j), 0) for j in range(taps))
    return [(examples[:, places] == examples)[..., None] for places in behind]


def causal_conv1d(x: Array, weight: Array, bias: Array, state: Array, activation: str | None, examples: Array) -> Array:
    tokens, line, seen = x.shape[1], _timeline(x, weight.shape[1], state), _seen(x, weight.shape[1], examples)
    z = sum(w * np.where(seen[j], line[:, j : j + tokens], 0) for j, w in enumerate(weight.T))
    z = z + (0 if bias is None else bias)
    return silu(z) if activation else z, line[:, tokens:]


def causal_conv1d_backward(
    grad_y: Array,
    grad_last: Array,
    x: Array,
    weight: Array,
    bias: Array,
    state: Array,
    activation: str | None,
    examples: Array,
) -> Array:
    tokens, taps = x.shape[1], weight.shape[1]
    line, seen = _timeline(x, taps, state), _seen(x, taps, examples)
    slope = (
        silu_backward(grad_y, causal_conv1d(x, weight, bias, state, None, examples)[0], {}) if activation else grad_y
    )
    of_line, terms = np.zeros(line.shape), np.zeros((*line.shape[:2], taps + 1, x.shape[2]))
    of_line[:, tokens:], terms[:, :tokens, taps] = grad_last, slope
    for j, w in enumerate(weight.T):
        of_line[:, j : j + tokens] += w * np.where(seen[j], slope, 0)
        terms[:, :tokens, j] = slope * np.where(seen[j], line[:, j : j + tokens], 0)
    shares = np.add.reduceat(terms, np.arange(0, line.shape[1], 32), 1)
    return of_line[:, taps - 1 :], of_line[:, : taps - 1], shares.reshape(-1, *shares.shape[2:])


def _steps(k: Array, v: Array, g: Array, beta: Array, state: Array) -> Iterator[tuple[Array, Array, Array]]:
    """For each token: the decayed state, what it gets wrong about the value, and the new state."""
    for t in range(k.shape[1]):
        decayed = np.exp(g[:, t, :, None, None]) * state
        error = v[:, t] - np.einsum("bhkv,bhk->bhv", decayed, k[:, t])
        state = decayed + np.einsum("bhk,bhv,bh->bhkv", k[:, t], error, beta[:, t])
        yield decayed, error, state


def _first_state(k: Array, v: Array, state: Array) -> Array:
    return np.zeros((len(k), *k.shape[2:], v.shape[3])) if state is None else state


def gated_delta_rule(q: Array, k: Array, v: Array, g: Array, beta: Array, state: Array, scale: float | None) -> Array:
    o, last = np.zeros(v.shape), _first_state(k, v, state)
    for t, step in enumerate(_steps(k, v, g, beta, last)):
        last = step[2]
        o[:, t] = np.einsum("bhkv,bhk->bhv", last, q[:, t])
    return o * (q.shape[3] ** -0.5 if scale is None else scale), last


def delta_backward(
    q: Array, k: Array, v: Array, g: Array, beta: Array, state: Array, scale: float, grad_o: Array, grad_last: Array
) -> Array:
    of_q, of_k, of_v, g_terms, beta_terms = (np.zeros(x.shape) for x in (q, k, v, k, v))
    slope = grad_last
    for t, (decayed, error, after) in reversed(list(enumerate(_steps(k, v, g, beta, _first_state(k, v, state))))):
        key, rate = k[:, t, :, :, None], beta[:, t, :, None]
        of_q[:, t] = scale * np.einsum("bhkv,bhv->bhk", after, grad_o[:, t])
        slope = slope + scale * q[:, t, :, :, None] * grad_o[:, t, :, None]
        of_update = (slope * key).sum(2)
        of_v[:, t], beta_terms[:, t] = rate * of_update, error * of_update
        of_k[:, t] = (slope * (rate * error)[:, :, None] - decayed * of_v[:, t, :, None]).sum(3)
        slope = slope - key * of_v[:, t, :, None]
        g_terms[:, t] = (slope * decayed).sum(3)
        slope = slope * np.exp(g[:, t, :, None, None])
    return of_q, of_k, of_v, g_terms, beta_terms, slope


def _slots(page_table: Array, length: int, page_size: int) -> tuple[Array, Array]:
    positions = np.arange(length)
    return page_table[positions // page_size], positions % page_size


def paged_attention(
    q: Array,
    key_pages: Array,
    value_pages: Array,
    page_table: Array,
    lengths: Array,
    scale: float | None,
    window: Array,
    softcap: float | None,
    sinks: Array,
) -> Array:
    result = np.zeros(q.shape)
    _, heads, tokens, depth = q.shape
    for b, h, t in np.ndindex(*q.shape[:3]):
        end = max(lengths[b] - tokens + t + 1, 0)
        places = (*_slots(page_table[b], end, key_pages.shape[1]), h * key_pages.shape[2] // heads)
        keys, values = (pages[places][-(window or end) :] for pages in (key_pages, value_pages))
        scores = keys @ q[b, h, t] * (depth**-0.5 if scale is None else scale)
        scores = softcap * np.tanh(scores / softcap) if softcap else scores
        scores = np.append(scores, -1e300 if sinks is None else sinks[h])
        weights = np.exp(scores - scores.max())
        result[b, h, t] = weights[:-1] / weights.sum() @ values
    return result


def paged_append(
    key_pages: Array, value_pages: Array, key: Array, value: Array, page_table: Array, lengths: Array
) -> Array:
    for b, length in enumerate(lengths):
        count = min(length, key.shape[2])
        places = tuple(part[length - count :] for part in _slots(page_table[b], length, key_pages.shape[1]))
        for pages, new in ((key_pages, key), (value_pages, value)):
            pages[places] = new[b, :, key.shape[2] - count :].swapaxes(0, 1)
    return key_pages, value_pages


def rope_append(
    key_pages: Array,
    value_pages: Array,
    packed: Array,
    page_table: Array,
    lengths: Array,
    theta_base: float,
    speeds: Array,
    amplitude: float,
) -> Array:
    batch, tokens, heads, depth = packed.shape
    kept = key_pages.shape[2]
    positions = np.maximum(lengths[:, None] - tokens + np.arange(tokens), 0)
    flat = packed.reshape(batch, tokens, heads * depth)
    turned = rope_packed(flat, heads, depth, theta_base, 0, positions, kept, False, speeds, amplitude)
    query, key, value = np.split(turned.reshape(packed.shape).swapaxes(1, 2), [heads - 2 * kept, heads - kept], 1)
    return *paged_append(key_pages, value_pages, key, value, page_table, lengths), query
