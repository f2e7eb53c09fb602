"""Activation checkpointing: a part of the graph that is built only when backward reaches it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from opwright.errors import ArgumentTypeError, AutogradError
from opwright.runtime.autograd.engine import Record, edge_of
from opwright.runtime.autograd.modes import enable_grad, is_grad_enabled, no_grad
from opwright.runtime.autograd.passes import Pass
from opwright.runtime.dynamic import Dynamic, taped_keys
from opwright.runtime.tensor import TensorBase

R = TypeVar("R")


class _Rerun(Record):
    op = "checkpoint"

    def __init__(self, call: Callable[[], Sequence[TensorBase]], inputs: Sequence[TensorBase]) -> None:
        super().__init__()
        self._guards = [self.save("input", x.detach()) for x in inputs]
        self._call: Callable[[], Sequence[TensorBase]] | None = call

    def backward(self, *grads: Any) -> Sequence[TensorBase | None]:
        """The new records are the newest, so the same pass runs them next, into the inputs' own graph."""
        if self._call is None:
            raise AutogradError("checkpoint: an earlier backward pass freed it; pass retain_graph=True to that one")
        for guard in self._guards:
            guard.get()
        with enable_grad():
            outputs = self._call()
        for output, grad in zip(outputs, grads, strict=True):
            if output._requires_grad:
                self._running.deliver(edge_of(output), grad)
        return ()

    def _free(self) -> None:
        super()._free()
        self._call = None


def checkpoint(function: Callable[..., R], *args: Any, **kwargs: Any) -> R:
    """Call `function` but keep only its arguments, and call it again in the backward pass.

    It returns a tensor or a tuple of them. Its random ops draw the same numbers both times. The second call sees the
    state that the first saw and changes none, and backward raises if it computes anything else.
    """
    if not is_grad_enabled():
        return function(*args, **kwargs)
    keys: list[int | Dynamic[int]] = []

    def call() -> Any:
        with taped_keys(keys):
            return function(*args, **kwargs)

    def listed(result: Any) -> Sequence[TensorBase]:
        items = result if isinstance(result, tuple) else (result,)
        if not all(isinstance(item, TensorBase) for item in items):
            raise ArgumentTypeError("checkpoint: the function must return a tensor or a tuple of tensors")
        return items

    def again() -> Sequence[TensorBase]:
        second = Pass(first)
        with second.running():
            outputs = listed(call())
            agreed = second.digest(outputs) == expected
        if not agreed:
            where = next((f"from {name} on" for digest, name in second.ops.items() if digest not in first.ops), "")
            raise AutogradError(
                f"checkpoint: the function computes something else in the backward pass {where or 'than it did'}; "
                "a tensor or a variable that it reads, or a module's mode, has changed since the forward pass"
            )
        return outputs

    first = Pass()
    with no_grad(), first.running():
        result = call()
        expected = first.digest(listed(result))
    outputs = [output.detach() for output in listed(result)]
    inputs = [x for x in (*args, *kwargs.values()) if isinstance(x, TensorBase)]
    _Rerun(again, inputs).attach(*outputs)
    return tuple(outputs) if isinstance(result, tuple) else outputs[0]  # type: ignore[return-value]
