"""Subscripts, splits and joins, as views and copies."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Sequence
from typing import Any

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.v1 import check


def subscript(input: Tensor, key: Any) -> Tensor:
    items = list(key) if isinstance(key, tuple) else [key]
    ellipses = [index for index, item in enumerate(items) if item is Ellipsis]
    spare = input.ndim - sum(item is not None and item is not Ellipsis for item in items)
    if spare < 0 or len(ellipses) > 1:
        raise check.failure("getitem", "too many indices, or more than one `...`", "index", input=input)
    at = ellipses[0] if ellipses else len(items)
    items[at : at + 1] = [slice(None)] * spare
    boxes: list[range] = []
    shape = []
    for item in items:
        if item is None:
            shape.append(1)
            continue
        boxes.append(_box(item, input.shape[len(boxes)], len(boxes)))
        if isinstance(item, slice):
            shape.append(len(boxes[-1]))
    part = ops.region(input, [box.start for box in boxes], [len(box) for box in boxes], [box.step for box in boxes])
    return part if part.shape == tuple(shape) else ops.view(part, shape)


def _box(item: Any, extent: int, dim: int) -> range:
    if isinstance(item, slice):
        start, stop, step = (
            None if bound is None else check.integer("getitem", "a slice's bound", bound)
            for bound in (item.start, item.stop, item.step)
        )
        if step is not None and step <= 0:
            raise check.failure("getitem", "a slice's step must be positive", step=step)
        return range(extent)[start:stop:step]
    if isinstance(item, bool) or not isinstance(item, numbers.Integral):
        raise check.failure("getitem", "an index is an integer, a slice, None or `...`", "type", index=item)
    index = int(item)
    if not -extent <= index < extent:
        raise check.failure("getitem", "the index is out of range", "index", index=index, dim=dim, size=extent)
    return range(index % extent, index % extent + 1)


def assign(input: Tensor, key: Any, value: Tensor | float) -> None:
    target = ops.getitem(input, key)
    while isinstance(value, Tensor) and value.ndim > target.ndim and value.shape[0] == 1:
        value = ops.squeeze(value, 0)
    ops.copy_(target, value)


def embed(part: Tensor, shape: tuple[int, ...], starts: Sequence[int], steps: Sequence[int]) -> Tensor:
    """Zeros of `shape`, with `part` in the box that it was cut from."""
    whole = ops.zeros(shape, dtype=part.dtype)
    ops.copy_(ops.region(whole, starts, part.shape, steps), part)
    return whole


def split(input: Tensor, sections: Any, dim: int) -> tuple[Tensor, ...]:
    extent = input.shape[dim]
    sizes = check.integers("split", "split_size_or_sections", sections)
    if isinstance(sections, numbers.Integral):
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
