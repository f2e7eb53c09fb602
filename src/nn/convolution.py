"""Convolutions over images and signals."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import ClassVar

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.nn.layers import blank, draw_uniform, float_dtype
from opwright.nn.module import Module
from opwright.runtime.calls import check
from opwright.runtime.device_names import AnyDevice
from opwright.runtime.dtypes import DType

Size = int | Sequence[int]
_USUAL = {"padding": 0, "dilation": 1, "output_padding": 0, "groups": 1, "padding_mode": "zeros"}


class _Convolution(Module):
    _axes: ClassVar[int]
    _op: ClassVar[Callable[..., Tensor]]
    transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size | str = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: AnyDevice = None,
        dtype: DType | None = None,
    ) -> None:
        name, dtype = type(self).__name__, float_dtype(self, device, dtype)
        if check.integer(name, "groups", groups) <= 0 or in_channels % groups or out_channels % groups:
            message = "groups must divide in_channels and out_channels"
            raise check.failure(name, message, groups=groups, in_channels=in_channels, out_channels=out_channels)
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = self._each_axis("kernel_size", kernel_size)
        self.stride, self.dilation = self._each_axis("stride", stride), self._each_axis("dilation", dilation)
        if isinstance(padding, str) and not self.transposed:
            self.padding: tuple[int, ...] | str = check.choice(name, "padding", padding, ("same", "valid"))
        else:
            self.padding = self._each_axis("padding", padding)
        if padding == "same" and max(self.stride) > 1:
            raise check.failure(name, "padding='same' needs a stride of 1", stride=stride)
        modes = ("zeros",) if self.transposed else ("zeros", "reflect", "replicate", "circular")
        self.padding_mode = check.choice(name, "padding_mode", padding_mode, modes)
        self.output_padding = (0,) * self._axes
        rows, columns = (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        self.weight = blank((rows, columns // groups, *self.kernel_size), dtype)
        self.bias = blank((out_channels,), dtype) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        draw_uniform(math.prod(self.weight.shape[1:]), self.weight, self.bias)

    def _each_axis(self, name: str, value: Size | str) -> tuple[int, ...]:
        values = check.integers(type(self).__name__, name, value)
        if len(values) not in (1, self._axes):
            raise check.failure(type(self).__name__, f"{name} is one number, or one for each axis", **{name: values})
        return values * (self._axes // len(values))

    def _reaches(self) -> list[int]:
        """How far a filter's last tap lies from its first, along each axis."""
        return [step * (size - 1) for size, step in zip(self.kernel_size, self.dilation, strict=True)]

    def extra_repr(self) -> str:
        unusual = [name for name, usual in _USUAL.items() if getattr(self, name) not in (usual, (usual,) * self._axes)]
        shown = ", ".join(f"{name}={getattr(self, name)!r}" for name in ("kernel_size", "stride", *unusual))
        return f"{self.in_channels}, {self.out_channels}, {shown}{', bias=False' * (self.bias is None)}"


class _Forward(_Convolution):
    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """By PyTorch's name, since subclasses that change the weight call it."""
        padding: Size | str = self.padding
        if self.padding_mode != "zeros" and padding != "valid":
            if isinstance(padding, str):
                sides = [(reach // 2, reach - reach // 2) for reach in self._reaches()]
            else:
                sides = [(size, size) for size in self._each_axis("padding", padding)]
            input, padding = ops.pad(input, [side for pair in reversed(sides) for side in pair], self.padding_mode), 0
        return type(self)._op(input, weight, bias, self.stride, padding, self.dilation, self.groups)


class Conv1d(_Forward):
    """A convolution of `[batch, channels, length]`, initialised as in PyTorch."""

    _axes, _op = 1, ops.conv1d


class Conv2d(_Forward):
    """A convolution of `[batch, channels, height, width]`, initialised as in PyTorch."""

    _axes, _op = 2, ops.conv2d


class _Transposed(_Convolution):
    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        output_padding: Size = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Size = 1,
        padding_mode: str = "zeros",
        device: AnyDevice = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias, padding_mode, device, dtype
        )
        self.output_padding = self._each_axis("output_padding", output_padding)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        """`output_size` chooses among the sizes that a convolution with this stride brings to the input's."""
        extra = self.output_padding if output_size is None else self._padding_for(input, output_size)
        return type(self)._op(
            input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation
        )

    def _padding_for(self, input: Tensor, output_size: Sequence[int]) -> tuple[int, ...]:
        name, axes = type(self).__name__, self._axes
        check.tensor(name, "input", input, check.FLOAT, min_rank=axes + 1)
        wanted = check.integers(name, "output_size", output_size)
        each = zip(
            input.shape[-axes:], self.stride, self._each_axis("padding", self.padding), self._reaches(), strict=True
        )
        least = [(size - 1) * stride - 2 * padding + reach + 1 for size, stride, padding, reach in each]
        extra = tuple(size - smallest for size, smallest in zip(wanted[-axes:], least, strict=False))
        if len(wanted) not in (axes, input.ndim) or not all(
            0 <= x < s for x, s in zip(extra, self.stride, strict=True)
        ):
            message = f"output_size must be {least}, or larger by less than the stride"
            raise check.failure(name, message, output_size=wanted, stride=self.stride)
        return extra


class ConvTranspose1d(_Transposed):
    """The transpose of a `Conv1d`, which lengthens a signal by its stride."""

    _axes, _op = 1, ops.conv_transpose1d


class ConvTranspose2d(_Transposed):
    """The transpose of a `Conv2d`, which enlarges an image by its stride."""

    _axes, _op = 2, ops.conv_transpose2d
