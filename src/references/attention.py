"""Attention, with the whole score matrix written out."""

from __future__ import annotations

import numpy as np

from opwright.references import Array


def scores_of(query: Array, key: Array, mask: Array, scale: float, window: int) -> Array:
    scores = scale * query @ key.swapaxes(-1, -2)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    distance = np.arange(query.shape[-2])[:, None] - np.arange(key.shape[-2])
    return np.where((distance >= 0) & (distance < window), scores, -np.inf) if window else scores


def _repeat_heads(query: Array, *tensors: Array) -> list[Array]:
    return [np.repeat(x, query.shape[-3] // x.shape[-3], -3) for x in tensors]


def scaled_dot_product_attention(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
    window: int | None,
) -> Array:
    if enable_gqa:
        key, value = _repeat_heads(query, key, value)
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    scores = scores_of(query, key, attn_mask, scale, (window or query.shape[-2]) if is_causal else 0)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e300))
    mass = weights.sum(-1, keepdims=True)
    return weights / np.where(mass == 0, 1, mass) @ value


def attention(query: Array, key: Array, value: Array, scale: float, window: int, mask: Array) -> Array:
    return scaled_dot_product_attention(query, key, value, mask, window > 0, scale, True, window).swapaxes(1, 2)


def attention_summaries(grad: Array, output: Array, statistics: Array) -> Array:
    product = (grad * output).sum(-1, keepdims=True)
    return np.concatenate([statistics, product, np.zeros_like(product)], -1)


def attention_backward(
    grad: Array,
    summaries: Array,
    query: Array,
    key: Array,
    value: Array,
    scale: float,
    window: int,
    mask_needs_grad: bool,
    mask: Array,
) -> Array:
    key, value = _repeat_heads(query, key, value)
    grad = grad.swapaxes(1, 2)
    peak, normaliser, product, _ = np.split(summaries.swapaxes(1, 2), 4, -1)
    weights = np.exp(scores_of(query, key, mask, scale, window) - peak) * normaliser
    slopes = weights * (grad @ value.swapaxes(2, 3) - product)
    results = scale * slopes @ key, scale * slopes.swapaxes(2, 3) @ query, weights.swapaxes(2, 3) @ grad
    return *(x.swapaxes(1, 2) for x in results), slopes if mask_needs_grad else None
