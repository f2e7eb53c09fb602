"""Splits, joins and padding, as views and copies."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Sequence
from typing import Any

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.v1 import DType, check


def around(shape: Sequence[int], dim: int) -> tuple[int, int, int]:
    """A shape as [outer, length, inner]."""
    return math.prod(shape[:dim]), math.prod(shape[dim : dim + 1]), math.prod(shape[dim + 1 :])


def embed(part: Tensor, shape: tuple[int, ...], starts: Sequence[int], steps: Sequence[int]) -> Tensor:
    """Zeros of `shape`, with `part` in the box that it was cut from."""
    whole = ops.zeros(shape, dtype=part.dtype)
    ops.copy_(ops.region(whole, starts, part.shape, steps), part)
    return whole


def on_diagonal(
    values: Tensor | float, shape: Sequence[int], dtype: DType, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    """Zeros of `shape`, with `values` where `diagonal` would find them."""
    whole = ops.zeros(shape, dtype=dtype)
    ops.copy_(ops.diagonal(whole, offset, dim1, dim2), values)
    return whole


def move(input: Tensor, source: Sequence[int], destination: Sequence[int]) -> Tensor:
    moved = dict(zip(destination, source, strict=True))
    others = (dim for dim in range(input.ndim) if dim not in source)
    return ops.permute(input, [moved[dim] if dim in moved else next(others) for dim in range(input.ndim)])


def grids(vectors: Sequence[Tensor], swapped: bool) -> tuple[Tensor, ...]:
    dims = range(len(vectors))
    axes = [1, 0, *dims[2:]] if swapped and len(vectors) > 1 else dims
    lines = [ops.view(x, [x.numel() if d == axis else 1 for d in dims]) for x, axis in zip(vectors, axes, strict=True)]
    return ops.broadcast_tensors(lines)


def split(input: Tensor, sections: Any, dim: int) -> tuple[Tensor, ...]:
    extent = input.shape[dim]
    sizes = check.integers("split", "split_size_or_sections", sections)
    if isinstance(sections, numbers.Integral | Tensor):
        if sizes[0] <= 0 and (extent or sizes[0]):
            raise check.failure("split", "the size of a piece must be positive", size=sizes[0])
        sizes = tuple(min(sizes[0], extent - start) for start in range(0, extent, sizes[0] or 1)) or (0,)
    elif sum(sizes) != extent or min(sizes, default=0) < 0:
        raise check.failure("split", "the sizes must add up to the dimension's extent", sizes=sizes, extent=extent)
    before, after = (0,) * dim, (0,) * (input.ndim - dim - 1)
    return tuple(
        ops.region(
            input, (*before, start, *after), (*input.shape[:dim], size, *input.shape[dim + 1 :]), (1,) * input.ndim
        )
        for start, size in zip(itertools.accumulate(sizes, initial=0), sizes, strict=False)
    )


def fill_along(whole: Tensor, tensors: Sequence[Tensor], dim: int) -> Tensor:
    for part, tensor in zip(split(whole, [tensor.shape[dim] for tensor in tensors], dim), tensors, strict=True):
        ops.copy_(part, tensor)
    return whole


def pad(input: Tensor, before: Sequence[int], after: Sequence[int], value: float) -> Tensor:
    """Add so many elements at each end of every dimension. A negative amount cuts elements off."""
    shape = [n + a + b for n, a, b in zip(input.shape, before, after, strict=True)]
    kept = [max(n + min(a, 0) + min(b, 0), 0) for n, a, b in zip(input.shape, before, after, strict=True)]
    steps = [1] * input.ndim
    whole = ops.full(shape, value, dtype=input.dtype)
    part = ops.region(input, [max(-a, 0) for a in before], kept, steps)
    ops.copy_(ops.region(whole, [max(a, 0) for a in before], kept, steps), part)
    return whole
