"""Reads and writes at the places that indices name."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from opwright.composites.sorting import corner
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.v1 import DType, Update, check, functions, int32

_OP = "writing by index"


def spread(value: Any, shape: Sequence[int], dtype: DType) -> Tensor:
    """A tensor or a number, as it would be written to a target of this shape and dtype."""
    given: Tensor = check.operand(_OP, "the value", value, Tensor)
    extra = max(given.ndim - len(shape), 0)
    if math.prod(given.shape[:extra]) != 1 or not functions.expands_to(given.shape[extra:], tuple(shape)):
        raise check.failure(_OP, "the value must broadcast to the places", value=given, places=shape)
    if dtype is int32 and (number := functions.past_int32(given)):
        raise check.failure(_OP, "an integer must fit int32", "overflow", value=number)
    return ops.expand(ops.to(ops.view(given, given.shape[extra:]) if extra else given, dtype), shape)


def _put(
    input: Tensor, keys: Tensor, values: Tensor, order: Sequence[int], box: Sequence[int], rows: int, in_place: bool
) -> Tensor:
    if not in_place:
        return ops.put(input, keys, values, order, box, rows)
    if check.joins_graph(_OP, "input", input, values):
        return Update(_OP, input).write(ops.put(input, keys, values, order, box, rows))
    return ops.put_(input, keys, values, order, box, rows)


class Places(NamedTuple):
    """With input's dimensions in this `order`, `flat` indexes those from `first` up to `last` as if they were one."""

    input: Tensor
    order: Sequence[int]
    first: int
    last: int
    flat: Tensor

    def _extents(self) -> tuple[tuple[int, ...], int, tuple[int, ...]]:
        shape = tuple([self.input.shape[dim] for dim in self.order])
        return shape[: self.first], math.prod(shape[self.first : self.last]), shape[self.last :]

    def _permuted(self) -> Tensor:
        return self.input if list(self.order) == sorted(self.order) else ops.permute(self.input, self.order)

    def _rows_of(self, value: Any) -> Tensor:
        before, _, after = self._extents()
        values = spread(value, (*before, *self.flat.shape, *after), self.input.dtype)
        return ops.reshape(values, (math.prod(before), self.flat.numel(), math.prod(after)))

    def read(self) -> Tensor:
        before, rows, after = self._extents()
        lines = ops.reshape(self._permuted(), (*before, rows, *after))
        if self.flat.ndim == 1:
            return ops.index_select(lines, self.first, self.flat)
        return ops.view(
            ops.index_select(lines, self.first, ops.flatten(self.flat)), (*before, *self.flat.shape, *after)
        )

    def write(self, value: Any, in_place: bool) -> Tensor:
        keys, box = ops.reshape(self.flat, (1, self.flat.numel())), [self.input.shape[dim] for dim in self.order]
        return _put(self.input, keys, self._rows_of(value), self.order, box, self._extents()[1], in_place)

    def add(self, value: Any, in_place: bool) -> Tensor:
        permuted, terms = self._permuted(), self._rows_of(value)
        lines = ops.reshape(permuted, (terms.shape[0], self._extents()[1], terms.shape[2]))
        sums = ops.view(ops.index_add(lines, 1, ops.flatten(self.flat), terms), permuted.shape)
        result = ops.movedim(sums, range(sums.ndim), self.order)
        return ops.copy_(self.input, result) if in_place else ops.contiguous(result)


def write_along(input: Tensor, dim: int, index: Tensor, value: Tensor, in_place: bool) -> Tensor:
    return Places(input, range(input.ndim), dim, dim + 1, index).write(value, in_place)


def scatter(input: Tensor, dim: int, index: Tensor, src: Any, in_place: bool) -> Tensor:
    order = [*(d for d in range(input.ndim) if d != dim), dim][: input.ndim]
    box = [input.shape[d] if d == dim else index.shape[d] for d in order]
    lines, picks = math.prod(box[:-1]), math.prod(index.shape[dim : dim + 1])
    values = spread(corner(src, index.shape) if src.ndim else src, index.shape, input.dtype)
    keys = ops.reshape(ops.permute(index, order), (lines, picks))
    values = ops.reshape(ops.permute(values, order), (lines, picks, 1))
    return _put(input, keys, values, order, box, math.prod(box[-1:]), in_place)


def take_back(
    grad: Tensor, keys: Tensor, shape: Sequence[int], order: Sequence[int], box: Sequence[int], rows: int
) -> Tensor:
    """The gradient of the values, of this shape, that `put` wrote. It is zero for those that a later one replaced."""
    (lines, picks, width), key_lines = shape, keys.shape[0]
    target = ops.reshape(corner(ops.permute(grad, order), box), (lines, rows, width))
    if key_lines == 1:
        taken = ops.index_select(target, 1, ops.flatten(keys))
    else:
        taken = ops.gather(target, 1, ops.expand(ops.unsqueeze(keys, 2), shape))
    if picks < 2:
        return taken
    numbers = ops.expand(ops.view(ops.arange(picks), (picks, 1)), (key_lines, picks, 1))
    writers = ops.put_(ops.zeros((key_lines, rows), dtype=int32), keys, numbers, (0, 1), (key_lines, rows), rows)
    return ops.where(ops.unsqueeze(ops.gather(writers, 1, keys), 2) == numbers, taken, 0)


def take_along(input: Tensor, indices: Tensor, dim: int | None) -> Tensor:
    if dim is None:
        input, indices, dim = ops.flatten(input), ops.flatten(indices), 0
    others = functions.broadcast(functions.replace(input.shape, dim), functions.replace(indices.shape, dim))
    size = (*others[:dim], -1, *others[dim:])[: input.ndim]
    places = ops.flat_index(0, indices, math.prod(input.shape[dim : dim + 1]))
    return ops.gather(ops.expand(input, size), dim, ops.expand(places, size))
