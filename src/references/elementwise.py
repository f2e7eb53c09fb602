"""Arithmetic, comparisons and copies."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from opwright.references import Array


def add(input: Array, other: Array, alpha: float = 1) -> Array:
    return input + alpha * other


def sub(input: Array, other: Array, alpha: float = 1) -> Array:
    return input - alpha * other


def mul(input: Array, other: Array) -> Array:
    return input * other


def div(input: Array, other: Array, rounding_mode: str | None = None) -> Array:
    if rounding_mode == "trunc":
        return np.trunc(input / other).astype(np.result_type(input, other))
    return np.floor_divide(input, other) if rounding_mode else np.true_divide(input, other)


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


def _of_both(function: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    return lambda input, other: function(input, other)


floor_divide, remainder, fmod = map(_of_both, (np.floor_divide, np.remainder, np.fmod))
bitwise_and, bitwise_or, bitwise_xor = map(_of_both, (np.bitwise_and, np.bitwise_or, np.bitwise_xor))
logical_xor, atan2, logaddexp = map(_of_both, (np.logical_xor, np.arctan2, np.logaddexp))
equal = _of_both(np.array_equal)


def bitwise_not(input: Array) -> Array:
    return ~input


def isclose(input: Array, other: Array, rtol: float, atol: float, equal_nan: bool) -> Array:
    return np.isclose(input, other, rtol, atol, equal_nan)


def allclose(input: Array, other: Array, rtol: float, atol: float, equal_nan: bool) -> Array:
    return np.allclose(input, other, rtol, atol, equal_nan)


def lerp(input: Array, end: Array, weight: Array) -> Array:
    """The two forms differ only at infinities."""
    return np.where(np.abs(weight) < 0.5, input + weight * (end - input), end - (1 - weight) * (end - input))
