"""Reductions over any dimensions, in stages that each read memory in order."""

from __future__ import annotations

import math
from collections.abc import Sequence

from opwright.composites.views import around
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.plans import fold as fold_plans
from opwright.plans import scan as scan_plans
from opwright.runtime.device import facts
from opwright.runtime.tensor.geometry import Shape
from opwright.runtime.v1 import DType, bool_, float32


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
    gives: str = "both",
) -> list[Tensor]:
    """The results that `ops.fold` `gives`, over whole axes. Their shapes are those of the last stage."""
    stages, lines = fold_plans.stages(input.shape, tuple(axes))
    if centre is not None:
        centre = ops.reshape(ops.expand(centre, lines), stages[0].shape[::2])
    between = float32 if dtype.is_floating_point else dtype
    passed_on = "first" if gives == "first" and kind in ("max", "min") else "both"
    first: Tensor | None = input
    for stage in stages:
        assert first is not None
        last = stage is stages[-1]
        first, other = ops.fold(
            ops.reshape(first, stage.shape),
            "peak" if kind == "logsumexp" and not last else kind,
            stage.chunk,
            dtype if last else between,
            other=None if other is None else ops.reshape(other, stage.shape),
            centre=centre,
            scale=scale if last else 1.0,
            p=p,
            gives=gives if last else passed_on,
            each=0 if stage is stages[0] else stage.each,
            covered=stage.covered,
        )
        centre = None
    return [result for result in (first, other) if result is not None]


def fold(
    kind: str, input: Tensor, axes: Sequence[int], keepdim: bool, dtype: DType, scale: float = 1.0, p: float = 2.0
) -> Tensor:
    """A reduction with one result. A permuted input is read where it lies."""
    shape = reduced_shape(input.shape, axes, keepdim)
    if order := _in_memory_order(input):
        moved = [place for place, d in enumerate(order) if d in axes]
        result = fold(kind, ops.permute(input, order), moved, True, dtype, scale, p)
        return ops.view(ops.contiguous(ops.permute(result, [order.index(d) for d in range(input.ndim)])), shape)
    return ops.view(_stages(kind, input, axes, dtype, scale=scale, p=p, gives="first")[0], shape)


def pair(
    kind: str,
    input: Tensor,
    axes: Sequence[int],
    other: Tensor | None = None,
    centre: Tensor | None = None,
    scale: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """A reduction with two results, which keep the reduced dimensions."""
    results = _stages(kind, input, axes, float32, other=other, centre=centre, scale=scale)
    shape = reduced_shape(input.shape, axes)
    return ops.view(results[0], shape), ops.view(results[1], shape)


def second(kind: str, input: Tensor, axes: Sequence[int], other: Tensor | None = None, scale: float = 1.0) -> Tensor:
    """The second of those alone. For short lines, writing the first too would take much of the time."""
    dtype = input.dtype if kind in ("max", "min") else float32
    (result,) = _stages(kind, input, axes, dtype, other=other, scale=scale, gives="second")
    return ops.view(result, reduced_shape(input.shape, axes))


def add_up(input: Tensor, axes: Sequence[int], keepdim: bool, dtype: DType, mean: bool = False) -> Tensor:
    length = math.prod(input.shape[d] for d in axes)
    if input.dtype.is_floating_point and not dtype.is_floating_point:
        input = ops.to(input, dtype)
    return fold("sum", input, axes, keepdim, dtype, (1 / length if length else math.nan) if mean else 1.0)


def share_among_ties(grad: Tensor, input: Tensor, extreme: Tensor, axes: Sequence[int]) -> Tensor:
    kept = reduced_shape(input.shape, axes)
    ties = ops.eq(input, ops.view(extreme, kept))
    return ties * (ops.reshape(grad, kept) / ops.sum(ties, axes, True))


def with_places(kind: str, input: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    values, places = _stages(kind, input, (dim,), input.dtype)
    shape = reduced_shape(input.shape, (dim,), keepdim)
    return ops.view(values, shape), ops.view(places, shape)


def to_places(values: Tensor, places: Tensor, shape: Shape, dim: int) -> Tensor:
    """Zeros, with one value in each line along `dim`."""
    outer, length, inner = around(shape, dim)
    chosen = ops.eq(ops.view(ops.arange(length), (length, 1)), ops.view(places, (outer, 1, inner)))
    return ops.view(ops.where(chosen, ops.reshape(values, (outer, 1, inner)), 0), shape)


def truth(input: Tensor, axes: Sequence[int], keepdim: bool, every: bool) -> Tensor:
    """Whether `every` element is nonzero, or else whether any is."""
    if not input.numel():
        return ops.full(reduced_shape(input.shape, axes, keepdim), every)
    return fold("min" if every else "max", ops.to(input, bool_), axes, keepdim, bool_)


def variance(
    input: Tensor, axes: Sequence[int], keepdim: bool, factor: float, learning: bool, root: bool = False
) -> tuple[Tensor, Tensor | None]:
    """The sum of squared distances from the mean, times `factor`, or its `root`; and for the gradient, the mean."""
    mean: Tensor | None = None
    if learning:
        mean, spread = pair("moments", input, axes, scale=factor)
    else:
        spread = second("moments", input, axes, scale=factor)
    if root:
        spread = ops.sqrt(spread)
    return ops.to(ops.view(spread, reduced_shape(input.shape, axes, keepdim)), input.dtype), mean


def log_sum_exp(
    input: Tensor, axes: Sequence[int], keepdim: bool, dtype: DType, learning: bool
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The result; and for the gradient, the same in float32 and each line's sum of exponentials relative to that."""
    if not learning:
        return fold("logsumexp", input, axes, keepdim, dtype), None, None
    logarithm, mass = pair("logsumexp", input, axes)
    return ops.to(ops.view(logarithm, reduced_shape(input.shape, axes, keepdim)), dtype), logarithm, mass


def cumsum(input: Tensor, dim: int, dtype: DType) -> Tensor:
    if dtype.is_floating_point or input.dtype is bool_:
        return running_sum(input, dim, dtype)
    terms = ops.to(input, dtype)
    return ops.check_running_sums(running_sum(terms, dim, dtype), terms)


def running_sum(input: Tensor, dim: int, dtype: DType, reverse: bool = False, product: bool = False) -> Tensor:
    """Or the running `product`. Integers wrap, so a result that fits is right even where a part of it does not."""
    outer, length, inner = around(input.shape, dim)
    lines = ops.reshape(input, (outer, length, inner))
    chunk, carried = scan_plans.chunk_of(outer, length, inner, facts()), None
    if length > chunk:
        wide = float32 if dtype.is_floating_point else dtype
        totals, _ = ops.fold(lines, "prod" if product else "sum", chunk, wide)
        assert totals is not None
        carried = running_sum(totals, 1, wide, reverse, product)
    return ops.view(ops.scan(lines, chunk, dtype, reverse, carried, product), input.shape)
