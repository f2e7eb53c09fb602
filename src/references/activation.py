"""Softmax and gated activations."""

from __future__ import annotations

import numpy as np

from opwright.references import Array
from opwright.references.pointwise import gelu, gelu_backward, sigmoid, silu, silu_backward


def log_softmax(input: Array, dim: int) -> Array:
    axis = dim if input.ndim else None
    shifted = input - input.max(axis, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def softmax(input: Array, dim: int) -> Array:
    return np.exp(log_softmax(input, dim))


def softmax_backward(grad: Array, output: Array, dim: int, logarithm: bool) -> Array:
    if logarithm:
        return grad - np.exp(output) * grad.sum(dim, keepdims=True)
    return output * (grad - (grad * output).sum(dim, keepdims=True))


def softmax_lines(input: Array, dim: int, logarithm: bool) -> Array:
    return log_softmax(input, dim) if logarithm else softmax(input, dim)


def softmax_finish(input: Array, peak: Array, mass: Array, logarithm: bool) -> Array:
    return input - peak - np.log(mass) if logarithm else np.exp(input - peak) / mass


def softmax_backward_finish(grad: Array, output: Array, along: Array, logarithm: bool) -> Array:
    return grad - np.exp(output) * along if logarithm else output * (grad - along)


def _activate(x: Array, activation: str) -> tuple[Array, Array]:
    """The activation and its slope."""
    if activation == "silu":
        return silu(x), silu_backward(1, x, {})
    return gelu(x, "tanh"), gelu_backward(1, x, {"approximate": "tanh"})


def swiglu(x: Array, limit: float | None, activation: str) -> Array:
    gate, up = np.split(x, 2, -1)
    y = _activate(gate, activation)[0] * up
    return y if limit is None else np.clip(y, -limit, limit)


def swiglu_backward(grad: Array, x: Array, limit: float | None, activation: str) -> Array:
    gate, up = np.split(x, 2, -1)
    value, slope = _activate(gate, activation)
    grad = grad if limit is None else grad * (np.abs(value * up) <= limit)
    return np.concatenate([grad * up * slope, grad * value], -1)


def glu(input: Array, dim: int) -> Array:
    value, gate = np.split(input, 2, dim)
    return value * sigmoid(gate)


def glu_backward(grad: Array, input: Array, dim: int) -> Array:
    value, gate = np.split(input, 2, dim)
    return np.concatenate([grad * sigmoid(gate), grad * value * sigmoid(gate) * sigmoid(-gate)], dim)


def prelu(input: Array, weight: Array) -> Array:
    return np.where(input > 0, input, input * weight.reshape([-1 if d == 1 else 1 for d in range(input.ndim)]))


def prelu_backward(grad: Array, input: Array, slopes: Array, of_slopes: bool) -> Array:
    return grad * (np.minimum(input, 0) if of_slopes else np.where(input > 0, 1, slopes))
