"""Optimizer steps."""

from __future__ import annotations

import numpy as np

from opwright.references import Array


def adamw_step(
    parameters: list[Array],
    gradients: list[Array],
    means: list[Array],
    squares: list[Array],
    step_size: float,
    decay: float,
    penalty: float,
    mean_rate: float,
    square_rate: float,
    square_correction: float,
    eps: float,
    grad_scale: Array,
) -> Array:
    for param, grad, mean, square in zip(parameters, gradients, means, squares, strict=True):
        grad = grad * (1 if grad_scale is None else grad_scale) + penalty * param
        mean[...] = (1 - mean_rate) * mean + mean_rate * grad
        square[...] = (1 - square_rate) * square + square_rate * grad**2
        param[...] = param * decay - step_size * mean / (np.sqrt(square) * square_correction + eps)
    return (*parameters, *means, *squares)


def sgd_step(
    param: Array,
    grad: Array,
    velocity: Array,
    lr: float,
    decay: float,
    penalty: float,
    momentum: float,
    rate: float,
    nesterov: bool,
) -> Array:
    step = grad + penalty * param
    if velocity is None:
        return param * decay - lr * step
    velocity = momentum * velocity + rate * step
    return param * decay - lr * (step + momentum * velocity if nesterov else velocity), velocity


def rmsprop_step(
    param: Array,
    grad: Array,
    square: Array,
    mean: Array,
    velocity: Array,
    lr: float,
    rate: float,
    eps: float,
    penalty: float,
    momentum: float,
) -> Array:
    grad = grad + penalty * param
    square = (1 - rate) * square + rate * grad**2
    mean = None if mean is None else (1 - rate) * mean + rate * grad
    step = grad / (np.sqrt(square if mean is None else np.maximum(square - mean**2, 0)) + eps)
    if velocity is not None:
        step = velocity = momentum * velocity + step
    return tuple(one for one in (param - lr * step, square, mean, velocity) if one is not None)


def adadelta_step(
    param: Array, grad: Array, square: Array, moved: Array, lr: float, rate: float, eps: float, penalty: float
) -> Array:
    grad = grad + penalty * param
    square = (1 - rate) * square + rate * grad**2
    step = grad * np.sqrt((moved + eps) / (square + eps))
    return param - lr * step, square, (1 - rate) * moved + rate * step**2


def amsgrad_step(
    param: Array,
    grad: Array,
    square: Array,
    mean: Array,
    peak: Array,
    grad_scale: Array,
    lr: float,
    rate: float,
    eps: float,
    penalty: float,
    decay: float,
    mean_rate: float,
    square_correction: float,
) -> Array:
    grad = grad * (1 if grad_scale is None else grad_scale) + penalty * param
    square, mean = (1 - rate) * square + rate * grad**2, (1 - mean_rate) * mean + mean_rate * grad
    peak = np.maximum(peak, square)
    return decay * param - lr * mean / (np.sqrt(peak) * square_correction + eps), square, mean, peak


def muon_direction(velocity: Array, grad: Array, momentum: float, nesterov: bool) -> Array:
    velocity = momentum * velocity + (1 - momentum) * grad
    return velocity, momentum * velocity + (1 - momentum) * grad if nesterov else velocity


def sum_squares(tensors: list[Array]) -> Array:
    squares = np.concatenate([tensor.ravel() for tensor in tensors]) ** 2
    return np.add.reduceat(squares, range(0, len(squares), 8192))


def clip_factor(squares: Array, max_norm: float) -> Array:
    return np.sqrt(squares), np.minimum(max_norm / (np.sqrt(squares) + 1e-6), 1)
