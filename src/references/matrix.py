"""Matrix products."""

from __future__ import annotations

import numpy as np

from opwright.references import Array
from opwright.references.reduction import norm


def gemm(a: Array, b: Array, alpha: float, bias: Array, addend: Array) -> Array:
    return alpha * (a @ b) + (0 if bias is None else bias) + (0 if addend is None else addend)


def hooked_gemm(a: Array, b: Array) -> Array:
    return a @ b


def hooked_copy(input: Array) -> Array:
    return input


def matmul(input: Array, other: Array, transpose_a: bool, transpose_b: bool, alpha: float) -> Array:
    a = input.swapaxes(-1, -2) if transpose_a and input.ndim > 1 else input
    b = other.swapaxes(-1, -2) if transpose_b and other.ndim > 1 else other
    return alpha * (a @ b)


def linear(input: Array, weight: Array, bias: Array, residual: Array = None) -> Array:
    return gemm(input, weight.T, 1.0, bias, residual)


def bmm(input: Array, mat2: Array) -> Array:
    return input @ mat2


def mv(input: Array, vec: Array) -> Array:
    return input @ vec


def dot(input: Array, tensor: Array) -> Array:
    return input @ tensor


def outer(input: Array, vec2: Array) -> Array:
    return np.outer(input, vec2)


def addmm(input: Array, mat1: Array, mat2: Array, beta: float, alpha: float) -> Array:
    return alpha * (mat1 @ mat2) + (beta * input if beta else 0)


def baddbmm(input: Array, batch1: Array, batch2: Array, beta: float, alpha: float) -> Array:
    return addmm(input, batch1, batch2, beta, alpha)


def einsum(equation: str, tensors: list[Array]) -> Array:
    return np.einsum(equation, *tensors)


def cdist(x1: Array, x2: Array, p: float) -> Array:
    return norm(x1[..., :, None, :] - x2[..., None, :, :], p, -1, False)
