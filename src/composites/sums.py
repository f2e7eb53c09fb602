"""Sums over many tensors at once."""

from __future__ import annotations

from collections.abc import Sequence

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.v1 import device

_SHARES_A_LAUNCH = 1 << 22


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
