"""The host side of `selective_scan`. Both of its forms run as one recurrence, which `state_scan` describes."""

from __future__ import annotations

from opwright.composites import reductions
from opwright.composites.sequences import forgetting
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.plans.state_space import chunk_of
from opwright.runtime.device import facts
from opwright.runtime.dtypes import float32


def selective_scan(
    x: Tensor,
    dt: Tensor,
    a: Tensor,
    b: Tensor,
    c: Tensor,
    d: Tensor | None,
    state: Tensor | None,
    examples: Tensor | None,
    trapezoid: Tensor | None,
    angles: Tensor | None,
    state_shape: tuple[int, ...],
) -> tuple[Tensor, Tensor]:
    (batch, tokens, heads, depth), (groups, size) = x.shape, b.shape[2:]
    if not tokens:
        return ops.clone(x), ops.zeros(state_shape) if state is None else ops.clone(state.to(float32))
    dtype, dt, grouped = x.dtype, dt.to(float32), (groups, heads // groups)
    x, b, c = _in_vectors(x), _in_vectors(b), _in_vectors(c)
    state = None if state is None else _in_vectors(state, 2)
    own = lasting = dt if trapezoid is None else dt * trapezoid
    if trapezoid is not None:  # what the next token would add of this one is written now, after this one's output
        late = dt - own
        lasting = own + ops.pad(late[:, 1:], (0, 0, 0, 1))
        state = None if state is None else state[:, 0] + late[:, 0, :, None, None] * state[:, 1]
    direct = (own.reshape(batch, tokens, *grouped) * ops.sum(b * c, -1, True)).flatten(2)  # no rotation changes B . C
    gates = ops.stack([forgetting(dt * a, examples), lasting, direct if d is None else direct + d], -1)
    if angles is None or not angles.numel():
        y, last = ops.state_scan(x, b, c, gates, state)
    else:  # the state is turned back by the last phase, so that the next call can count from zero
        phases = ops.running_phases(angles.to(float32), dt)
        y, last = ops.state_scan(x, ops.rotate_pairs(b, phases), ops.rotate_pairs(c, phases), gates, state)
        last = ops.rotate_pairs(last, (-phases[:, -1, :, None]).expand(*last.shape[:3], angles.shape[3]))
    if trapezoid is not None:
        latest = x[:, -1].reshape(batch, *grouped, x.shape[3], 1) * b[:, -1, :, None, None]
        last = ops.stack([last, latest.flatten(1, 2)], 1)
    if depth % 4 or size % 4:
        y, last = ops.clone(y[..., :depth]), ops.clone(last[..., :depth, :size])
    return y.to(dtype), last


def _in_vectors(x: Tensor, axes: int = 1) -> Tensor:
    """In float32, with zeros that make its last axes whole vectors of four. A slice is copied, to free the rest."""
    padding = [count for extent in reversed(x.shape[-axes:]) for count in (0, -extent % 4)]
    return ops.pad(x.to(float32), padding) if any(padding) else x.to(float32).contiguous()


def _chunk(x: Tensor) -> int:
    return chunk_of(x.shape[1], x.shape[0] * x.shape[2], facts())


def scan(x: Tensor, b: Tensor, c: Tensor, gates: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
    chunk, starts = _chunk(x), None if state is None else state[None]
    if x.shape[1] > chunk:
        starts = ops.scan_boundaries(x, b, gates, state, chunk=chunk)[:-1]
    y, last, _ = ops.scan_chunks(c, b, x, gates, starts, chunk=chunk)
    assert last is not None
    return y, last


def scan_gradients(
    grad_y: Tensor, grad_last: Tensor, x: Tensor, b: Tensor, c: Tensor, gates: Tensor, state: Tensor | None
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The states between chunks are computed again, and their gradients likewise. Then each chunk stands alone."""
    chunk, groups, grad_y = _chunk(x), b.shape[2], grad_y.contiguous()
    states = ops.scan_boundaries(x, b, gates, state, chunk=chunk)
    slopes = ops.scan_boundaries(grad_y, c, gates, grad_last, chunk=chunk, reverse=True)
    overlaps = ops.sum(states[:-1] * slopes[:-1], (3, 4))
    of_c, _, answers = ops.scan_chunks(grad_y, x, b, gates, states[:-1], c, chunk=chunk, transposed=True)
    of_c = _by_group(of_c, groups)
    of_b = ops.scan_chunks(x, grad_y, c, gates, slopes[1:], chunk=chunk, reverse=True, transposed=True)[0]
    of_b = _by_group(of_b, groups)
    of_x, _, terms = ops.scan_chunks(b, c, grad_y, gates, slopes[1:], x, chunk=chunk, reverse=True)
    assert answers is not None
    assert terms is not None
    of_gates = ops.scan_gate_gradients(gates, ops.sum(terms, -1), ops.sum(answers[0], -1), overlaps, chunk)
    return of_x, of_b, of_c, of_gates, ops.clone(slopes[0])


def _by_group(of_heads: Tensor, groups: int) -> Tensor:
    *leading, heads, size = of_heads.shape
    return of_heads if heads == groups else ops.sum(of_heads.view(*leading, groups, heads // groups, size), -2)


def phase_gradients(grad: Tensor, angles: Tensor, dt: Tensor) -> tuple[Tensor, Tensor]:
    later = reductions.running_sum(grad, 1, float32, True)
    return later * dt[..., None], ops.sum(later * angles, -1)


def rotation_gradients(grad: Tensor, result: Tensor, phases: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    even, odd = (slice(first, 2 * phases.shape[-1], 2) for first in (0, 1))
    of_phases = grad[..., odd] * result[..., even] - grad[..., even] * result[..., odd]
    return _by_group(ops.rotate_pairs(grad, -phases), groups), of_phases
