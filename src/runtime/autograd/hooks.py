"""Functions that see a tensor's gradient during a backward pass, and may replace it."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Self

from opwright.errors import ArgumentTypeError, AutogradError
from opwright.runtime.roles import roles
from opwright.runtime.state import local, refuse_in_capture
from opwright.runtime.tensor import TensorBase

Hook = Callable[[Any], Any]
History = tuple[bool, Any, int]
"""Whether a tensor requires a gradient, its record, and which output of that it is."""


@contextlib.contextmanager
def users_code() -> Iterator[None]:
    """It is no part of the gradient that calls it, so capture follows what it reads and tools see its ops."""
    outer = local.calls
    try:
        local.calls = ()
        yield
    finally:
        local.calls = outer


class Handle:
    """Takes a hook off again, by `remove()` or at the end of a `with` block."""

    def __init__(self, hooks: Hooks) -> None:
        self._hooks = weakref.ref(hooks)

    def remove(self) -> None:
        if (hooks := self._hooks()) is not None and self in hooks.functions:
            hooks.check_change()
            hooks.functions = {handle: hook for handle, hook in hooks.functions.items() if handle is not self}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


class Hooks:
    """Those of a leaf, or of one output of a record that was born at `born`."""

    def __init__(self, born: int | None = None) -> None:
        self._born = born
        self.functions: dict[Handle, Hook] = {}
        """Replaced at each change, so that a recording can tell by its identity."""
        self.retainer: weakref.ref[TensorBase] | None = None
        """The tensor whose `grad` is to keep the gradient."""

    def check_change(self) -> None:
        if self._born is None or (local.recorder is not None and self._born < local.recorder.started):
            refuse_in_capture("changing the hooks of a leaf, or of a graph that was built outside", "do that outside")

    def add(self, hook: Hook) -> Handle:
        self.check_change()
        handle = Handle(self)
        self.functions = {**self.functions, handle: hook}
        return handle

    def run(self, grad: TensorBase) -> TensorBase:
        for hook in self.functions.values():
            if self._born is None and local.recorder is not None:
                local.recorder.will_call(hook)
            with users_code():
                result = hook(grad)
            grad = grad if result is None else _replacement(hook, grad, result)
        return grad

    def retain(self, grad: TensorBase) -> None:
        if self.retainer is not None and (tensor := self.retainer()) is not None:
            tensor.grad = roles.clone(grad) if tensor.grad is None else roles.combine(tensor.grad, grad)


def _replacement(hook: Hook, grad: TensorBase, result: object) -> TensorBase:
    name = getattr(hook, "__name__", type(hook).__name__)
    if not isinstance(result, TensorBase):
        raise ArgumentTypeError(f"the hook '{name}' must return a tensor or None (got {type(result).__name__})")
    if result.shape != grad.shape or result.dtype is not grad.dtype:
        raise AutogradError(
            f"the hook '{name}' must keep the gradient {grad.dtype} {grad.shape} (got {result.dtype} {result.shape})"
        )
    return result


def hooks_of(tensor: TensorBase) -> Hooks:
    """Made at first use. A computed tensor's belong to its record, since that outlives it."""
    record = tensor._record
    hooks: Hooks
    if record is None:
        hooks = tensor._hooks = tensor._hooks or Hooks()
    else:
        hooks = record._output_hooks.get(tensor._slot) or Hooks(record._born)
        record._output_hooks = {**record._output_hooks, tensor._slot: hooks}
    return hooks


def history_of(tensor: TensorBase) -> History:
    return tensor._requires_grad, tensor._record, tensor._slot


def set_history(tensor: TensorBase, record: Any, slot: int = 0) -> None:
    """Give a tensor another place in the graph, or none. It retains the gradient there; its hooks stay behind."""
    hooks = tensor._record and tensor._record._output_hooks.get(tensor._slot)
    tensor._requires_grad, tensor._record, tensor._slot = record is not None, record, slot
    if hooks and hooks.retainer is not None and hooks.retainer() is tensor:
        retainer, hooks.retainer = hooks.retainer, None
        if record is not None:
            hooks_of(tensor).retainer = retainer
