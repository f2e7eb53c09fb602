"""Pooling and resampling as modules."""

from __future__ import annotations

from collections.abc import Sequence

from opwright.generated import ops
from opwright.nn.wrappers import Unary

Size = int | Sequence[int]


class _Windowed(Unary):
    kernel_size: Size
    stride: Size | None

    def __post_init__(self) -> None:
        self.stride = self.kernel_size if self.stride is None else self.stride


class MaxPool1d(_Windowed, op=ops.max_pool1d):
    kernel_size: Size
    stride: Size | None = None
    padding: Size = 0
    dilation: Size = 1
    return_indices: bool = False
    ceil_mode: bool = False


class MaxPool2d(_Windowed, op=ops.max_pool2d):
    kernel_size: Size
    stride: Size | None = None
    padding: Size = 0
    dilation: Size = 1
    return_indices: bool = False
    ceil_mode: bool = False


class AvgPool1d(_Windowed, op=ops.avg_pool1d):
    kernel_size: Size
    stride: Size | None = None
    padding: Size = 0
    ceil_mode: bool = False
    count_include_pad: bool = True


class AvgPool2d(_Windowed, op=ops.avg_pool2d):
    kernel_size: Size
    stride: Size | None = None
    padding: Size = 0
    ceil_mode: bool = False
    count_include_pad: bool = True
    divisor_override: int | None = None


class AdaptiveMaxPool1d(Unary, op=ops.adaptive_max_pool1d):
    output_size: Size
    return_indices: bool = False


class AdaptiveMaxPool2d(Unary, op=ops.adaptive_max_pool2d):
    output_size: int | Sequence[int | None]
    return_indices: bool = False


class AdaptiveAvgPool1d(Unary, op=ops.adaptive_avg_pool1d):
    output_size: Size


class AdaptiveAvgPool2d(Unary, op=ops.adaptive_avg_pool2d):
    output_size: int | Sequence[int | None]


class Upsample(Unary, op=ops.interpolate):
    size: Size | None = None
    scale_factor: float | Sequence[float] | None = None
    mode: str = "nearest"
    align_corners: bool | None = None
    recompute_scale_factor: bool | None = None


class UpsamplingNearest2d(Upsample):
    def __init__(self, size: Size | None = None, scale_factor: float | Sequence[float] | None = None) -> None:
        super().__init__(size, scale_factor, "nearest")


class UpsamplingBilinear2d(Upsample):
    def __init__(self, size: Size | None = None, scale_factor: float | Sequence[float] | None = None) -> None:
        super().__init__(size, scale_factor, "bilinear", align_corners=True)
