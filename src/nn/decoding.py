"""What blocks fuse while they decode a few tokens, when launches cost more than their work."""

from __future__ import annotations

from opwright.composites.quantized import Quantized
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.nn.hooks import has_hooks
from opwright.nn.layers import MergedLinear
from opwright.nn.module import Module
from opwright.nn.norms import RMSNorm
from opwright.nn.weights import ByPart
from opwright.runtime.autograd import needs_grad
from opwright.runtime.state import local

_FUSED_ROWS = 4


def normed_linear(x: Tensor, norm: Module, linear: Module, activation: str = "none") -> Tensor | None:
    """A norm, a projection and a gate in one launch. None if they are adapted or observed, or x has many rows."""
    if type(norm) is not RMSNorm or type(linear) is not MergedLinear or local.watchers or has_hooks(norm, linear):
        return None
    if norm.weight is None or norm.eps is None or x.shape[0] * x.shape[1] > _FUSED_ROWS:
        return None
    weight = linear.weight
    if isinstance(weight, ByPart) or needs_grad(x, norm.weight, linear.bias, weight if weight.requires_grad else None):
        return None
    if isinstance(weight, Quantized):
        matrix, shift = (weight.values, weight.scales, weight.format, linear.bias), norm.weight_offset
        return ops.quantized_gemv(x, *matrix, norm_weight=norm.weight, eps=norm.eps, shift=shift, activation=activation)
    return ops.normed_linear(x, norm.weight, weight, norm.eps, norm.weight_offset, activation, linear.bias)
