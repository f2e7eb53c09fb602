"""In-place ops: one is computed as usual, and its result then takes the place of its first input."""

from __future__ import annotations

from typing import Generic, TypeVar

from opwright.errors import AutogradError
from opwright.runtime.autograd import Record, needs_grad, no_grad, views
from opwright.runtime.autograd.saved import Saved
from opwright.runtime.calls import check
from opwright.runtime.calls.functions import can_hold
from opwright.runtime.device import current
from opwright.runtime.device.pool import Storage, clock
from opwright.runtime.roles import roles
from opwright.runtime.state import local, refuse_in_capture
from opwright.runtime.tensor import TensorBase, is_newer, layout_of

T = TypeVar("T", bound=TensorBase)


class Update(Generic[T]):
    """Made before the op is computed, so that it can tell the op's own memory and records from older ones."""

    __slots__ = ("_op", "_started", "_target")

    def __init__(self, op: str, target: T) -> None:
        check.tensor(op, "input", target, check.ANY)
        self._op, self._target, self._started = op, target, next(clock)

    def write(self, result: TensorBase) -> T:
        """Give the target the result's values, and in a graph its history."""
        op, target = self._op, self._target
        if result.shape != target.shape:
            raise check.failure(op, "the result must have input's shape", input=target, result=result)
        if not can_hold(target.dtype, result.dtype):
            raise check.failure(op, "input's dtype cannot hold the result", "type", input=target, result=result)
        if result is target:
            return target
        if check.joins_graph(op, "input", target, result):
            self._write_in_graph(result if result.dtype is target.dtype else roles.cast(result, target.dtype))
        elif self._can_trade(result):
            _trade(target._storage, result._storage)
        else:
            roles.copy(target, result)
        return target

    def _write_in_graph(self, result: TensorBase) -> None:
        """What the op saved of the old values stays valid. What other ops saved does not, unless they preserve it."""
        target, memory = self._target, self._target._storage
        records = self._own_records(result)
        saved = [one for record in records for one in record._saved]
        old = [one for one in saved if one.is_on(memory)] + Saved.preserving(memory)
        if self._can_trade(result):
            new = [one for one in saved if one.is_on(result._storage)]
            _trade(memory, result._storage)
            for one in old:
                one.move(result._storage)
            for one in new:
                one.move(memory)
        else:
            Saved.copy_out(old)
            with no_grad():
                roles.copy(target, result)
        reads_old = any(edge and edge[0] is target._record for record in records for edge in record._edges)
        views.record_write(self._op, target, result, reads_old=reads_old, own_record=bool(records))

    def _own_records(self, result: TensorBase) -> list[Record]:
        found: dict[Record, None] = {}
        waiting = [result._record]
        while waiting:
            record = waiting.pop()
            if isinstance(record, Record) and record._born > self._started and record not in found:
                found[record] = None
                waiting += [edge[0] for edge in record._edges if edge]
        return list(found)

    def _can_trade(self, result: TensorBase) -> bool:
        """Whether the two can exchange their blocks, which saves the copy. Every view of the target goes along."""
        target, recorder = self._target, local.recorder
        return (
            result._storage.born > self._started
            and result.dtype is target.dtype
            and result._dense
            and target._dense
            and 0 < target.numel() == target._storage.movable == result._storage.movable
            and (recorder is None or target._storage.born > recorder.started)
        )

    def become(self, view: TensorBase) -> T:
        """Give the target the shape and strides of a view of it."""
        op, target = self._op, self._target
        if view._storage is not target._storage:
            return self.write(view)
        if needs_grad(target) and target.is_leaf:
            raise AutogradError(f"{op}: cannot change a leaf that requires a gradient; use opwright.no_grad()")
        if layout_of(view) == layout_of(target):
            return target
        if target._grad is not None:
            raise AutogradError(f"{op}: the tensor's grad would no longer fit it; set that to None first")
        if any(not is_newer(target, running.started) for running in local.passes):
            raise AutogradError(f"{op}: a checkpointed function runs twice, so use {op[:-1]} on a tensor from outside")
        if local.recorder is None:
            current().pool.retire(target._storage)
        elif local.recorder.is_outside(target):
            refuse_in_capture(f"{op} on an argument, or on a tensor from outside,", f"use {op[:-1]}")
        views.catch_up(target)
        views.record_layout(op, target, view)
        target._offset, target.shape, target.strides, target.dtype, target._dense = layout_of(view)
        return target


def _trade(target: Storage, result: Storage) -> None:
    target.block, result.block, target.version = result.block, target.block, target.version + 1
