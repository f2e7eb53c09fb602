"""Matrix products."""

from __future__ import annotations

from opwright.references import Array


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
