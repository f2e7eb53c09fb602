"""Convolutions over images and signals."""

from __future__ import annotations

import math
from collections.abc import Sequence

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.nn.layers import uniform
from opwright.nn.module import Module
from opwright.runtime.calls import check


class _Convolution(Module):
    _axes: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] | str = 0,
        dilation: int | Sequence[int] = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
    ) -> None:
        name = type(self).__name__
        check.unsupported(name, "padding_mode", padding_mode, "zeros")
        if check.integer(name, "groups", groups) <= 0 or in_channels % groups or out_channels % groups:
            message = "groups must divide in_channels and out_channels"
            raise check.failure(name, message, groups=groups, in_channels=in_channels, out_channels=out_channels)
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = self._each_axis("kernel_size", kernel_size)
        self.stride, self.dilation = self._each_axis("stride", stride), self._each_axis("dilation", dilation)
        self.padding = padding if isinstance(padding, str) else self._each_axis("padding", padding)
        filter_shape = (in_channels // groups, *self.kernel_size)
        self.weight = uniform((out_channels, *filter_shape), math.prod(filter_shape))
        self.bias = uniform((out_channels,), math.prod(filter_shape)) if bias else None

    def _each_axis(self, name: str, value: int | Sequence[int]) -> tuple[int, ...]:
        values = check.integers(type(self).__name__, name, value)
        if len(values) not in (1, self._axes):
            raise check.failure(type(self).__name__, f"{name} is one number, or one for each axis", **{name: values})
        return values * (self._axes // len(values))

    def extra_repr(self) -> str:
        shown = ("kernel_size", "stride", "padding", "dilation", "groups")
        return f"{self.in_channels}, {self.out_channels}, " + ", ".join(f"{n}={getattr(self, n)}" for n in shown)


class Conv1d(_Convolution):
    """A convolution of `[batch, channels, length]`, initialised as in PyTorch."""

    _axes = 1

    def forward(self, input: Tensor) -> Tensor:
        return ops.conv1d(input, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)


class Conv2d(_Convolution):
    """A convolution of `[batch, channels, height, width]`, initialised as in PyTorch."""

    _axes = 2

    def forward(self, input: Tensor) -> Tensor:
        return ops.conv2d(input, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)
