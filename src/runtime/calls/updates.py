"""In-place forms: an op is computed as usual, and its result then takes the place of its first input."""

from __future__ import annotations

from typing import Generic, TypeVar

from opwright.runtime.calls import check
from opwright.runtime.calls.functions import can_hold
from opwright.runtime.roles import roles
from opwright.runtime.tensor import TensorBase

T = TypeVar("T", bound=TensorBase)


class Update(Generic[T]):
    """Made before the op is computed, so that a refusal draws no random numbers."""

    def __init__(self, op: str, target: T) -> None:
        check.tensor(op, "input", target, check.ANY)
        check.writable(op, "input", target)
        self._op, self._target = op, target

    def write(self, result: TensorBase) -> T:
        """Give the target the result's values."""
        op, target = self._op, self._target
        if result.shape != target.shape:
            raise check.failure(op, "the result must have input's shape", input=target, result=result)
        if not can_hold(target.dtype, result.dtype):
            raise check.failure(op, "input's dtype cannot hold the result", "type", input=target, result=result)
        if result is not target:
            roles.copy(target, result)
        return target

    def become(self, view: TensorBase) -> T:
        """Give the target the shape and strides of a view of it."""
        target = self._target
        target.shape, target.strides, target._offset = view.shape, view.strides, view._offset
        target._dense = view._dense
        return target
