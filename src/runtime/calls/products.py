"""Launches a pack's product kernel: the built-in GEMM, with the pack's functions on its operands and its result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from opwright.runtime.autograd import no_grad
from opwright.runtime.calls.launch import launch
from opwright.runtime.calls.writes import destination, written
from opwright.runtime.device.hooks import joined
from opwright.runtime.device.kernel import Kernel
from opwright.runtime.roles import roles
from opwright.runtime.tensor import TensorBase


@dataclass(frozen=True, eq=False)
class Hooks:
    """A product kernel with its arguments. An op that takes hooks makes its launches through them."""

    kernel: Kernel
    tensors: Sequence[TensorBase | None]
    push: Sequence[Any]
    constants: tuple[Any, ...]
    targets: tuple[tuple[str, TensorBase], ...] = ()

    def on(self, function: str, tensor: TensorBase) -> Hooks:
        """With a function, if the kernel has it, on each load or store of this very tensor object."""
        return replace(self, targets=(*self.targets, (function, tensor))) if function in self.kernel.product else self

    def launch(
        self,
        kernel: Kernel,
        tensors: Sequence[TensorBase | None],
        push: Sequence[Any],
        constants: tuple[Any, ...],
        groups: int,
    ) -> None:
        bound = zip(kernel.bindings, tensors, strict=True)
        if sites := tuple((x.name, name) for x, tensor in bound for name, target in self.targets if tensor is target):
            kernel, constants = joined(kernel, self.kernel, sites), (*constants, *self.constants)
            tensors, push = (*tensors, *self.tensors), (*push, *self.push)
        launch(kernel, tensors, push, constants, groups)


def launch_product(kernel: Kernel, tensors: Sequence[Any], push: Sequence[Any], constants: tuple[Any, ...]) -> None:
    """`tensors` are a, b and the result, and then those of the kernel's own bindings."""
    a, b, result, *own = tensors
    working = destination(type(result), result, result.shape, result.dtype, a, b)
    with no_grad():
        roles.product(working, a, b, Hooks(kernel, own, push, constants))
        if working is not result:
            written(result, working)
