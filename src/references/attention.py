"""Attention, with the whole score matrix written out."""

from __future__ import annotations

import numpy as np

from opwright.references import Array
from opwright.references.creation import rand


def scores_of(
    query: Array, key: Array, mask: Array, scale: float, window: int, softcap: float | None = 0, examples: Array = None
) -> Array:
    scores = scale * query @ key.swapaxes(-1, -2)
    if softcap:
        scores = softcap * np.tanh(scores / softcap)
    if examples is not None:
        same = examples[..., None] == examples[..., None, :]
        scores = np.where(same[..., None, :, :] if same.ndim > 2 else same, scores, -np.inf)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    distance = np.arange(query.shape[-2])[:, None] - np.arange(key.shape[-2])
    return np.where((distance >= 0) & (distance < window), scores, -np.inf) if window else scores


def example_spans(examples: Array) -> Array:
    starts = (examples[..., None, :] < examples[..., None]).sum(-1)
    ends = (examples[..., None, :] <= examples[..., None]).sum(-1)
    return np.stack([starts, ends], -1), np.arange(examples.shape[1]) - starts


def examples_of(spans: Array) -> Array:
    return None if spans is None else spans[..., 0]


def _kept(shape: tuple[int, ...], p: float, seed: int) -> Array:
    """What dropout multiplies each weight by."""
    return (rand(list(shape), seed) >= p) / (1 - p or 1) if p else 1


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
    softcap: float | None = None,
    sinks: Array = None,
    examples: Array = None,
    dropout_p: float = 0,
    random_key: int = 0,
) -> Array:
    if enable_gqa:
        key, value = _repeat_heads(query, key, value)
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    scores = scores_of(query, key, attn_mask, scale, (window or query.shape[-2]) if is_causal else 0, softcap, examples)
    sink = -np.inf if sinks is None else sinks.reshape(-1, *(1, 1)[: scores.ndim - 1])
    peak = np.maximum(scores.max(-1, keepdims=True, initial=-1e300), sink)
    weights = np.exp(scores - peak)
    mass = weights.sum(-1, keepdims=True) + np.exp(sink - peak)
    return weights / np.where(mass == 0, 1, mass) * _kept(weights.shape, dropout_p, random_key) @ value


def attention(
    query: Array,
    key: Array,
    value: Array,
    scale: float,
    window: int,
    mask: Array = None,
    spans: Array = None,
    sinks: Array = None,
    softcap: float = 0,
    dropout_p: float = 0,
    random_key: int = 0,
) -> Array:
    options = softcap, sinks, examples_of(spans), dropout_p, random_key
    return scaled_dot_product_attention(query, key, value, mask, window > 0, scale, True, window, *options).swapaxes(
        1, 2
    )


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
    spans: Array = None,
    softcap: float = 0,
    dropout_p: float = 0,
    seed: int = 0,
) -> Array:
    key, value = _repeat_heads(query, key, value)
    grad = grad.swapaxes(1, 2)
    peak, normaliser, product, _ = np.split(summaries.swapaxes(1, 2), 4, -1)
    weights = np.exp(scores_of(query, key, mask, scale, window, softcap, examples_of(spans)) - peak) * normaliser
    kept = _kept(weights.shape, dropout_p, seed)
    slopes = weights * (kept * (grad @ value.swapaxes(2, 3)) - product)
    bent = scale * slopes * (np.cosh(scale * query @ key.swapaxes(2, 3) / softcap) ** -2 if softcap else 1)
    results = bent @ key, bent.swapaxes(2, 3) @ query, (kept * weights).swapaxes(2, 3) @ grad
    return *(x.swapaxes(1, 2) for x in results), slopes if mask_needs_grad else None
