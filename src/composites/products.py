"""Brings matmul, linear and their gradients down to `multiply`, through views wherever the strides allow."""

from __future__ import annotations

import math

from opwright.composites import blocks
from opwright.composites.blocks import Blocks
from opwright.composites.quantized import Quantized, Weight
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.plans import units
from opwright.plans.quantized import FEW_ROWS
from opwright.runtime.v1 import DType, device
from opwright.runtime.v1 import functions as fn


def as_rows(tensor: Tensor) -> Tensor:
    """A matrix with a row for each vector along the last dimension."""
    return tensor if tensor.ndim == 2 else ops.reshape(tensor, (math.prod(tensor.shape[:-1]), tensor.shape[-1]))


def multiply(
    a: Tensor | Blocks,
    b: Weight | Blocks,
    dtype: DType,
    *,
    alpha: float = 1,
    bias: Tensor | None = None,
    addend: Tensor | None = None,
) -> Tensor:
    """`gemm`, or the same on the matrix units: under autocast, or if an operand has been packed for them."""
    if isinstance(a, Tensor) and not isinstance(b, Blocks):
        facts = device()
        if not (facts.matrix and units.suit(a.shape[-2], b.shape[-1], a.shape[-1], math.prod(a.shape[:-2]), facts)):
            if isinstance(b, Quantized):
                assert alpha == 1
                return _by_quantized(a, b, dtype, bias, addend)
            return ops.gemm(a, b, dtype, alpha=alpha, bias=bias, addend=addend)
    return blocks.multiply(blocks.packed(a), blocks.packed(b), dtype, alpha=alpha, bias=bias, addend=addend)


def _by_quantized(a: Tensor, b: Quantized, dtype: DType, bias: Tensor | None, addend: Tensor | None) -> Tensor:
    if b.transposed and 0 < len(a) <= FEW_ROWS and dtype is a.dtype:
        return ops.quantized_gemv(a, b.values, b.scales, b.format, bias, addend)
    return ops.quantized_gemm(a, b.values, b.scales, b.format, b.transposed, dtype, bias, addend)


def suits_units(input: Tensor, weight: Weight) -> bool:
    """Whether `linear` would take these to the matrix units."""
    facts = device()
    if not (facts.matrix and isinstance(input, Tensor) and input.shape[-1:] == weight.shape[1:]):
        return False
    rows = math.prod(input.shape[:-1])
    return input.dtype.is_floating_point and units.suit(rows, weight.shape[0], weight.shape[1], 1, facts)


def linear(input: Tensor, weight: Weight, bias: Tensor | None, residual: Tensor | None) -> Tensor:
    addend = None if residual is None else as_rows(residual)
    result = multiply(as_rows(input), weight.mT, input.dtype, bias=bias, addend=addend)
    return result if input.ndim == 2 else ops.view(result, (*input.shape[:-1], weight.shape[0]))


def through_weight(grad: Tensor, weight: Weight, addend: Tensor | None) -> Tensor:
    """`addend` plus the gradient of `linear`'s input."""
    return linear(grad, weight.mT, None, addend)


def outer_sum(left: Tensor, right: Tensor, dtype: DType, addend: Tensor | None) -> Tensor:
    """`addend` plus the sum of the outer products of corresponding rows: a weight's gradient."""
    return multiply(as_rows(left).mT, as_rows(right), dtype, addend=addend)


def _left(tensor: Tensor, transposed: bool) -> Tensor:
    return ops.unsqueeze(tensor, 0) if tensor.ndim == 1 else tensor.mT if transposed else tensor


def _right(tensor: Tensor, transposed: bool) -> Tensor:
    return ops.unsqueeze(tensor, 1) if tensor.ndim == 1 else tensor.mT if transposed else tensor


def _product(a: Tensor, b: Tensor, alpha: float) -> Tensor:
    """a @ b for operands of at least two dimensions."""
    batch = fn.broadcast(a.shape[:-2], b.shape[:-2])
    shape = (*batch, a.shape[-2], b.shape[-1])
    dtype = fn.promote(a, b)
    if b.ndim == 2:
        a = as_rows(a)
    else:
        a, b = (ops.reshape(ops.expand(x, (*batch, *x.shape[-2:])), (math.prod(batch), *x.shape[-2:])) for x in (a, b))
    if b.shape[-1] == 1:  # the matrix-vector kernels want the vector on the left
        a, b = b.mT, a.mT
    result = multiply(a, b, dtype, alpha=alpha)
    return result if result.shape == shape else ops.view(result, shape)


def matmul(input: Tensor, other: Tensor, transpose_a: bool, transpose_b: bool, alpha: float) -> Tensor:
    if len(input.shape) == len(other.shape) == 2 and other.shape[not transpose_b] != 1:  # spares the host the rest
        a, b = input.mT if transpose_a else input, other.mT if transpose_b else other
        return multiply(a, b, fn.promote(a, b), alpha=alpha)
    result = _product(_left(input, transpose_a), _right(other, transpose_b), alpha)
    if input.ndim > 1 and other.ndim > 1:
        return result
    *batch, m, n = result.shape
    return ops.view(result, [*batch, *[m] * (input.ndim > 1), *[n] * (other.ndim > 1)])


def added(input: Tensor, a: Tensor, b: Tensor, beta: float, alpha: float) -> Tensor:
    """beta * input + alpha * a @ b. The GEMM adds the first term as it stores."""
    dtype, shape = fn.promote(a, b, input), (*a.shape[:-1], b.shape[-1])
    if beta == 0:
        return multiply(a, b, dtype, alpha=alpha)
    term = input if beta == 1 else input * beta
    if term.shape == shape[-1:]:
        return multiply(a, b, dtype, alpha=alpha, bias=term)
    return multiply(a, b, dtype, alpha=alpha, addend=ops.expand(term, shape))


def _as_matrices(grad: Tensor, left_rank: int, right_rank: int) -> Tensor:
    """A product's gradient, with the dimensions that vector operands dropped put back."""
    grad = ops.unsqueeze(grad, -1) if right_rank == 1 else grad
    return ops.unsqueeze(grad, -2) if left_rank == 1 else grad


def _summed_product(a: Tensor, b: Tensor, rank: int, alpha: float) -> Tensor:
    """a @ b as the gradient of an operand with `rank` dimensions. If it had no batch, the batch joins k."""
    if rank <= 2 and a.ndim > 2:
        return _product(as_rows(a.mT).mT, as_rows(b), alpha)
    return _product(a, b, alpha)


def left_gradient(
    grad: Tensor, other: Tensor, shape: tuple[int, ...], transpose_a: bool, transpose_b: bool, alpha: float
) -> Tensor:
    grad, b = _as_matrices(grad, len(shape), other.ndim), _right(other, transpose_b)
    if len(shape) > 1 and transpose_a:
        return _summed_product(b, grad.mT, len(shape), alpha)
    return _summed_product(grad, b.mT, len(shape), alpha)


def right_gradient(
    grad: Tensor, input: Tensor, shape: tuple[int, ...], transpose_a: bool, transpose_b: bool, alpha: float
) -> Tensor:
    grad, a = _as_matrices(grad, input.ndim, len(shape)), _left(input, transpose_a)
    if len(shape) == 1 or transpose_b:
        return _summed_product(grad.mT, a, len(shape), alpha)
    return _summed_product(a.mT, grad, len(shape), alpha)
