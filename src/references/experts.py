"""Mixtures of experts."""

from __future__ import annotations

import itertools

import numpy as np

from opwright.references import Array


def _softmax(logits: Array) -> Array:
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def moe_route(logits: Array, k: int, normalize: bool) -> Array:
    experts = np.lexsort((-logits, ~np.isnan(logits)), axis=-1)[..., :k]
    if normalize:
        return _softmax(np.take_along_axis(logits, experts, -1)), experts
    return np.take_along_axis(_softmax(logits), experts, -1), experts


def moe_route_backward(grad: Array, logits: Array, weights: Array, experts: Array, normalize: bool) -> Array:
    own, probabilities = np.zeros((2, *logits.shape))
    np.put_along_axis(own, experts, grad * weights, -1)
    np.put_along_axis(probabilities, experts, weights, -1)
    if not normalize:
        probabilities = weights[..., :1] * np.exp(logits - np.take_along_axis(logits, experts[..., :1], -1))
    return own - probabilities * (grad * weights).sum(-1, keepdims=True)


def load_balancing_loss(logits: Array, k: int, mask: Array) -> Array:
    kept = logits[np.broadcast_to(True if mask is None else mask, logits.shape[:-1])]
    counts = np.bincount(moe_route(kept, k, True)[1].ravel(), minlength=kept.shape[1])
    return kept.shape[1] * (counts * _softmax(kept).sum(0)).sum() / max(len(kept), 1) ** 2


def moe_plan(experts: Array, num_experts: int, multiple: int) -> Array:
    flat = experts.ravel()
    counts = np.bincount(flat, minlength=num_experts)
    sizes = -(-counts // multiple) * multiple
    offsets = sizes.cumsum()
    rows = np.zeros_like(flat)
    for expert in range(num_experts):
        rows[flat == expert] = offsets[expert] - sizes[expert] + np.arange(counts[expert])
    routes = np.full((flat.size + min(flat.size, num_experts) * (multiple - 1)) // multiple * multiple, -1)
    routes[rows] = np.arange(flat.size)
    return counts, offsets, routes, rows.reshape(experts.shape)


def moe_gather(input: Array, routes: Array, rows: Array, weights: Array) -> Array:
    result = input.reshape(rows[..., 0].size, input.shape[-1])[routes // rows.shape[-1]]
    return np.where(routes[:, None] < 0, 0, result if weights is None else result * weights.ravel()[routes, None])


def moe_combine(input: Array, rows: Array, weights: Array, residual: Array) -> Array:
    result = (input[rows] if weights is None else input[rows] * weights[..., None]).sum(-2)
    return result if residual is None else result + residual


def moe_combine_backward(grad: Array, input: Array, rows: Array) -> Array:
    return (input[rows] * grad[..., None, :]).sum(-1)


def _groups(offsets: Array) -> list[slice]:
    return list(itertools.starmap(slice, itertools.pairwise([0, *offsets])))


def grouped_linear(input: Array, weight: Array, offsets: Array, bias: Array, residual: Array) -> Array:
    result = np.zeros((len(input), weight.shape[1]))
    for group, rows in enumerate(_groups(offsets)):
        result[rows] = input[rows] @ weight[group].T + (0 if bias is None else bias[group])
    return result if residual is None else result + residual


def grouped_outer(a: Array, b: Array, offsets: Array) -> Array:
    return np.stack([a[rows].T @ b[rows] for rows in _groups(offsets)])


def clamped_swiglu(x: Array, alpha: float, limit: float) -> Array:
    gate, up = np.minimum(x[..., ::2], limit), np.clip(x[..., 1::2], -limit, limit)
    return gate / (1 + np.exp(-alpha * gate)) * (up + 1)


def clamped_swiglu_backward(grad: Array, x: Array, alpha: float, limit: float) -> Array:
    gate, up = np.minimum(x[..., ::2], limit), np.clip(x[..., 1::2], -limit, limit)
    share = 1 / (1 + np.exp(-alpha * gate))
    of_gate = (up + 1) * share * (1 + alpha * gate * (1 - share)) * (x[..., ::2] <= limit)
    of_up = gate * share * (np.abs(x[..., 1::2]) <= limit)
    return (grad[..., None] * np.stack([of_gate, of_up], -1)).reshape(x.shape)
