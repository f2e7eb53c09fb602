"""The Kullback-Leibler divergence."""

from __future__ import annotations

import math

from opwright.distributions.categorical import Categorical
from opwright.distributions.distribution import Distribution
from opwright.distributions.normal import Normal
from opwright.generated import ops
from opwright.generated.tensor import Tensor


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """KL(p || q), for each of the batch."""
    if isinstance(p, Normal) and isinstance(q, Normal):
        ratio, gap = p.scale / q.scale, (p.loc - q.loc) / q.scale
        return 0.5 * (ratio * ratio + gap * gap - 1) - ops.log(ratio)
    if isinstance(p, Categorical) and isinstance(q, Categorical):
        probs = p.probs
        # Masked before the product, so that a category which p rules out has no NaN in its gradient either.
        terms = probs * ops.where(probs == 0, 0.0, p.logits - q.logits)
        return ops.where(ops.logical_and(q.probs == 0, probs != 0), math.inf, terms).sum(-1)
    given = " and ".join(type(one).__name__ for one in (p, q))
    raise NotImplementedError(f"kl_divergence takes two Normal or two Categorical distributions (got {given})")
