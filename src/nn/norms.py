"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.nn.layers import float_dtype
from opwright.nn.module import Module, Parameter
from opwright.runtime.calls import check
from opwright.runtime.device_names import AnyDevice
from opwright.runtime.dtypes import DType, float32, int32
from opwright.runtime.tensor import empty


def _fill(tensor: Tensor | None, value: float) -> None:
    if tensor is not None:
        tensor.detach().fill_(value)


class RMSNorm(Module):
    """Divides by the root mean square of the last dimensions, and scales by `weight_offset` plus a weight."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: AnyDevice = None,
        dtype: DType | None = None,
        *,
        weight_offset: float = 0.0,
    ) -> None:
        self.normalized_shape = check.integers("RMSNorm", "normalized_shape", normalized_shape)
        self.eps, self.elementwise_affine, self.weight_offset = eps, elementwise_affine, weight_offset
        dtype = float_dtype(self, device, dtype)
        self.weight = Parameter(empty(Tensor, self.normalized_shape, dtype)) if elementwise_affine else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        _fill(self.weight, 1.0 - self.weight_offset)

    def forward(self, input: Tensor, *, residual: Tensor | None = None) -> Tensor:
        shape, offset = self.normalized_shape, self.weight_offset
        return ops.rms_norm(input, shape, self.weight, self.eps, weight_offset=offset, residual=residual)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, eps={self.eps}"


class _Affine(Module):
    """A norm that then scales and shifts."""

    def _add_affine(self, shape: int | Sequence[int], affine: bool, bias: bool, dtype: DType) -> None:
        shape = check.integers(type(self).__name__, "size", shape)
        self.weight = Parameter(empty(Tensor, shape, dtype)) if affine else None
        self.bias = Parameter(empty(Tensor, shape, dtype)) if affine and bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        _fill(self.weight, 1.0)
        _fill(self.bias, 0.0)


class LayerNorm(_Affine):
    """Gives the last dimensions a mean of zero and a variance of one, then scales and shifts them."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: AnyDevice = None,
        dtype: DType | None = None,
    ) -> None:
        self.normalized_shape = check.integers("LayerNorm", "normalized_shape", normalized_shape)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self._add_affine(self.normalized_shape, elementwise_affine, bias, float_dtype(self, device, dtype))

    def forward(self, input: Tensor) -> Tensor:
        return ops.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, eps={self.eps}"


class GroupNorm(_Affine):
    """Normalises each group of channels of each sample."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: AnyDevice = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_groups <= 0 or num_channels % num_groups:
            message = "num_groups must divide num_channels"
            raise check.failure("GroupNorm", message, num_groups=num_groups, num_channels=num_channels)
        self.num_groups, self.num_channels, self.eps, self.affine = num_groups, num_channels, eps, affine
        self._add_affine(num_channels, affine, bias, float_dtype(self, device, dtype))

    def forward(self, input: Tensor) -> Tensor:
        return ops.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.num_groups}, {self.num_channels}, eps={self.eps}"


class _Running(_Affine):
    """A norm of each channel, which can keep running statistics for evaluation."""

    _ranks: ClassVar[tuple[int, ...]]
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: AnyDevice = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        dtype, track = float_dtype(self, device, dtype), track_running_stats
        self.num_features, self.eps, self.affine, self.track_running_stats = num_features, eps, affine, track
        self.momentum = None if momentum is None else check.real(type(self).__name__, "momentum", momentum)
        self.register_buffer("running_mean", ops.zeros(num_features, dtype=dtype) if track else None)
        self.register_buffer("running_var", ops.ones(num_features, dtype=dtype) if track else None)
        self.register_buffer("num_batches_tracked", ops.zeros((), dtype=int32) if track else None)
        self._add_affine(num_features, affine, bias, dtype)

    def reset_running_stats(self) -> None:
        _fill(self.running_mean, 0)
        _fill(self.running_var, 1)
        _fill(self.num_batches_tracked, 0)

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def _check_rank(self, input: Tensor) -> None:
        check.tensor(type(self).__name__, "input", input, check.FLOAT)
        if input.ndim not in self._ranks:
            ranks = " or ".join(map(str, self._ranks))
            raise check.failure(type(self).__name__, f"input must have {ranks} dimensions", input=input)

    def extra_repr(self) -> str:
        shown = ("eps", "momentum", "affine", "track_running_stats")
        return ", ".join([str(self.num_features), *(f"{name}={getattr(self, name)}" for name in shown)])


class _BatchNorm(_Running):
    """By the batch while training, else by the past. With `momentum=None`, all past batches weigh the same."""

    def forward(self, input: Tensor) -> Tensor:
        self._check_rank(input)
        mean, variance, count, momentum = self.running_mean, self.running_var, self.num_batches_tracked, self.momentum

        def normalised(mean: Tensor | None, variance: Tensor | None, measure: bool, momentum: float) -> Tensor:
            return ops.batch_norm(input, mean, variance, self.weight, self.bias, measure, momentum, self.eps)

        if mean is None or variance is None or (self.training and not self.track_running_stats):
            return normalised(None, None, True, 0.0)
        if not self.training:
            return normalised(mean, variance, False, 0.0)
        if momentum is not None or count is None:
            result = normalised(mean, variance, True, momentum or 0.0)
        else:  # the count stays on the device, so that the step can be captured
            latest = mean.to(float32).clone(), variance.to(float32).clone()
            result = normalised(*latest, True, 1.0)
            for running, found in zip((mean, variance), latest, strict=True):
                running.add_((found - running) / (count + 1))
        if count is not None:
            count.add_(1)
        return result


class BatchNorm1d(_BatchNorm):
    """Normalises each channel of `[batch, channels]` or `[batch, channels, length]`."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Normalises each channel of `[batch, channels, height, width]`."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """Normalises each channel of `[batch, channels, depth, height, width]`."""

    _ranks = (5,)


class _InstanceNorm(_Running):
    """Normalises each channel of each sample by itself, or in evaluation by the running statistics, if it has any."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: AnyDevice = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        self._check_rank(input)
        batched, measure = input.ndim == max(self._ranks), self.training or not self.track_running_stats
        tensors = input if batched else input.unsqueeze(0), self.running_mean, self.running_var, self.weight, self.bias
        result = ops.instance_norm(*tensors, measure, self.momentum or 0.0, self.eps)
        return result if batched else result.squeeze(0)


class InstanceNorm1d(_InstanceNorm):
    """Of `[batch, channels, length]`, where the batch may be left out."""

    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """Of `[batch, channels, height, width]`, where the batch may be left out."""

    _ranks = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """Of `[batch, channels, depth, height, width]`, where the batch may be left out."""

    _ranks = (4, 5)
