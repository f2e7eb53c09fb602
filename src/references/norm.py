"""Normalisation."""

from __future__ import annotations

import numpy as np

from opwright.references import Array
from opwright.references.activation import swiglu
from opwright.references.pointwise import silu, silu_backward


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


def rms_norm_grad_weight(grad: Array, input: Array, scales: Array, centres: Array, gate: Array) -> Array:
    normed = (input - (0 if centres is None else centres[:, None])) * scales[:, None]
    return np.add.reduceat(grad * normed * (1 if gate is None else silu(gate)), np.arange(0, len(input), 64))


def gated_rms_norm(x: Array, gate: Array, weight: Array, eps: float) -> Array:
    return rms_norm(x, x.shape[-1], weight, eps, 0, None) * silu(gate)


def gated_rms_norm_backward(grad: Array, x: Array, gate: Array, weight: Array, scales: Array) -> Array:
    of_gate = silu_backward(grad * weight * x * scales[:, None], gate, {})
    return rms_norm_grad_input(grad * silu(gate), x, scales, 0, weight, None), of_gate


def linear_rms_norm(
    x: Array, weight: Array, norm_weight: Array, eps: float, weight_offset: float, residual: Array
) -> Array:
    return rms_norm(x @ weight.T, len(weight), norm_weight, eps, weight_offset, residual)


def normed_linear(
    x: Array, norm_weight: Array, weight: Array, bias: Array, eps: float, weight_offset: float, activation: str
) -> Array:
    y = rms_norm(x, x.shape[-1], norm_weight, eps, weight_offset, None) @ weight.T + (0 if bias is None else bias)
    return y if activation == "none" else swiglu(y, None, activation)


def _moments(x: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    count = np.prod([x.shape[axis] for axis in axes])
    mean = x.sum(axes, keepdims=True) / count
    return mean, ((x - mean) ** 2).sum(axes, keepdims=True) / count


def _affine(y: Array, weight: Array, bias: Array, shape: Array) -> Array:
    return y * (1 if weight is None else weight.reshape(shape)) + (0 if bias is None else bias.reshape(shape))


def layer_norm(input: Array, normalized_shape: Array, weight: Array, bias: Array, eps: float) -> Array:
    mean, variance = _moments(input, tuple(range(-np.size(normalized_shape), 0)))
    return _affine((input - mean) / np.sqrt(variance + eps), weight, bias, normalized_shape)


def layer_norm_grad_input(
    grad: Array, input: Array, centres: Array, scales: Array, weight: Array, addend: Array
) -> Array:
    level = (grad * (1 if weight is None else weight)).mean(1, keepdims=True) * scales[:, None]
    return rms_norm_grad_input(grad, input - centres[:, None], scales, 0, weight, addend) - level


def _per_channel(input: Array) -> tuple[int, ...]:
    return input.shape[1], *[1] * (input.ndim - 2)


def group_norm(input: Array, num_groups: int, weight: Array, bias: Array, eps: float) -> Array:
    x = input.reshape(len(input), num_groups, np.prod(input.shape[1:]) // num_groups)
    mean, variance = _moments(x, (2,))
    return _affine(((x - mean) / np.sqrt(variance + eps)).reshape(input.shape), weight, bias, _per_channel(input))


def batch_norm(
    input: Array,
    running_mean: Array,
    running_var: Array,
    weight: Array,
    bias: Array,
    training: bool,
    momentum: float,
    eps: float,
) -> Array:
    running = [] if running_mean is None else [running_mean, running_var]
    if training:
        mean, variance = _moments(input, (0, *range(2, input.ndim)))
        count = input.size // input.shape[1]
        found = [mean.ravel(), variance.ravel() * count / (count - 1)] if count else running
        running = [old + momentum * (new - old) for old, new in zip(running, found, strict=False)]
    else:
        mean, variance = (x.reshape(_per_channel(input)) for x in running)
    return *running, _affine((input - mean) / np.sqrt(variance + eps), weight, bias, _per_channel(input))


def move_statistics(
    running_mean: Array, running_var: Array, means: Array, variances: Array, momentum: float, count: int
) -> Array:
    unbiased = variances * count / (count - 1)
    return running_mean + momentum * (means - running_mean), running_var + momentum * (unbiased - running_var)


def instance_norm(
    input: Array,
    running_mean: Array,
    running_var: Array,
    weight: Array,
    bias: Array,
    use_input_stats: bool,
    momentum: float,
    eps: float,
) -> Array:
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, False, momentum, eps)
    result = group_norm(input, input.shape[1], weight, bias, eps)
    if running_mean is None:
        return result
    means, variances = (each.mean(0).ravel() for each in _moments(input, tuple(range(2, input.ndim))))
    return *move_statistics(running_mean, running_var, means, variances, momentum, input[0, 0].size), result


def standardize(input: Array, centres: Array, scales: Array, weight: Array, bias: Array) -> Array:
    return _affine((input - centres) * scales, weight, bias, (*input.shape[1:3], 1))


def standardize_backward(
    grad: Array, input: Array, centres: Array, scales: Array, weight: Array, levels: Array, alongs: Array, share: float
) -> Array:
    direct = standardize(grad, 0, scales, weight, None)
    if levels is None:
        return direct
    along = share * (levels + (input - centres) * scales**2 * alongs)
    return direct - standardize(along, 0, scales, weight if input.shape[2] == 1 else None, None)


def normalize(input: Array, p: float, dim: Array, eps: float) -> Array:
    return input / np.maximum((np.abs(input) ** p).sum(tuple(np.atleast_1d(dim)), keepdims=True) ** (1 / p), eps)


def cosine_similarity(x1: Array, x2: Array, dim: int, eps: float) -> Array:
    a, b = (normalize(x, 2, dim, eps) for x in np.broadcast_arrays(x1, x2))
    return (a * b).sum(dim)


def normalize_lines(input: Array, dim: int, eps: float, p: float) -> Array:
    return normalize(input, p, dim, eps), np.linalg.norm(input, p, axis=dim, keepdims=True)


def normalize_backward(grad: Array, output: Array, norms: Array, along: Array, p: float, eps: float) -> Array:
    return (grad - (norms >= eps) * np.sign(output) * np.abs(output) ** (p - 1) * along) / np.maximum(norms, eps)


def _norm_rows(input: Array, axes: tuple[int, ...], eps: float, weight: Array, bias: Array) -> Array:
    mean, variance = _moments(input, axes)
    scales = (variance + eps) ** -0.5
    return _affine((input - mean) * scales, weight, bias, (*input.shape[1:3], 1)), mean, scales, variance


def group_norm_rows(input: Array, eps: float, weight: Array, bias: Array) -> Array:
    return _norm_rows(input, (2, 3), eps, weight, bias)[:3]


def batch_norm_rows(input: Array, eps: float, weight: Array, bias: Array) -> Array:
    return _norm_rows(input, (0, 2, 3), eps, weight, bias)
