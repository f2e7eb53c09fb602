"""The matrix units' operands, and the ops on them. Nothing here rounds to float16."""

from __future__ import annotations

import numpy as np

from opwright.references import Array, attention, loss
from opwright.references.activation import swiglu, swiglu_backward
from opwright.references.formats import dequantize


def to_blocks(input: Array, alpha: float = 1.0) -> Array:
    *batch, rows, columns = input.shape
    padded = np.pad(alpha * input, [(0, 0)] * len(batch) + [(0, -rows % 32), (0, -columns % 32)])
    down, across = padded.shape[-2] // 32, padded.shape[-1] // 32
    halves = padded.reshape(*batch, down, 2, 16, across, 32)
    blocks = np.einsum("...ahrbc->...abrhc", halves).reshape(*batch, down, across, 1024)
    peak = np.abs(np.where(np.isfinite(blocks), blocks, 0)).max(-1)
    scales = np.ldexp(1.0, np.maximum(np.frexp(peak)[1] - 14, -126))
    return blocks / scales[..., None], scales * (peak > 0)


def unpacked(blocks: Array, scales: Array) -> Array:
    """With its padding."""
    *batch, down, across = scales.shape
    halves = (blocks * scales[..., None]).reshape(*batch, down, across, 16, 2, 32)
    return np.einsum("...abrhc->...ahrbc", halves).reshape(*batch, 32 * down, 32 * across)


def swiglu_blocks(x: Array, activation: str) -> Array:
    return to_blocks(swiglu(x, None, activation))


def swiglu_slope_blocks(grad: Array, x: Array, activation: str) -> Array:
    return to_blocks(swiglu_backward(grad, x, None, activation))


def cross_entropy_slope_blocks(
    grad: Array,
    input: Array,
    labels: Array,
    statistics: Array,
    ignore_index: int,
    label_smoothing: float,
    softcap: float,
) -> Array:
    return to_blocks(
        loss.cross_entropy_backward(grad, input, labels, statistics, ignore_index, label_smoothing, softcap)
    )


def block_gemm(
    a: Array,
    a_scales: Array,
    b: Array,
    b_scales: Array,
    m: int,
    n: int,
    a_along_k: bool,
    b_along_k: bool,
    alpha: float,
    bias: Array,
    addend: Array,
    a_tail: Array,
    a_tail_scales: Array,
    b_tail: Array,
    b_tail_scales: Array,
) -> Array:
    def product(left: Array, right: Array) -> Array:
        left, right = left if a_along_k else left.swapaxes(-1, -2), right.swapaxes(-1, -2) if b_along_k else right
        return alpha * left[..., :m, :] @ right[..., :n]

    tail = 0 if a_tail is None else product(unpacked(a_tail, a_tail_scales), unpacked(b_tail, b_tail_scales))
    return sum(
        (x for x in (tail, bias, addend) if x is not None), product(unpacked(a, a_scales), unpacked(b, b_scales))
    )


def mixed_linear(
    input: Array, weight: Array, bias: Array, down: Array, up: Array, residual: Array, weight_scales: Array, format: str
) -> Array:
    weight = dequantize(weight, weight_scales, format)
    merged = weight if down is None else weight + up @ down
    return sum((x for x in (bias, residual) if x is not None), input @ merged.T)


def mixed_gated_mlp(
    input: Array,
    first: Array,
    down_1: Array,
    up_1: Array,
    second: Array,
    down_2: Array,
    up_2: Array,
    residual: Array,
    activation: str,
    scales_1: Array,
    format_1: str,
    scales_2: Array,
    format_2: str,
) -> Array:
    projected = mixed_linear(input, first, None, down_1, up_1, None, scales_1, format_1)
    hidden = swiglu(projected, None, activation)
    return mixed_linear(hidden, second, None, down_2, up_2, residual, scales_2, format_2)


def mixed_attention(
    query: Array, key: Array, value: Array, scale: float, window: int, spans: Array, sinks: Array, softcap: float
) -> Array:
    return attention.attention(query, key, value, scale, window, None, spans, sinks, softcap)


def block_attention(
    query: Array,
    query_scales: Array,
    key: Array,
    key_scales: Array,
    value: Array,
    value_scales: Array,
    queries: int,
    keys: int,
    depth: int,
    window: int,
    spans: Array,
    sinks: Array,
    softcap: float,
) -> Array:
    q = unpacked(query, query_scales)[..., :queries, :]
    k, v = unpacked(key, key_scales)[..., :keys, :], unpacked(value, value_scales)[..., :keys, :depth]
    repeated = np.repeat(k, q.shape[1] // k.shape[1], 1)
    scores = attention.scores_of(q, repeated, None, 1.0, window, softcap, attention.examples_of(spans))
    mass = np.exp(scores).sum(-1) + (0 if sinks is None else np.exp(sinks)[:, None])
    statistics = np.stack([np.where(mass > 0, np.log(mass), 0), mass > 0], -1)
    return attention.attention(q, k, v, 1.0, window, None, spans, sinks, softcap), statistics.swapaxes(1, 2)


def block_attention_backward(
    query: Array,
    query_scales: Array,
    key: Array,
    key_scales: Array,
    value: Array,
    value_scales: Array,
    grad: Array,
    grad_scales: Array,
    summaries: Array,
    queries: int,
    keys: int,
    depth: int,
    window: int,
    scale: float,
    spans: Array,
    softcap: float,
) -> Array:
    q, g = (unpacked(*pair)[..., :queries, :] for pair in ((query, query_scales), (grad, grad_scales)))
    k, v = (unpacked(*pair)[..., :keys, :] for pair in ((key, key_scales), (value, value_scales)))
    found = attention.attention_backward(g.swapaxes(1, 2), summaries, q, k, v, 1.0, window, False, None, spans, softcap)
    return scale * found[0][..., :depth], found[1][..., :depth], found[2][..., :depth]
