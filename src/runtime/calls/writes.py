"""Support for ops that write into an existing tensor: in-place ops, and `out=`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar, cast

from opwright.runtime.calls import check
from opwright.runtime.calls.functions import can_hold
from opwright.runtime.dtypes import DType
from opwright.runtime.roles import roles
from opwright.runtime.tensor import TensorBase, empty
from opwright.runtime.tensor.geometry import Shape

T = TypeVar("T", bound=TensorBase)


def dense(tensor: T) -> T:
    """The tensor, or a row-major copy if it is strided."""
    return tensor if tensor._dense else cast("T", roles.clone(tensor))


def dense_all(tensors: Sequence[T]) -> Sequence[T]:
    for tensor in tensors:
        if not tensor._dense:
            return tuple(map(dense, tensors))
    return tensors


def unalias(source: T, *targets: TensorBase | None) -> T:
    """The source, or a copy if it shares memory with a tensor that the launch writes."""
    for target in targets:
        if target is not None and target._storage is source._storage:
            return cast("T", roles.clone(source))
    return source


def unalias_all(sources: Sequence[T], *targets: TensorBase | None) -> tuple[T, ...]:
    taken = [target._storage for target in targets if target is not None]
    return tuple([cast("T", roles.clone(source)) if source._storage in taken else source for source in sources])


def all_written(targets: Sequence[TensorBase], working: Sequence[TensorBase]) -> None:
    if working is targets:
        for target in targets:
            target._storage.version += 1
    else:
        for pair in zip(targets, working, strict=True):
            written(*pair)


def written(target: TensorBase | None, working: TensorBase | None) -> None:
    """Finish an in-place write that a kernel made to `working`, which is `target` or a copy of it."""
    if target is None:
        return
    if working is target:
        target._storage.version += 1
    else:
        roles.copy(target, working)


def check_out(op: str, out: TensorBase, *inputs: TensorBase | None) -> None:
    check.tensor(op, "out", out, check.ANY)
    check.writable(op, "out", out, *inputs)


def destination(cls: type[T], out: T | None, shape: Shape, dtype: DType, *inputs: TensorBase | None) -> T:
    """Where a kernel should write: `out` itself when it can, else a new tensor, which `deliver` copies."""
    if out is None:
        return empty(cls, shape, dtype)
    direct = out._dense and out.shape == shape and out.dtype is dtype and not out._offset & 3
    if direct and all(x is None or x._storage is not out._storage for x in inputs):
        return out
    return empty(cls, shape, dtype)


def deliver(op: str, out: T, result: TensorBase) -> T:
    if out.shape != result.shape:
        raise check.failure(op, "out must have the result's shape", out=out, result=result)
    if not can_hold(out.dtype, result.dtype):
        raise check.failure(op, "out's dtype cannot hold the result", "type", out=out, result=result)
    written(out, result)
    return out
