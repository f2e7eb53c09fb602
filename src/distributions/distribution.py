"""What the distributions share."""

from __future__ import annotations

from collections.abc import Sequence

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.autograd import no_grad
from opwright.runtime.calls import check
from opwright.runtime.calls import functions as fn


class Distribution:
    """A batch of distributions. A draw has the shape `sample_shape + batch_shape + event_shape`.

    Arguments are checked on the device, so nothing waits: an invalid one makes the next read raise `ValueError`.
    `validate_args=False` spares that launch.
    """

    has_rsample = False
    _validate_args = True

    def __init__(
        self, batch_shape: Sequence[int] = (), event_shape: Sequence[int] = (), validate_args: bool | None = None
    ) -> None:
        self.batch_shape, self.event_shape = tuple(batch_shape), tuple(event_shape)
        if validate_args is not None:
            self._validate_args = check.boolean(type(self).__name__, "validate_args", validate_args)

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        Distribution._validate_args = check.boolean("set_default_validate_args", "value", value)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """A draw, with no gradient."""
        with no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """A draw through which gradients reach the parameters."""
        raise NotImplementedError(f"{type(self).__name__} has no rsample, which needs a draw with a gradient")

    def log_prob(self, value: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} defines no log_prob")

    def entropy(self) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} defines no entropy")

    def perplexity(self) -> Tensor:
        return ops.exp(self.entropy())

    @property
    def variance(self) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} defines no variance")

    @property
    def stddev(self) -> Tensor:
        return ops.sqrt(self.variance)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_shape={self.batch_shape})"

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> tuple[int, ...]:
        return *check.integers(type(self).__name__, "sample_shape", sample_shape), *self.batch_shape, *self.event_shape

    def _require(self, tensor: Tensor, constraint: str) -> None:
        if self._validate_args and tensor.dtype.is_floating_point:
            ops.constrained(tensor.detach(), constraint)

    def _check_value(self, value: Tensor, constraint: str) -> None:
        name = f"{type(self).__name__}.log_prob"
        check.tensor(name, "value", value, check.ANY)
        if not fn.broadcastable(value.shape, self.batch_shape):
            raise check.failure(name, "value must broadcast with the batch", value=value, batch_shape=self.batch_shape)
        self._require(value, constraint)
