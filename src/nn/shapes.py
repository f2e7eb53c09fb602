"""Modules that only rearrange or pad their input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.nn.module import Module
from opwright.nn.wrappers import Unary
from opwright.runtime.calls import check


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for any layer's class."""

    def __init__(self, *args: object, **kwargs: object) -> None: ...

    def forward(self, input: Tensor) -> Tensor:
        return input


class Flatten(Unary, op=ops.flatten):
    start_dim: int = 1
    end_dim: int = -1


class Unflatten(Unary, op=ops.unflatten):
    dim: int
    unflattened_size: Sequence[int]

    def forward(self, input: Tensor) -> Tensor:
        return ops.unflatten(input, self.dim, self.unflattened_size)


class PixelShuffle(Unary, op=ops.pixel_shuffle):
    upscale_factor: int


class PixelUnshuffle(Unary, op=ops.pixel_unshuffle):
    downscale_factor: int


class _Pad(Module):
    """`padding` is one number, or the amounts before and after each axis from the last one back."""

    _axes: ClassVar[int]
    _pad_mode: ClassVar[str] = "constant"
    value: float | None = None

    def __init__(self, padding: int | Sequence[int]) -> None:
        amounts = check.integers(type(self).__name__, "padding", padding)
        self.padding = amounts if isinstance(padding, Sequence) else amounts * 2 * self._axes

    def forward(self, input: Tensor) -> Tensor:
        return ops.pad(input, self.padding, self._pad_mode, self.value)

    def extra_repr(self) -> str:
        return f"{self.padding}" + ("" if self.value is None else f", value={self.value}")


class _ConstantPad(_Pad):
    def __init__(self, padding: int | Sequence[int], value: float) -> None:
        super().__init__(padding)
        self.value = value


class ZeroPad1d(_Pad):
    _axes = 1


class ZeroPad2d(_Pad):
    _axes = 2


class ZeroPad3d(_Pad):
    _axes = 3


class ConstantPad1d(_ConstantPad):
    _axes = 1


class ConstantPad2d(_ConstantPad):
    _axes = 2


class ConstantPad3d(_ConstantPad):
    _axes = 3


class ReflectionPad1d(_Pad):
    _axes, _pad_mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    _axes, _pad_mode = 2, "reflect"


class ReflectionPad3d(_Pad):
    _axes, _pad_mode = 3, "reflect"


class ReplicationPad1d(_Pad):
    _axes, _pad_mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    _axes, _pad_mode = 2, "replicate"


class ReplicationPad3d(_Pad):
    _axes, _pad_mode = 3, "replicate"


class CircularPad1d(_Pad):
    _axes, _pad_mode = 1, "circular"


class CircularPad2d(_Pad):
    _axes, _pad_mode = 2, "circular"


class CircularPad3d(_Pad):
    _axes, _pad_mode = 3, "circular"
