"""Reductions over any dimensions, in stages that each read memory in order."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from opwright.composites.views import around
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.geometry import Shape
from opwright.runtime.v1 import DType, float32, functions

_LONGEST_CHUNK = 8192
_BUSY = 1 << 17  # outputs that are enough to fill a large GPU
_BUSY_SCANNING = 1 << 16
_STAGED = 3712  # elements that the scan's staged variant takes


class _Stage(NamedTuple):
    shape: tuple[int, int, int]
    chunk: int
    each: int
    """How many of the first stage's elements each of this one's stands for. A line's last may stand for fewer."""
    covered: int
    """How many a whole line stands for."""


@functools.lru_cache(maxsize=1024)
def _plan(shape: Shape, axes: Shape) -> tuple[tuple[_Stage, ...], Shape]:
    """The stages, taking runs of neighbouring axes longest first; and the shape without the first run."""
    groups = itertools.groupby((d for d, n in enumerate(shape) if n != 1), axes.__contains__)
    runs = [list(run) for reduced, run in groups if reduced]
    runs.sort(key=lambda run: -math.prod(shape[d] for d in run))
    stages, shapes, done = [], [shape], 1
    for run in runs:
        left, first, last = shapes[-1], run[0], run[-1] + 1
        outer, length, inner = (math.prod(part) for part in (left[:first], left[first:last], left[last:]))
        each, covered = done, done * length
        while True:
            chunk = _LONGEST_CHUNK if inner == 1 else min(max(outer * inner * length // _BUSY, 256), _LONGEST_CHUNK)
            stages.append(_Stage((outer, length, inner), chunk, each, covered))
            if length <= chunk:
                break
            length, each = -(-length // chunk), each * chunk
        shapes.append((*left[:first], *[1] * (last - first), *left[last:]))
        done = covered
    return tuple(stages or [_Stage((1, 1, math.prod(shape)), 1, 1, 1)]), shapes[min(len(runs), 1)]


def reduced_shape(shape: Shape, axes: Sequence[int], keepdim: bool = True) -> Shape:
    return tuple([1 if d in axes else n for d, n in enumerate(shape) if keepdim or d not in axes])


def _in_memory_order(input: Tensor) -> list[int] | None:
    """The order of dimensions that makes a permuted tensor row-major again, if there is one."""
    if input.is_contiguous():
        return None
    order = sorted(range(input.ndim), key=lambda d: -input.strides[d])
    return order if ops.permute(input, order).is_contiguous() else None


def _stages(
    kind: str,
    input: Tensor,
    axes: Sequence[int],
    dtype: DType,
    *,
    other: Tensor | None = None,
    centre: Tensor | None = None,
    scale: float = 1.0,
    p: float = 2.0,
    places: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """Both results of `ops.fold` over whole axes. Their shapes are those of the last stage."""
    stages, lines = _plan(input.shape, tuple(axes))
    if centre is not None:
        centre = ops.reshape(ops.expand(centre, lines), stages[0].shape[::2])
    between = float32 if dtype.is_floating_point else dtype
    for stage in stages:
        last = stage is stages[-1]
        input, other = ops.fold(
            ops.reshape(input, stage.shape),
            "peak" if kind == "logsumexp" and not last else kind,
            stage.chunk,
            dtype if last else between,
            other=None if other is None else ops.reshape(other, stage.shape),
            centre=centre,
            scale=scale if last else 1.0,
            p=p,
            places=places,
            each=0 if stage is stages[0] else stage.each,
            covered=stage.covered,
        )
        centre = None
    return input, other


def fold(
    kind: str, input: Tensor, axes: Sequence[int], keepdim: bool, dtype: DType, scale: float = 1.0, p: float = 2.0
) -> Tensor:
    """A reduction with one result. A permuted input is read where it lies."""
    shape = reduced_shape(input.shape, axes, keepdim)
    if order := _in_memory_order(input):
        moved = [place for place, d in enumerate(order) if d in axes]
        result = fold(kind, ops.permute(input, order), moved, True, dtype, scale, p)
        return ops.view(ops.contiguous(ops.permute(result, [order.index(d) for d in range(input.ndim)])), shape)
    return ops.view(_stages(kind, input, axes, dtype, scale=scale, p=p)[0], shape)


def pair(
    kind: str,
    input: Tensor,
    axes: Sequence[int],
    other: Tensor | None = None,
    centre: Tensor | None = None,
    scale: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """A reduction with two results, which keep the reduced dimensions."""
    dtype = input.dtype if kind in ("max", "min") else float32
    first, second = _stages(kind, input, axes, dtype, other=other, centre=centre, scale=scale, places=True)
    assert second is not None
    shape = reduced_shape(input.shape, axes)
    return ops.view(first, shape), ops.view(second, shape)


def add_up(input: Tensor, axes: Sequence[int], keepdim: bool, dtype: DType, mean: bool = False) -> Tensor:
    length = math.prod(input.shape[d] for d in axes)
    if input.dtype.is_floating_point and not dtype.is_floating_point:
        input = ops.to(input, dtype)
    return fold("sum", input, axes, keepdim, dtype, (1 / length if length else math.nan) if mean else 1.0)


def share_among_ties(grad: Tensor, input: Tensor, extreme: Tensor, axes: Sequence[int]) -> Tensor:
    kept = reduced_shape(input.shape, axes)
    ties = ops.eq(input, ops.view(extreme, kept))
    return ties * (ops.reshape(grad, kept) / ops.sum(ties, axes, True))


def variance(input: Tensor, axes: Sequence[int], keepdim: bool, factor: float) -> tuple[Tensor, Tensor]:
    """The sum of squared distances from the mean, times `factor`; and the mean."""
    mean, spread = pair("moments", input, axes, scale=factor)
    return ops.to(ops.view(spread, reduced_shape(input.shape, axes, keepdim)), input.dtype), mean


def log_sum_exp(input: Tensor, axes: Sequence[int], keepdim: bool, dtype: DType) -> tuple[Tensor, Tensor, Tensor]:
    """The result, then the same in float32 and each line's sum of exponentials relative to that."""
    logarithm, mass = pair("logsumexp", input, axes)
    return ops.to(ops.view(logarithm, reduced_shape(input.shape, axes, keepdim)), dtype), logarithm, mass


def _scanned_at_once(outer: int, inner: int) -> int:
    """Chunks cost a second read of the input, so they are long if there are enough lines to fill a GPU."""
    if inner <= 1:
        return 8 * _LONGEST_CHUNK if outer >= 256 else _LONGEST_CHUNK
    if inner < 16:  # too few neighbours for a load, so the lines go through workgroup memory
        return _STAGED // functions.next_power_of_two(inner)
    return _LONGEST_CHUNK if outer * inner >= _BUSY_SCANNING else 128


def running_sum(input: Tensor, dim: int, dtype: DType, reverse: bool = False) -> Tensor:
    if input.dtype.is_floating_point and not dtype.is_floating_point:
        input = ops.to(input, dtype)
    outer, length, inner = around(input.shape, dim)
    lines = ops.reshape(input, (outer, length, inner))
    chunk, carried = _scanned_at_once(outer, inner), None
    if length > chunk:
        wide = float32 if dtype.is_floating_point else dtype
        carried = running_sum(ops.fold(lines, "sum", chunk, wide)[0], 1, wide, reverse)
    return ops.view(ops.scan(lines, chunk, dtype, reverse, carried), input.shape)
