"""`x[key]` and `x[key] = value`."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opwright.composites import picking, scatters, tables
from opwright.composites.mirrors import Mirror
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.autograd.views import is_same_view
from opwright.runtime.state import local
from opwright.runtime.tensor import from_host, layout_of
from opwright.runtime.v1 import Update, bool_, check, functions, int32, observe, observers, unobserved

_PLAIN = (int, slice)  # the usual items, which are quick to test for
_PICKING = (Tensor, list, tuple, range, np.ndarray, bool, np.bool_)
_LONGEST_TABLE = 1024


class _Pick(NamedTuple):
    """Indices into some dimensions as if they were one, or a mask of their shape."""

    dims: range
    picker: Tensor


def select(input: Tensor, key: Any) -> Tensor:
    items = _items(key)
    part, picks = _cut("getitem", input, items)
    if not picks:
        return part
    if picks[0].picker.dtype is bool_ and len(picks[0].dims) == part.ndim:
        return ops.masked_select(part, picks[0].picker)
    places = _places("getitem", part, picks)
    result = places.read()
    if local.recorder is not None and _is_basic(items):
        local.recorder.mirrors.append(Mirror(places._replace(input=part[...]), result, _identity(input, items)))
    return result


def assign(input: Tensor, key: Any, value: Tensor | float) -> None:
    if observers and unobserved():  # one op to a checkpoint, since its steps depend on whether gradients are on
        return observe("setitem", assign, locals())
    items = _items(key)
    if any(isinstance(item, _PICKING) for item in items):
        mirrors = local.recorder.mirrors if local.recorder and isinstance(value, Tensor) and _is_basic(items) else ()
        if not any(mirror.is_at(_identity(input, items), value) for mirror in mirrors):
            _write("setitem", *_cut("setitem", input, items), value, in_place=True)
        return None
    target = ops.getitem(input, tuple(items))
    while isinstance(value, Tensor) and value.ndim > target.ndim and value.shape[0] == 1:
        value = ops.squeeze(value, 0)
    if not (isinstance(value, Tensor) and is_same_view(target, value)):  # as at the end of `x[key] += y`
        ops.copy_(target, value)
    return None


def put(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool, in_place: bool) -> Tensor:
    part, picks = _cut("index_put", input, indices)
    if accumulate:
        result = _places("index_put", part, picks).add(values, in_place)
    else:
        result = _write("index_put", part, picks, values, in_place)
    return result if result.shape == input.shape else ops.view(result, input.shape)  # a 0-d mask adds a dimension


def _write(op: str, part: Tensor, picks: list[_Pick], value: Tensor | float, in_place: bool) -> Tensor:
    (dims, mask), *others = picks
    before, after = part.shape[: dims.start], part.shape[dims.stop :]
    along_picks = value.shape[::-1][len(after) :][:1] if isinstance(value, Tensor) else ()
    if others or mask.dtype is not bool_ or math.prod(along_picks) != 1:
        return _places(op, part, picks).write(value, in_place)
    # Every place gets the same values, so there is no need to wait and count them.
    values = ops.view(scatters.spread(value, (*before, 1, *after), part.dtype), (*before, *[1] * len(dims), *after))
    mask = ops.view(mask, (*mask.shape, *[1] * len(after)))
    return Update(op, part).write(ops.where(mask, values, part)) if in_place else ops.where(mask, values, part)


def _items(key: Any) -> Sequence[Any]:
    """A key's items. If it is to give a view, its 0-d indices are read, where that is possible."""
    items = key if isinstance(key, tuple) else (key,)
    for item in items:
        if type(item) not in _PLAIN and _is_integer(item) and _is_basic(items):
            readable = np.ndarray if local.recorder else (np.ndarray, Tensor)
            return [int(one) if isinstance(one, readable) else one for one in items]
    return items


def _is_integer(item: Any) -> bool:
    """Whether it is a 0-d tensor or array that stands for one."""
    if isinstance(item, Tensor):
        return not item.shape and item.dtype is int32
    return isinstance(item, np.ndarray) and not item.shape and item.dtype.kind in "iu"


def _is_basic(items: Sequence[Any]) -> bool:
    return all(_is_integer(item) or not isinstance(item, _PICKING) for item in items)


def _identity(input: Tensor, items: Sequence[Any]) -> object:
    """Equal for two basic subscripts only if they name the same elements."""
    indices = [(x._storage, x._offset, x._storage.version) if isinstance(x, Tensor) else x for x in items]
    return input._storage, layout_of(input), indices


def _cut(op: str, input: Tensor, key: Sequence[Any]) -> tuple[Tensor, list[_Pick]]:
    """The view that a key's integers, slices and Nones make, and what its other items pick from that view."""
    items = list(key)
    spare, ellipses = input.ndim, []
    for at, item in enumerate(items):
        if type(item) in _PLAIN:
            spare -= 1
        elif item is Ellipsis:
            ellipses.append(at)
        elif isinstance(item, _PICKING):
            items[at] = item = _indices(op, item)
            spare -= item.ndim if _is_mask(item) else 1
        elif item is not None:
            spare -= 1
    if spare < 0 or len(ellipses) > 1:
        raise check.failure(op, "too many indices, or more than one `...`", "index", input=input)
    at = ellipses[0] if ellipses else len(items)
    items[at : at + 1] = [slice(None)] * spare
    boxes: list[range] = []
    shape: list[int] = []
    picks = []
    for item in items:
        if item is None:
            shape.append(1)
        elif type(item) not in _PLAIN and isinstance(item, _PICKING):
            extents = input.shape[len(boxes) :][: item.ndim if _is_mask(item) else 1]  # type: ignore[union-attr]
            picks.append(_Pick(range(len(shape), len(shape) + max(len(extents), 1)), _on_device(op, item, extents)))
            boxes += map(range, extents)
            shape += extents or [1]
        else:
            boxes.append(_box(op, item, input.shape[len(boxes)], len(boxes)))
            if isinstance(item, slice):
                shape.append(len(boxes[-1]))
    sizes = tuple(map(len, boxes))
    if not picks or sizes != input.shape:
        input = ops.region(input, [box.start for box in boxes], sizes, [box.step for box in boxes])
    return input if sizes == tuple(shape) else ops.view(input, shape), picks


def _box(op: str, item: Any, extent: int, dim: int) -> range:
    if isinstance(item, slice):
        start, stop, step = (
            None if bound is None else check.integer(op, "a slice's bound", bound)
            for bound in (item.start, item.stop, item.step)
        )
        if step is not None and step <= 0:
            raise check.failure(op, "a slice's step must be positive", step=step)
        return range(extent)[start:stop:step]
    if type(item) is not int and not isinstance(item, numbers.Integral):
        raise check.failure(op, "an index is an integer, a slice, None, `...`, a list or a tensor", "type", index=item)
    index = int(item)
    if not -extent <= index < extent:
        raise check.failure(op, "the index is out of range", "index", index=index, dim=dim, size=extent)
    return range(index % extent, index % extent + 1)


def _indices(op: str, item: Any) -> Any:
    """A tensor, or else an array, of integers or bools."""
    if isinstance(item, Tensor):
        if item.dtype in (int32, bool_):
            return item
    elif (array := np.asarray(item)).dtype.kind in "iub" or not array.size:
        return array
    raise check.failure(op, "indices must be integers or bools", "type", index=item)


def _is_mask(item: Any) -> bool:
    return item.dtype is bool_ if isinstance(item, Tensor) else bool(item.dtype.kind == "b")


def _on_device(op: str, item: Any, extents: tuple[int, ...]) -> Tensor:
    if _is_mask(item) and item.shape != extents:
        message = "a mask must have the shape of the dimensions that it indexes"
        raise check.failure(op, message, "index", mask=item.shape, dimensions=extents)
    if isinstance(item, Tensor):
        return ops.view(item, 1) if not extents else item
    array, size = np.flatnonzero(item) if _is_mask(item) else item, math.prod(extents)
    for index in (int(array.min()), int(array.max())) if array.size else ():
        if not -size <= index < size:
            raise check.failure(op, "an index is out of range", "index", index=index, size=size)
    if array.size > _LONGEST_TABLE and local.recorder is None:
        return from_host(Tensor, array, int32)
    return ops.view(functions.table(Tensor, tables.integers, tuple(array.ravel().tolist())), array.shape)


def _places(op: str, part: Tensor, picks: list[_Pick]) -> scatters.Places:
    """The indices broadcast together. Their dimensions replace those that they index, or lead if those are apart."""
    indices = [picking.places(index) if index.dtype is bool_ else index for _, index in picks]
    shapes = [index.shape for index in indices]
    if not functions.broadcastable(*shapes):
        raise check.failure(op, "the indices must broadcast together", "index", shapes=shapes)
    flat: Tensor | int = 0
    for (dims, _), index in zip(picks, indices, strict=True):
        flat = ops.flat_index(flat, index, math.prod(part.shape[dims.start : dims.stop]))
    assert isinstance(flat, Tensor)
    if len(picks) == 1:
        return scatters.Places(part, range(part.ndim), dims.start, dims.stop, flat)
    picked = [dim for dims, _ in picks for dim in dims]
    others = [dim for dim in range(part.ndim) if dim not in picked]
    # A 0-d index acts as an integer, so it has no say in where they go.
    starts = [dims.start for dims, index in picks if index.ndim] or picked[:1]
    others_before = {sum(dim < start for dim in others) for start in starts}
    first = others_before.pop() if len(others_before) == 1 else 0
    return scatters.Places(part, [*others[:first], *picked, *others[first:]], first, first + len(picked), flat)
