"""Repeats, flips, rolls, and padding with a tensor's own elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from opwright.composites.views import around
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.v1 import check, functions


def _each_block(input: Tensor, blocks: int, size: int, times: int) -> Tensor:
    """A copy with each of so many blocks of neighbouring elements several times in a row."""
    return ops.clone(ops.expand(ops.reshape(input, (blocks, 1, size)), (blocks, times, size)))


def repeat(input: Tensor, repeats: Sequence[int]) -> Tensor:
    shape, result = [*[1] * (len(repeats) - input.ndim), *input.shape], input
    for dim in reversed(range(len(shape))):
        if repeats[dim] != 1:
            result = _each_block(result, math.prod(shape[:dim]), math.prod(shape[dim:]), repeats[dim])
            shape[dim] *= repeats[dim]
    return ops.view(ops.clone(input) if result is input else result, shape)


def interleave(input: Tensor, repeats: Any, dim: int | None, output_size: int | None) -> Tensor:
    op = "repeat_interleave"
    if repeats is None:
        check.tensor(op, "a lone argument", input, check.INT32, 1)
        return ops.run_owners(input, output_size)
    if dim is None or not input.ndim:
        input, dim = ops.flatten(input), 0
    outer, length, inner = around(input.shape, dim)
    if isinstance(repeats, Tensor):
        check.tensor(op, "repeats", repeats, check.INT32)
        if not functions.expands_to(repeats.shape, (length,)):
            raise check.failure(op, "repeats needs one element, or one for each slice", repeats=repeats, slices=length)
        return ops.index_select(input, dim, ops.run_owners(ops.expand(repeats, length), output_size))
    times = check.integer(op, "repeats", repeats)
    if times < 0 or output_size not in (None, length * times):
        message = "the repeats cannot be negative, and must add up to output_size"
        raise check.failure(op, message, repeats=times, slices=length, output_size=output_size)
    shape = functions.replace(input.shape, dim, length * times)
    return ops.view(_each_block(input, outer * length, inner, times), shape)


def _remap_along(input: Tensor, dim: int, before: int, mode: str) -> Tensor:
    outer, length, inner = around(input.shape, dim)
    lines = ops.reshape(input, (outer, 1, length, inner))
    return ops.view(ops.remap(lines, (0, before, 0), lines.shape[1:], mode), input.shape)


def flip(input: Tensor, dims: Sequence[int]) -> Tensor:
    for dim in dims:
        input = _remap_along(input, dim, around(input.shape, dim)[1] - 1, "reflect")
    return input if dims else ops.clone(input)


def roll(input: Tensor, shifts: Sequence[int], dims: Sequence[int] | None) -> Tensor:
    if not dims:
        return ops.view(roll(ops.flatten(input), shifts, [0]), input.shape)
    for shift, dim in zip(shifts, [check.dim("roll", "dims", dim, input.ndim) for dim in dims], strict=True):
        input = _remap_along(input, dim, shift % max(around(input.shape, dim)[1], 1), "circular")
    return input


def _last_three(items: Sequence[int], filler: int) -> tuple[int, ...]:
    return (filler, filler, filler, *items)[-3:]


def _as_boxes(input: Tensor) -> Tensor:
    return ops.reshape(input, (math.prod(input.shape[:-3]), *_last_three(input.shape, 1)))


def extend(input: Tensor, before: Sequence[int], after: Sequence[int], mode: str) -> Tensor:
    shape = [n + a + b for n, a, b in zip(input.shape, before, after, strict=True)]
    return ops.view(ops.remap(_as_boxes(input), _last_three(before, 0), _last_three(shape, 1), mode), shape)


def fold_back(grad: Tensor, before: Sequence[int], shape: Sequence[int], mode: str) -> Tensor:
    """The gradient of `extend`."""
    return ops.view(ops.remap_backward(_as_boxes(grad), _last_three(before, 0), _last_three(shape, 1), mode), shape)
