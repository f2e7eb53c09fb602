"""The categorical distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence

from opwright.distributions.distribution import Distribution
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.autograd import no_grad
from opwright.runtime.calls import check
from opwright.runtime.calls import functions as fn
from opwright.runtime.dtypes import bfloat16, float16, float32, int32

_EPSILON = {float32: 2.0**-23, float16: 2.0**-10, bfloat16: 2.0**-7}


class Categorical(Distribution):
    """Over the places of the last dimension of `probs` or of `logits`, which need not be normalised."""

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        given = logits if probs is None else probs
        if given is None or (probs is not None and logits is not None):
            raise check.failure("Categorical", "give either probs or logits, but not both")
        self._given = "logits" if probs is None else "probs"
        check.tensor("Categorical", self._given, given, check.NUMBER, min_rank=1)
        if not given.shape[-1]:
            raise check.failure("Categorical", "there must be at least one category", **{self._given: given})
        super().__init__(given.shape[:-1], (), validate_args)
        given = given.to(fn.as_float(given.dtype))
        self._param = ops.log_softmax(given, -1) if probs is None else given / given.sum(-1, keepdim=True)
        if probs is not None:
            self._require(given, "probs")  # dividing by a negative sum hides the signs
        self._require(self._param, self._given)

    @property
    def param_shape(self) -> tuple[int, ...]:
        return self._param.shape

    @property
    def probs(self) -> Tensor:
        return self._param if self._given == "probs" else ops.exp(self._param)

    @property
    def logits(self) -> Tensor:
        """Normalised. As in PyTorch, `probs` are first kept an epsilon away from 0 and 1."""
        if self._given == "logits":
            return self._param
        epsilon = _EPSILON[self._param.dtype]
        return ops.log(ops.clamp(self._param, epsilon, 1 - epsilon))

    @property
    def mode(self) -> Tensor:
        return ops.argmax(self._param, -1)

    @property
    def mean(self) -> Tensor:
        """NaN, as in PyTorch: categories are not numbers."""
        return ops.full(self.batch_shape, math.nan, dtype=self._param.dtype)

    variance = mean

    def expand(self, batch_shape: Sequence[int]) -> Categorical:
        wider = self._param.expand(*batch_shape, -1)
        probs, logits = (wider, None) if self._given == "probs" else (None, wider)
        return Categorical(probs, logits, self._validate_args)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with no_grad():
            scores = self._param if self._given == "logits" else ops.log(self._param)
            return ops.sample(ops.expand(scores, (*self._extended_shape(sample_shape), scores.shape[-1])))

    def log_prob(self, value: Tensor) -> Tensor:
        self._check_value(value, "category")
        shape = fn.broadcast(value.shape, self.batch_shape)
        logits = self.logits if shape == self.batch_shape else self.logits.expand(*shape, -1)
        return ops.gather(logits, -1, value.detach().to(int32).expand(shape).unsqueeze(-1)).squeeze(-1)

    def entropy(self) -> Tensor:
        probs = self.probs
        return -(probs * self.logits.masked_fill(probs == 0, 0)).sum(-1)
