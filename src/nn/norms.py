"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Sequence

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.nn.module import Module, Parameter
from opwright.runtime.calls import check
from opwright.runtime.dtypes import int32


class RMSNorm(Module):
    """Divides by the root mean square of the last dimensions, and scales by `weight_offset` plus a weight."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        *,
        weight_offset: float = 0.0,
    ) -> None:
        self.normalized_shape = check.integers("RMSNorm", "normalized_shape", normalized_shape)
        self.eps, self.weight_offset = eps, weight_offset
        self.weight = Parameter(ops.full(self.normalized_shape, 1.0 - weight_offset)) if elementwise_affine else None

    def forward(self, input: Tensor, *, residual: Tensor | None = None) -> Tensor:
        shape, offset = self.normalized_shape, self.weight_offset
        return ops.rms_norm(input, shape, self.weight, self.eps, weight_offset=offset, residual=residual)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, eps={self.eps}"


class LayerNorm(Module):
    """Gives the last dimensions a mean of zero and a variance of one, then scales and shifts them."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
    ) -> None:
        self.normalized_shape = check.integers("LayerNorm", "normalized_shape", normalized_shape)
        self.eps = eps
        self.weight = Parameter(ops.ones(self.normalized_shape)) if elementwise_affine else None
        self.bias = Parameter(ops.zeros(self.normalized_shape)) if elementwise_affine and bias else None

    def forward(self, input: Tensor) -> Tensor:
        return ops.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, eps={self.eps}"


class GroupNorm(Module):
    """Normalises each group of channels of each sample."""

    def __init__(self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True) -> None:
        if num_groups <= 0 or num_channels % num_groups:
            message = "num_groups must divide num_channels"
            raise check.failure("GroupNorm", message, num_groups=num_groups, num_channels=num_channels)
        self.num_groups, self.num_channels, self.eps = num_groups, num_channels, eps
        self.weight = Parameter(ops.ones(num_channels)) if affine else None
        self.bias = Parameter(ops.zeros(num_channels)) if affine else None

    def forward(self, input: Tensor) -> Tensor:
        return ops.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.num_groups}, {self.num_channels}, eps={self.eps}"


class BatchNorm2d(Module):
    """Normalises each channel of `[batch, channels, height, width]`: by the batch while training, else by the past."""

    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        self.num_features, self.eps, self.momentum = num_features, eps, check.real("BatchNorm2d", "momentum", momentum)
        self.weight = Parameter(ops.ones(num_features)) if affine else None
        self.bias = Parameter(ops.zeros(num_features)) if affine else None
        self.register_buffer("running_mean", ops.zeros(num_features) if track_running_stats else None)
        self.register_buffer("running_var", ops.ones(num_features) if track_running_stats else None)
        self.register_buffer("num_batches_tracked", ops.zeros((), dtype=int32) if track_running_stats else None)

    def forward(self, input: Tensor) -> Tensor:
        check.tensor("BatchNorm2d", "input", input, check.FLOAT, rank=4)
        measure = self.training or self.running_mean is None
        result = ops.batch_norm(
            input, self.running_mean, self.running_var, self.weight, self.bias, measure, self.momentum, self.eps
        )
        if measure and self.num_batches_tracked is not None:
            self.num_batches_tracked.add_(1)
        return result

    def extra_repr(self) -> str:
        return f"{self.num_features}, eps={self.eps}, momentum={self.momentum}"
