"""Ops that scale each line of a tensor by something that they find out about the whole line.

A line that is short, or one of many rows, is done in one launch. Otherwise it is reduced first, and read again.
"""

from __future__ import annotations

from collections.abc import Sequence

from opwright.composites import reductions
from opwright.composites.views import around
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.v1 import DType, float32, functions


def _in_one_launch(input: Tensor, dim: int) -> bool:
    outer, length, inner = around(input.shape, dim)
    if inner > 1:
        held = length <= 1024 and inner >= 8 and outer * inner >= 1024
        staged = inner < 8 and length * functions.next_power_of_two(inner) <= 2048
        return held or staged or length <= 32 or outer * length * inner <= 1 << 14
    return length <= 16384 or outer >= 128


def softmax(input: Tensor, dim: int, logarithm: bool, dtype: DType) -> Tensor:
    if _in_one_launch(input, dim):
        return ops.softmax_lines(input, dim, logarithm, dtype)
    return ops.softmax_finish(input, *reductions.pair("peak", input, (dim,)), logarithm, dtype)


def softmax_gradient(grad: Tensor, output: Tensor, dim: int, logarithm: bool) -> Tensor:
    if _in_one_launch(output, dim):
        return ops.softmax_backward(grad, output, dim, logarithm)
    along = ops.sum(grad, dim, True, dtype=float32) if logarithm else reductions.pair("dot", grad, (dim,), output)[1]
    return ops.softmax_backward_finish(grad, output, along, logarithm)


def normalize(input: Tensor, axes: Sequence[int], p: float, eps: float) -> tuple[Tensor, Tensor]:
    """The result, and each line's norm."""
    if len(axes) == 1 and p == 2 and input.numel() and _in_one_launch(input, axes[0]):
        return ops.normalize_lines(input, axes[0], eps)
    norms = reductions.fold("power", input, axes, True, float32, p=p) ** (1 / p)
    return ops.to(input / ops.clamp(norms, eps), input.dtype), norms
