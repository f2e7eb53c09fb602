"""Products and running products. A gradient is the product over an element, except at a zero."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from opwright.composites import reductions
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.v1 import DType, float32


def prod(input: Tensor, axes: Sequence[int], keepdim: bool, dtype: DType) -> Tensor:
    return _checked(input, dtype, lambda factors, into: reductions.fold("prod", factors, axes, keepdim, into))


def cumprod(input: Tensor, dim: int, dtype: DType) -> Tensor:
    return _checked(input, dtype, lambda factors, into: reductions.running_sum(factors, dim, into, product=True))


def _checked(input: Tensor, dtype: DType, multiply: Callable[[Tensor, DType], Tensor]) -> Tensor:
    """Integers wrap, so a product that fits is right even where a part of it does not. Floats show whether it fits."""
    if dtype.is_floating_point:
        return multiply(input, dtype)
    factors = ops.to(input, dtype)
    return ops.check_products(multiply(factors, dtype), multiply(factors, float32))


def prod_gradient(grad: Tensor, input: Tensor, axes: Sequence[int]) -> Tensor:
    zeros = ops.eq(input, 0)
    others = ops.masked_fill(input, zeros, 1)
    product = reductions.fold("prod", others, axes, True, float32)
    no_other_zero = ops.eq(ops.sum(zeros, axes, True), zeros)
    return ops.where(no_other_zero, product * ops.reshape(grad, product.shape) / others, 0)


def cumprod_gradient(grad: Tensor, input: Tensor, dim: int) -> Tensor:
    """Past a line's first zero, an element has no effect."""
    zeros = ops.eq(input, 0)
    seen = ops.cumsum(zeros, dim)
    before, first = ops.eq(seen, 0), ops.logical_and(zeros, ops.eq(seen, 1))
    terms = grad * reductions.running_sum(ops.masked_fill(input, first, 1), dim, float32, product=True)
    ordinary = reductions.running_sum(ops.where(before, terms, 0), dim, float32, reverse=True) / input
    at_first = ops.sum(ops.where(before, 0, terms), dim, True)
    return ops.where(before, ordinary, ops.where(first, at_first, 0))
