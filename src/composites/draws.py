"""Random integers."""

from __future__ import annotations

from typing import Any

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.v1 import check


def bounds_and_size(low: int | None, high: Any, size: tuple[int, ...] | None) -> tuple[int, int, tuple[int, ...]]:
    """The arguments of `randint`, from either way to call it."""
    if size is None and isinstance(high, tuple | list):
        high, size = None, check.integers("randint", "size", high)
    if high is None:
        low, high = None, low
    if high is None or size is None:
        raise check.failure("randint", "it needs high and a size, as in randint(10, (2, 3))", "type")
    return low or 0, check.integer("randint", "high", high), size


def permutation(n: int) -> Tensor:
    """The order of random keys leaves those that tie as they were, so a second such order shuffles the first."""
    first, second = ops.unbind(ops.topk(ops.randint(-(2**31), 2**31, (2, n)), n, largest=False).indices)
    return ops.index_select(first, 0, second)
