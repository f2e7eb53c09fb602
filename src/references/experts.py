"""Mixtures of experts."""

from __future__ import annotations

import itertools

import numpy as np

from opwright.references import Array, units
from opwright.references.activation import swiglu
from opwright.references.formats import dequantize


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


def quantized_grouped_linear(
    input: Array,
    values: Array,
    scales: Array,
    format: str,
    offsets: Array,
    bias: Array,
    residual: Array,
    transposed: bool,
) -> Array:
    weight = dequantize(values, scales, format)
    return grouped_linear(input, weight.swapaxes(1, 2) if transposed else weight, offsets, bias, residual)


def routed_linear(
    x: Array, weight: Array, experts: Array, bias: Array, addend: Array, activation: str, scales: Array, format: str
) -> Array:
    result = (dequantize(weight, scales, format)[experts] @ x[..., None])[..., 0]
    result = result + (0 if bias is None else bias[experts]) + (0 if addend is None else addend)
    return result if activation == "none" else swiglu(result, None, activation)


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


def gathered_blocks(input: Array, routes: Array, rows: Array, weights: Array) -> Array:
    return units.to_blocks(moe_gather(input, routes, rows, weights))


def grouped_block_gemm(
    a: Array,
    a_scales: Array,
    b: Array,
    b_scales: Array,
    offsets: Array,
    n: int,
    b_along_k: bool,
    bias: Array,
    a_tail: Array,
    a_tail_scales: Array,
    b_tail: Array,
    b_tail_scales: Array,
) -> Array:
    def product(left: Array, right: Array, bias: Array, residual: Array) -> Array:
        return grouped_linear(left, (right if b_along_k else right.swapaxes(1, 2))[:, :n], offsets, bias, residual)

    tail = None
    if a_tail is not None:
        tail = product(units.unpacked(a_tail, a_tail_scales), units.unpacked(b_tail, b_tail_scales), None, None)
    return product(units.unpacked(a, a_scales), units.unpacked(b, b_scales), bias, tail)


def grouped_block_outer(a: Array, a_scales: Array, b: Array, b_scales: Array, offsets: Array, m: int, n: int) -> Array:
    return grouped_outer(units.unpacked(a, a_scales)[:, :m], units.unpacked(b, b_scales)[:, :n], offsets)


def mixed_experts(
    input: Array,
    experts: Array,
    weights: Array,
    first: Array,
    bias_1: Array,
    down_1: Array,
    up_1: Array,
    second: Array,
    bias_2: Array,
    down_2: Array,
    up_2: Array,
    residual: Array,
    activation: str,
    alpha: float,
    limit: float,
    scales_1: Array,
    format_1: str,
    scales_2: Array,
    format_2: str,
) -> Array:
    def project(x: Array, weight: Array, bias: Array, down: Array, up: Array) -> Array:
        merged = weight if down is None else weight + up @ down
        return (merged[experts] @ x[..., None])[..., 0] + (0 if bias is None else bias[experts])

    first, second = dequantize(first, scales_1, format_1), dequantize(second, scales_2, format_2)
    projected = project(input[..., None, :], first, bias_1, down_1, up_1)
    hidden = clamped_swiglu(projected, alpha, limit) if activation == "clamped" else swiglu(projected, None, activation)
    result = (project(hidden, second, bias_2, down_2, up_2) * weights[..., None]).sum(-2)
    return result if residual is None else result + residual
