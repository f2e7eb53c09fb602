"""Ops that scale each line of a tensor by something that they find out about the whole line.

Lines that a workgroup can hold take one launch. Longer ones are reduced first, and read again.
"""

from __future__ import annotations

from collections.abc import Sequence

from opwright.composites import reductions
from opwright.composites.views import around
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.plans.rows import in_one_launch
from opwright.runtime.device import facts
from opwright.runtime.v1 import DType, float32


def softmax(input: Tensor, dim: int, logarithm: bool, dtype: DType) -> Tensor:
    if in_one_launch(*around(input.shape, dim), facts()):
        return ops.softmax_lines(input, dim, logarithm, dtype)
    return ops.softmax_finish(input, *reductions.pair("peak", input, (dim,)), logarithm, dtype)


def softmax_gradient(grad: Tensor, output: Tensor, dim: int, logarithm: bool) -> Tensor:
    if in_one_launch(*around(output.shape, dim), facts(), holds=2):
        return ops.softmax_backward(grad, output, dim, logarithm)
    along = ops.sum(grad, dim, True, dtype=float32) if logarithm else reductions.second("dot", grad, (dim,), output)
    return ops.softmax_backward_finish(grad, output, along, logarithm)


def normalize(input: Tensor, axes: Sequence[int], p: float, eps: float) -> tuple[Tensor, Tensor]:
    """The result, and each line's norm."""
    if axes and axes[-1] - axes[0] < len(axes) and input.numel():  # neighbouring axes
        lines = ops.flatten(input, axes[0], axes[-1])
        if in_one_launch(*around(lines.shape, axes[0]), facts()):
            result, norms = ops.normalize_lines(lines, axes[0], eps, p)
            return ops.view(result, input.shape), ops.view(norms, reductions.reduced_shape(input.shape, axes))
    norms = reductions.fold("power", input, axes, True, float32, p=p) ** (1 / p)
    return ops.to(input / ops.clamp(norms, eps), input.dtype), norms


def direction(input: Tensor, shape: Sequence[int], dim: int, eps: float) -> Tensor:
    """Unit vectors in float32, along a dimension of the shape that `input` broadcasts to. Only that one is expanded."""
    own = (*[1] * (len(shape) - input.ndim), *input.shape)
    return ops.normalize(
        ops.expand(ops.to(input, float32), (*own[:dim], *shape[dim : dim + 1], *own[dim + 1 :])), 2, dim, eps
    )
