"""Vector norms, and the distances that they measure."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence

from opwright.composites import reductions
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.autograd import autocast
from opwright.runtime.v1 import DType, check, float32
from opwright.runtime.v1 import functions as fn


def order(p: object) -> float:
    """`norm`'s p, as a number."""
    if p is None or (isinstance(p, str) and p == "fro"):
        return 2.0
    if not isinstance(p, numbers.Real) or not (float(p) >= 0 or p == -math.inf):
        raise check.failure("norm", "p must be 'fro', a number from 0 to inf, or -inf", p=p)
    return float(p)


def norm(input: Tensor, p: float, axes: Sequence[int], keepdim: bool, dtype: DType) -> Tensor:
    if math.isinf(p):
        return reductions.fold("max" if p > 0 else "min", ops.abs(input), axes, keepdim, dtype)
    if p == 0:
        return reductions.add_up(ops.ne(input, 0), axes, keepdim, dtype)
    if p == 1:
        return reductions.fold("power", input, axes, keepdim, dtype, p=1)
    powers = reductions.fold("power", input, axes, keepdim, float32, p=p)
    return ops.to(ops.sqrt(powers) if p == 2 else powers ** (1 / p), dtype)


def norm_gradient(grad: Tensor, input: Tensor, norms: Tensor, p: float, axes: Sequence[int]) -> Tensor:
    if p == 0:
        return ops.zeros_like(input)
    if math.isinf(p):
        sizes = ops.to(ops.abs(input), norms.dtype)
        return ops.sign(input) * reductions.share_among_ties(grad, sizes, norms, axes)
    kept = reductions.reduced_shape(input.shape, axes)
    grad, norms = ops.reshape(grad, kept), ops.view(norms, kept)
    if p == 1:
        return ops.sign(input) * grad
    if p == 2:
        return input * ops.masked_fill(ops.to(grad, float32) / norms, norms == 0, 0)
    slopes = ops.sign(input) * (ops.abs(input) / ops.to(norms, float32)) ** (p - 1)
    return ops.masked_fill(slopes * grad, input == 0, 0)


def euclidean(x1: Tensor, x2: Tensor) -> Tensor:
    """The distances between rows, from |a|^2 + |b|^2 - 2 a.b. Those terms cancel, so they stay in float32."""
    a, b = ops.to(x1, float32), ops.to(x2, float32)
    with autocast(False):
        squares = ops.matmul(a, b, transpose_b=True, alpha=-2) + ops.sum(a * a, -1, True) + ops.sum(b * b, -1, True).mT
    # Unlike a clamp, this keeps the root's infinite slope at zero out of the gradient.
    return ops.to(ops.sqrt(ops.masked_fill(squares, squares <= 0, 0)), fn.promote(x1, x2))
