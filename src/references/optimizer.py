"""Optimizer steps."""

from __future__ import annotations

import numpy as np

from opwright.references import Array


def adamw_step(
    param: Array,
    grad: Array,
    exp_avg: Array,
    exp_avg_sq: Array,
    step_size: float,
    decay: float,
    mean_rate: float,
    square_rate: float,
    square_correction: float,
    eps: float,
    grad_scale: Array,
) -> Array:
    grad = grad * (1 if grad_scale is None else grad_scale)
    mean = (1 - mean_rate) * exp_avg + mean_rate * grad
    square = (1 - square_rate) * exp_avg_sq + square_rate * grad**2
    return param * decay - step_size * mean / (np.sqrt(square) * square_correction + eps), mean, square


def clip_factor(squares: Array, max_norm: float) -> Array:
    return np.sqrt(squares), np.minimum(max_norm / (np.sqrt(squares) + 1e-6), 1)
