"""Sums over many tensors at once."""

from __future__ import annotations

from collections.abc import Sequence

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.plans import elements
from opwright.runtime.device import facts


def in_launches(tensors: Sequence[Tensor], most: int, bindings_each: int = 1) -> list[list[int]]:
    """Group the tensors' numbers, at most `most` to a launch."""
    return elements.in_launches([tensor.numel() for tensor in tensors], most, bindings_each, facts())


def squares(tensors: Sequence[Tensor]) -> Tensor:
    """The sum of the squares of all their elements."""
    parts = [ops.sum_squares([tensors[index] for index in group]) for group in in_launches(tensors, 6)]
    return ops.sum(parts[0] if len(parts) == 1 else ops.cat(parts))
