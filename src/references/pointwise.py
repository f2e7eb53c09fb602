"""Functions of one element, and ops that choose among their operands."""

from __future__ import annotations

import inspect
import math
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np

from opwright.references import Array
from opwright.references.creation import rand


def _backward(function: Any) -> Callable[..., Array]:
    """The reference of a function's backward op, by central differences."""

    def reference(grad: Array, input: Array, unperturbed: dict[str, Array]) -> Array:
        settings = {name: unperturbed[name] for name in list(inspect.signature(function).parameters)[1:]}
        return grad * (function(input + 1e-6, **settings) - function(input - 1e-6, **settings)) / 2e-6

    return reference


def _of_input(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    return lambda input: function(input)


abs, exp, log, sqrt, sin, cos, tanh = map(_of_input, (np.abs, np.exp, np.log, np.sqrt, np.sin, np.cos, np.tanh))
isnan, isinf, isfinite = map(_of_input, (np.isnan, np.isinf, np.isfinite))
tan, atan, asin, acos = map(_of_input, (np.tan, np.arctan, np.arcsin, np.arccos))
log1p, expm1, exp2, log2, log10 = map(_of_input, (np.log1p, np.expm1, np.exp2, np.log2, np.log10))
square, floor, ceil, trunc = map(_of_input, (np.square, np.floor, np.ceil, np.trunc))
erf = _of_input(np.vectorize(math.erf, otypes=[float]))


def erfinv(input: Array) -> Array:
    size = np.abs(input)
    quantile = np.vectorize(statistics.NormalDist().inv_cdf, otypes=[float])
    inside = quantile(np.where(size < 1, (1 + input) / 2, 0.5)) / np.sqrt(2)
    near_zero = input * np.sqrt(np.pi) / 2  # where 1 + input would lose it
    return np.select([size < 1e-6, size < 1, size == 1], [near_zero, inside, input * np.inf], np.nan)


def reciprocal(input: Array) -> Array:
    return 1 / input


def round(input: Array, decimals: int) -> Array:
    return np.round(input, decimals)


def sign(input: Array) -> Array:
    return np.sign(np.nan_to_num(input))


def rsqrt(input: Array) -> Array:
    return 1 / np.sqrt(input)


def sigmoid(input: Array) -> Array:
    return np.exp(-np.logaddexp(0, -input))


def silu(input: Array) -> Array:
    return input * sigmoid(input)


def relu(input: Array) -> Array:
    return np.maximum(input, 0)


def leaky_relu(input: Array, negative_slope: float) -> Array:
    return np.where(input > 0, input, negative_slope * input)


def elu(input: Array, alpha: float) -> Array:
    return np.where(input > 0, input, alpha * np.expm1(input))


def gelu(input: Array, approximate: str) -> Array:
    if approximate == "tanh":
        return input * (1 + np.tanh(np.sqrt(2 / np.pi) * (input + 0.044715 * input**3))) / 2
    return input * np.vectorize(math.erfc, otypes=[float])(-input / np.sqrt(2)) / 2


def mish(input: Array) -> Array:
    return input * np.tanh(np.logaddexp(0, input))


def logsigmoid(input: Array) -> Array:
    return -np.logaddexp(0, -input)


def hardtanh(input: Array, min_val: float, max_val: float) -> Array:
    return np.clip(input, min_val, max_val)


def relu6(input: Array) -> Array:
    return np.clip(input, 0, 6)


def hardsigmoid(input: Array) -> Array:
    return relu6(input + 3) / 6


def hardswish(input: Array) -> Array:
    return input * hardsigmoid(input)


def selu(input: Array) -> Array:
    return 1.0507009873554805 * elu(input, 1.6732632423543772)


def softplus(input: Array, beta: float, threshold: float) -> Array:
    return np.where(beta * input > threshold, input, np.logaddexp(0, beta * input) / beta)


def softcap(x: Array, cap: float) -> Array:
    return cap * np.tanh(x / cap)


abs_backward, exp_backward, log_backward, sqrt_backward, rsqrt_backward = map(_backward, (abs, exp, log, sqrt, rsqrt))
sin_backward, cos_backward, tanh_backward, sigmoid_backward = map(_backward, (sin, cos, tanh, sigmoid))
silu_backward, relu_backward, leaky_relu_backward, elu_backward = map(_backward, (silu, relu, leaky_relu, elu))
logsigmoid_backward, hardtanh_backward, selu_backward = map(_backward, (logsigmoid, hardtanh, selu))
hardsigmoid_backward, hardswish_backward = map(_backward, (hardsigmoid, hardswish))
gelu_backward, mish_backward, softplus_backward, softcap_backward = map(_backward, (gelu, mish, softplus, softcap))


def maximum(input: Array, other: Array) -> Array:
    return np.maximum(input, other)


def minimum(input: Array, other: Array) -> Array:
    return np.minimum(input, other)


def winner_backward(grad: Array, input: Array, other: Array) -> Array:
    return grad * (np.sign(input - other) + 1) / 2


def nan_to_num(input: Array, nan: float, posinf: float, neginf: float) -> Array:
    return np.nan_to_num(input, nan=nan, posinf=posinf, neginf=neginf)


def where(condition: Array, input: Array, other: Array) -> Array:
    return np.where(condition, input, other)


def masked_fill(input: Array, mask: Array, value: Array) -> Array:
    return np.array(np.where(mask, value, input), input.dtype)


def clamp(input: Array, min: Array, max: Array) -> Array:
    raised = input if min is None else np.maximum(input, min)
    return raised if max is None else np.minimum(raised, max)


def clamp_backward(grad: Array, input: Array, side: str, low: Array, high: Array) -> Array:
    return grad * (clamp(input, low, high) == {"input": input, "min": low, "max": high}[side])


def pow(input: Array, exponent: Array) -> Array:
    return np.power(input, exponent)


def pow_backward(grad: Array, input: Array, exponent: Array, of_exponent: bool) -> Array:
    return grad * (input**exponent * np.log(input) if of_exponent else exponent * input ** (exponent - 1))


def dropout_by_key(input: Array, p: float, key: int) -> Array:
    return input * (rand(list(input.shape), key) >= p) / (1 - p or 1)


def dropout(input: Array, p: float, training: bool, random_key: int) -> Array:
    return dropout_by_key(input, p, random_key) if training else input


def dropout1d(input: Array, p: float, training: bool, random_key: int) -> Array:
    return input * dropout(np.ones(input.shape[:-1]), p, training, random_key)[..., None]


def dropout2d(input: Array, p: float, training: bool, random_key: int) -> Array:
    return (input.T * dropout(np.ones(input.shape[:2]), p, training, random_key).T).T
