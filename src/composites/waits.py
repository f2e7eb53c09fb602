"""Extents that depend on a tensor's values, for which the host must wait."""

from __future__ import annotations

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.state import refuse_in_capture


def extent(value: Tensor, what: str, remedy: str) -> int:
    refuse_in_capture(f"{what} gives a shape that depends on the data, so it", remedy)
    return int(value)


def total(ends: Tensor, what: str, remedy: str) -> int:
    """The last of a vector of running sums."""
    return extent(ops.select(ends, 0, -1), what, remedy) if ends.numel() else 0
