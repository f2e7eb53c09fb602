"""Normalisation."""

from __future__ import annotations

import numpy as np

from opwright.references import Array
from opwright.references.reduction import sum_columns


def rms_norm(
    input: Array, normalized_shape: Array, weight: Array, eps: float | None, weight_offset: float, residual: Array
) -> Array:
    axes = tuple(range(-np.size(normalized_shape), 0))
    mean_square = (input**2).sum(axes, keepdims=True) / np.prod(normalized_shape)
    y = input / np.sqrt(mean_square + (2.0**-23 if eps is None else eps))
    return y * (1 if weight is None else weight_offset + weight) + (0 if residual is None else residual)


def rms_norm_grad_input(grad: Array, input: Array, scales: Array, shift: float, weight: Array, addend: Array) -> Array:
    g, normed = grad * (1 if weight is None else shift + weight), input * scales[:, None]
    return (g - normed * (g * normed).mean(1, keepdims=True)) * scales[:, None] + (0 if addend is None else addend)


def rms_norm_grad_weight(grad: Array, input: Array, scales: Array) -> Array:
    return sum_columns((grad * input * scales[:, None])[None], 64)[0]
