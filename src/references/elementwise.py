"""Arithmetic, comparisons and copies."""

from __future__ import annotations

import numpy as np

from opwright.references import Array


def add(input: Array, other: Array, alpha: float = 1) -> Array:
    return input + alpha * other


def sub(input: Array, other: Array, alpha: float = 1) -> Array:
    return input - alpha * other


def mul(input: Array, other: Array) -> Array:
    return input * other


def div(input: Array, other: Array) -> Array:
    return np.true_divide(input, other)


add_, sub_, mul_, div_ = add, sub, mul, div


def eq(input: Array, other: Array) -> Array:
    return np.equal(input, other)


def ne(input: Array, other: Array) -> Array:
    return np.not_equal(input, other)


def lt(input: Array, other: Array) -> Array:
    return np.less(input, other)


def le(input: Array, other: Array) -> Array:
    return np.less_equal(input, other)


def gt(input: Array, other: Array) -> Array:
    return np.greater(input, other)


def ge(input: Array, other: Array) -> Array:
    return np.greater_equal(input, other)


def neg(input: Array) -> Array:
    return -input


def copy_(input: Array, src: Array) -> Array:
    return np.broadcast_to(src, input.shape).astype(input.dtype)


def fill_(input: Array, value: Array) -> Array:
    return np.full_like(input, value)


def zero_(input: Array) -> Array:
    return np.zeros_like(input)


def logical_and(input: Array, other: Array) -> Array:
    return np.logical_and(input, other)


def logical_or(input: Array, other: Array) -> Array:
    return np.logical_or(input, other)


def logical_not(input: Array) -> Array:
    return np.logical_not(input)
