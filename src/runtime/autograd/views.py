"""Keeps a tensor and its views on one history when one of them is written in a graph.

A write gives the base a new record. A view notices that at its next use, and is cut from the base again. Gradients pass
between the two through a buffer that is laid out as their memory is, so no view op is run again.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from opwright.errors import AutogradError
from opwright.runtime.autograd.engine import Record
from opwright.runtime.autograd.hooks import set_history
from opwright.runtime.device.pool import clock
from opwright.runtime.roles import roles
from opwright.runtime.state import local, refuse_in_capture
from opwright.runtime.tensor import TensorBase, base_of, empty, layout_of, view
from opwright.runtime.tensor.geometry import Shape, is_dense, may_overlap, span


class _Part(NamedTuple):
    """Where a tensor's elements lie, counted from the first of its base."""

    shape: Shape
    strides: Shape
    offset: int

    @classmethod
    def of(cls, tensor: TensorBase, base: TensorBase) -> _Part:
        """An expanded dimension counts once."""
        shape = tuple(n if step else min(n, 1) for n, step in zip(tensor.shape, tensor.strides, strict=True))
        return cls(shape, tensor.strides, 0 if 0 in shape else tensor._offset - base._offset)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def end(self) -> int:
        return self.offset + span(self.shape, self.strides)

    def pick(self, buffer: TensorBase) -> TensorBase:
        return view(type(buffer), buffer, *self)

    def spread(self, grad: TensorBase, length: int, reuse: bool = True) -> TensorBase:
        """A buffer with `grad` in these places and zeros in the others. With `reuse` it may be `grad`'s own memory."""
        grad, fills = grad.detach(), self.size == length
        if reuse and fills and grad._dense and is_dense(self.shape, self.strides):
            return grad
        buffer = empty(type(grad), (length,), grad.dtype) if fills else roles.fill((length,), 0, dtype=grad.dtype)
        roles.copy(self.pick(buffer), grad)
        return buffer


class _Cut(Record):
    """Takes a view from its base."""

    op = "view"

    def __init__(self, base: TensorBase, tensor: TensorBase) -> None:
        super().__init__(base)
        self._whole, self._part = _Part.of(base, base), _Part.of(tensor, base)

    def backward(self, *grads: Any) -> Sequence[TensorBase | None]:
        grad = grads[0] if grads[0].shape == self._part.shape else roles.reduce(grads[0], self._part.shape)
        return (self._whole.pick(self._part.spread(grad, self._whole.end)),)


class _Write(Record):
    """Makes the base anew, from its old values and those that are written into a part of it."""

    def __init__(self, op: str, base: TensorBase, target: TensorBase, values: TensorBase, reads_old: bool) -> None:
        super().__init__(base, values)
        self.op, self._reads_old = op, reads_old
        self._whole, self._part = _Part.of(base, base), _Part.of(target, base)

    def backward(self, *grads: Any) -> Sequence[TensorBase | None]:
        (grad,), whole, part, sweep = grads, self._whole, self._part, self._running
        earlier = self._edges[0]
        if earlier is None or (self._reads_old and part.size == whole.size):
            return None, part.pick(whole.spread(grad, whole.end))
        buffer = whole.spread(grad, whole.end, reuse=sweep.is_private(grad))
        written = roles.clone(part.pick(buffer)) if self.needs(1) else None
        roles.copy(part.pick(buffer), 0)
        if isinstance(earlier[0], _Write):  # so a loop that fills a tensor copies its gradient once, not at each turn
            sweep.private = buffer._storage.born, earlier[0]
        return whole.pick(buffer), written


class _Refused(Record):
    op = "view"
    _builds_graph = True  # so that a search cannot pass it by

    def __init__(self, reason: str) -> None:
        super().__init__()
        self._reason = reason

    def backward(self, *grads: Any) -> Sequence[TensorBase | None]:
        raise AutogradError(f"backward: a tensor was used after its memory was written in place, and {self._reason}")


def _obstacle(tensor: TensorBase, base: TensorBase) -> str:
    """Why gradients cannot pass between a tensor and its base, if they cannot."""
    if tensor._view is not None and tensor._view.obstacle:
        return f"{tensor._view.obstacle}; clone it first"
    part = _Part.of(tensor, base)
    if tensor._storage is not base._storage or part.offset < 0 or part.end > span(base.shape, base.strides):
        return "it is a view of a tensor that has since been given other data; take the view again"
    if may_overlap(base.shape, base.strides) or may_overlap(part.shape, part.strides):
        return "its elements, or those of the tensor that it is a view of, share memory; clone it first"
    return ""


def _attach(record: Record, tensor: TensorBase) -> None:
    record._inputs, record._outputs = (), [(tensor.shape, tensor.dtype)]
    set_history(tensor, record)


def catch_up(tensor: TensorBase) -> None:
    """Bring a view's history up to date with the writes to its base."""
    link = tensor._view
    if link is None or link.record is (base := link.base)._record:
        return
    link.record, checked, link.checked = base._record, link.checked, next(clock)
    if tensor._aliases is None or tensor._aliases.rewritten < checked or tensor._storage is not base._storage:
        return  # its values are still those that its own history gave
    if not base._requires_grad:
        set_history(tensor, None)
    else:
        _attach(_Refused(reason) if (reason := _obstacle(tensor, base)) else _Cut(base, tensor), tensor)


def outdate_views(base: TensorBase) -> None:
    if base._aliases is not None:
        base._aliases.rewritten = next(clock)


def is_same_view(a: TensorBase, b: TensorBase) -> bool:
    """Whether copying one to the other would change no value and no gradient."""
    if a._view is None or b._view is None:
        return a is b
    return a._view.base is b._view.base and a._view.obstacle == b._view.obstacle and _place(a) == _place(b)


def _place(tensor: TensorBase) -> object:
    return tensor._storage, layout_of(tensor)


def check_write(op: str, target: TensorBase) -> None:
    """Refuse a write in a graph whose gradients would not be right."""
    base = base_of(target)
    if base._requires_grad and base._record is None:
        what = "a leaf" if base is target else "a view of a leaf"
        raise AutogradError(f"{op}: cannot write into {what} that requires a gradient; use opwright.no_grad()")
    if (base is not target or not base._dense) and (reason := _obstacle(target, base)):
        raise AutogradError(f"{op}: cannot write into this tensor in a graph, since {reason}")
    check_new_history(op, base)


def check_new_history(op: str, base: TensorBase) -> None:
    if local.recorder is not None and not local.recorder.may_change(base):
        refuse_in_capture(f"{op} in a graph, on a tensor from outside,", "make it inside, or detach what is written")
    for running in local.passes:
        running.check_new_history(op, base)


def record_write(op: str, target: TensorBase, values: TensorBase, *, reads_old: bool, own_record: bool) -> None:
    """`target` now holds `values`.

    `reads_old` says that their history leads to the target's; `own_record`, that no other tensor has their place in it.
    """
    base = base_of(target)
    outdate_views(base)
    if base is target and own_record and (reads_old or not base._requires_grad):
        set_history(base, values._record, values._slot)
    else:
        _attach(_Write(op, base, target, values, reads_old), base)


def record_layout(op: str, target: TensorBase, laid_out: TensorBase) -> None:
    """`target` is about to take the shape and strides of a view of it."""
    if laid_out._record is not None:
        set_history(target, laid_out._record, laid_out._slot)
    elif target._record is not None:  # gradients are off, but the target stays in its graph
        if may_overlap(target.shape, target.strides):
            raise AutogradError(f"{op}: the tensor is expanded and in a graph, so this needs gradients to be on")
        _attach(cut := _Cut(target, laid_out), laid_out)
        set_history(target, cut)
