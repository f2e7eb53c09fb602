"""Probability distributions, as in `torch.distributions`."""

from opwright import _missing
from opwright.distributions.categorical import Categorical
from opwright.distributions.distribution import Distribution
from opwright.distributions.kl import kl_divergence
from opwright.distributions.normal import Normal

__all__ = ["Categorical", "Distribution", "Normal", "kl_divergence"]

_missing.explain(globals())
