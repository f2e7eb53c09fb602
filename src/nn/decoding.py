"""What blocks fuse while they decode a few tokens, when launches cost more than their work."""

from __future__ import annotations

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.nn.layers import MergedLinear
from opwright.nn.module import Module
from opwright.nn.norms import RMSNorm
from opwright.runtime.autograd import needs_grad
from opwright.runtime.state import local

_FUSED_ROWS = 4


def normed_linear(x: Tensor, norm: Module, linear: Module, activation: str = "none") -> Tensor | None:
    """A norm, a projection and a gate in one launch. None if they are adapted or watched, or x has many rows."""
    if type(norm) is not RMSNorm or type(linear) is not MergedLinear or local.watchers:
        return None
    if norm.weight is None or norm.eps is None or x.shape[0] * x.shape[1] > _FUSED_ROWS:
        return None
    if needs_grad(x, norm.weight, linear.weight, linear.bias):  # the layer itself says what is wrong with that
        return None
    return ops.normed_linear(x, norm.weight, linear.weight, norm.eps, norm.weight_offset, activation, linear.bias)
