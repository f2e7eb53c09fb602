"""The normal distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

from opwright.distributions.distribution import Distribution
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.calls import check
from opwright.runtime.calls import functions as fn
from opwright.runtime.dtypes import float32

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


class Normal(Distribution):
    """With the mean `loc` and the standard deviation `scale`: tensors or numbers that broadcast together."""

    has_rsample = True

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        dtype = next((fn.as_float(x.dtype) for x in (loc, scale) if isinstance(x, Tensor)), float32)
        loc, scale = (
            x.to(fn.as_float(x.dtype))
            if isinstance(x, Tensor)
            else ops.full((), check.real("Normal", name, x), dtype=dtype)
            for name, x in (("loc", loc), ("scale", scale))
        )
        if not fn.broadcastable(loc.shape, scale.shape):
            raise check.failure("Normal", "loc and scale must broadcast together", loc=loc, scale=scale)
        shape = fn.broadcast(loc.shape, scale.shape)
        super().__init__(shape, (), validate_args)
        self._require(loc, "real")
        self._require(scale, "scale")
        self.loc, self.scale = (x if x.shape == shape else ops.expand(x, shape) for x in (loc, scale))

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean

    @property
    def stddev(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return self.scale * self.scale

    def expand(self, batch_shape: Sequence[int]) -> Normal:
        return Normal(self.loc.expand(batch_shape), self.scale.expand(batch_shape), self._validate_args)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.loc + self.scale * ops.randn(self._extended_shape(sample_shape), dtype=self.loc.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        self._check_value(value, "real")
        z = (value - self.loc) / self.scale
        return ops.add(-_LOG_ROOT_TWO_PI - ops.log(self.scale), z * z, alpha=-0.5)

    def entropy(self) -> Tensor:
        return ops.log(self.scale) + (0.5 + _LOG_ROOT_TWO_PI)
