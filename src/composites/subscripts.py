"""`x[key]` and `x[key] = value`."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np

from opwright.composites import tables
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.v1 import check, functions, int32

_PICKING = (Tensor, list, np.ndarray)


def select(input: Tensor, key: Any) -> Tensor:
    items = list(key) if isinstance(key, tuple) else [key]
    ellipses = [index for index, item in enumerate(items) if item is Ellipsis]
    spare = input.ndim - sum(item is not None and item is not Ellipsis for item in items)
    if spare < 0 or len(ellipses) > 1:
        raise check.failure("getitem", "too many indices, or more than one `...`", "index", input=input)
    at = ellipses[0] if ellipses else len(items)
    items[at : at + 1] = [slice(None)] * spare
    boxes: list[range] = []
    shape: list[int] = []
    picks = {}
    for item in items:
        if item is None:
            shape.append(1)
            continue
        if isinstance(item, _PICKING):
            picks[len(shape)], item = _index_tensor(item), slice(None)
        boxes.append(_box(item, input.shape[len(boxes)], len(boxes)))
        if isinstance(item, slice):
            shape.append(len(boxes[-1]))
    part = ops.region(input, [box.start for box in boxes], [len(box) for box in boxes], [box.step for box in boxes])
    part = part if part.shape == tuple(shape) else ops.view(part, shape)
    return _pick(part, picks) if picks else part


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
        raise check.failure(
            "getitem", "an index is an integer, a slice, None, `...`, a list or a tensor", "type", index=item
        )
    index = int(item)
    if not -extent <= index < extent:
        raise check.failure("getitem", "the index is out of range", "index", index=index, dim=dim, size=extent)
    return range(index % extent, index % extent + 1)


def _index_tensor(item: Any) -> Tensor:
    if isinstance(item, Tensor):
        if item.dtype is int32:
            return item
    elif (values := np.asarray(item)).dtype.kind in "iu" or not values.size:
        if values.size and not -(2**31) <= values.min() <= values.max() < 2**31:
            raise check.failure("getitem", "an index is out of range", "index", index=item)
        return ops.view(functions.table(Tensor, tables.integers, tuple(values.ravel().tolist())), values.shape)
    message = "indices must be integers; a mask would make the shape depend on the data, so use where or masked_fill"
    raise check.failure("getitem", message, "type", index=item)


def _pick(input: Tensor, picks: dict[int, Tensor]) -> Tensor:
    """The indices broadcast together. Their dimensions replace those that they index, or lead if those are apart."""
    shapes = [index.shape for index in picks.values()]
    if not functions.broadcastable(*shapes):
        raise check.failure("getitem", "the indices must broadcast together", "index", shapes=shapes)
    flat: Tensor | int = 0
    for dim, index in picks.items():
        flat = ops.flat_index(flat, index, input.shape[dim])
    assert isinstance(flat, Tensor)
    first = min(picks)
    if max(picks) - first >= len(picks):
        input, first = ops.permute(input, [*picks, *(d for d in range(input.ndim) if d not in picks)]), 0
    last = first + len(picks)
    before, picked, after = input.shape[:first], input.shape[first:last], input.shape[last:]
    lines = ops.reshape(input, (*before, math.prod(picked), *after))
    return ops.view(ops.index_select(lines, first, ops.flatten(flat)), (*before, *flat.shape, *after))


def assign(input: Tensor, key: Any, value: Tensor | float) -> None:
    if any(isinstance(item, _PICKING) for item in (key if isinstance(key, tuple) else [key])):
        raise check.failure(
            "setitem", "cannot assign through a list or a tensor of indices; use scatter_add or where", "type"
        )
    target = ops.getitem(input, key)
    while isinstance(value, Tensor) and value.ndim > target.ndim and value.shape[0] == 1:
        value = ops.squeeze(value, 0)
    ops.copy_(target, value)
