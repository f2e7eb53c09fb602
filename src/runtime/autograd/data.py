"""`tensor.data = other`: the tensor moves to another's memory, and keeps its identity and its place in the graph."""

from __future__ import annotations

from opwright.errors import ArgumentError, ArgumentTypeError
from opwright.runtime.device import current
from opwright.runtime.state import local
from opwright.runtime.tensor import TensorBase, layout_of, move


def assign(tensor: TensorBase, data: TensorBase) -> None:
    if not isinstance(data, TensorBase):
        raise ArgumentTypeError(f"data must be a tensor (got {type(data).__name__})")
    if data._storage is tensor._storage and layout_of(data) == layout_of(tensor):  # as after `tensor.data += 1`
        return
    if tensor.requires_grad and not data.dtype.is_floating_point:
        raise ArgumentTypeError(f"data must be a float, since the tensor requires a gradient (got {data.dtype})")
    alike = data.shape == tensor.shape and data.dtype is tensor.dtype
    if tensor._record is not None:
        if not alike:
            wanted, given = (f"{x.dtype} {x.shape}" for x in (tensor, data))
            raise ArgumentError(f"data must be {wanted}, since the tensor is in a graph (got {given})")
        tensor._record.recomputes = False  # that would give the old values
    if local.recorder is None:
        current().pool.retire(tensor._storage)
    else:
        local.recorder.before_move(tensor)
    if not alike:
        tensor.grad = None
    move(tensor, data)
    if tensor._requires_grad and tensor._record is None:
        data._storage.movable = 0
