"""Sums that take several stages."""

from __future__ import annotations

import math
from collections.abc import Sequence

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.v1 import DType, device, float32

_ROW_CHUNK = 8192
_BUSY = 1 << 17  # outputs that are enough to fill a large GPU
_SHARES_A_LAUNCH = 1 << 22
_INDICES_AT_ONCE = 1 << 17  # keeps the longest run of one index under Mesa's cap on iterations


def over(input: Tensor, axes: Sequence[int], keepdim: bool, dtype: DType, mean: bool = False) -> Tensor:
    shape = [1 if d in axes else n for d, n in enumerate(input.shape) if keepdim or d not in axes]
    length = math.prod(input.shape[d] for d in axes)
    scale = (1 / length if length else math.nan) if mean else 1.0
    if input.dtype.is_floating_point and not dtype.is_floating_point:
        input = ops.to(input, dtype)
    first, last = (axes[0], axes[-1] + 1) if axes else (0, 0)
    if last - first != len(axes):
        input = ops.permute(input, [*(d for d in range(input.ndim) if d not in axes), *axes])
        first, last = input.ndim - len(axes), input.ndim
    outer, inner = math.prod(input.shape[:first]), math.prod(input.shape[last:])
    partial = ops.reshape(input, (outer, length) if inner == 1 else (outer, length, inner))
    while True:
        length = partial.shape[1]
        chunk = _ROW_CHUNK if inner == 1 else min(max(outer * inner * length // _BUSY, 256), _ROW_CHUNK)
        stage = ops.sum_rows if inner == 1 else ops.sum_columns
        if length <= chunk:
            return ops.view(stage(partial, chunk, dtype, scale), shape)
        partial = stage(partial, chunk, float32 if dtype.is_floating_point else dtype)


def in_launches(tensors: Sequence[Tensor], most: int, bindings_each: int = 1) -> list[list[int]]:
    """Group the tensors' numbers, at most `most` to a launch. A large one goes alone: it may take several bindings."""
    most = max(1, min(most, (device().max_bindings - 2) // bindings_each))
    small = [index for index, tensor in enumerate(tensors) if tensor.numel() <= _SHARES_A_LAUNCH]
    alone = [[index] for index, tensor in enumerate(tensors) if tensor.numel() > _SHARES_A_LAUNCH]
    return alone + [small[start : start + most] for start in range(0, len(small), most)]


def squares(tensors: Sequence[Tensor]) -> Tensor:
    """The sum of the squares of all their elements."""
    parts = [ops.sum_squares([tensors[index] for index in group]) for group in in_launches(tensors, 6)]
    return ops.sum(parts[0] if len(parts) == 1 else ops.cat(parts))


def by_index(values: Tensor, indices: Tensor, rows: int, skip: int, addend: Tensor | None) -> Tensor:
    """Add each row of `values` to the row of `addend`, or of zeros, that its index names."""
    count = indices.numel()
    values, indices = ops.reshape(values, (count, values.shape[-1])), ops.reshape(indices, (count,))
    for start in range(0, max(count, 1), _INDICES_AT_ONCE):
        part = slice(start, start + _INDICES_AT_ONCE)
        keys, places = ops.merge_runs(indices[part], 1)
        span = 16
        while span < len(keys):
            keys, places = ops.merge_runs(keys, span, places)
            span *= 16
        addend = ops.sum_by_key(values[part], keys, places, rows, skip, addend)
    assert addend is not None
    return addend
