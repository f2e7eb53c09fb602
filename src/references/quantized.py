"""Quantised matrices, and the ops on them."""

from __future__ import annotations

import numpy as np

from opwright.references import Array, loss, matrix, units
from opwright.references.activation import swiglu
from opwright.references.formats import NF4, dequantize


def quantize(input: Array) -> Array:
    *batch, columns = input.shape
    blocks = input.reshape(*batch, columns // 64, 64)
    scales = np.abs(blocks).max(-1)
    codes = (blocks[..., None] > scales[..., None, None] * (NF4[:-1] + NF4[1:]) / 2).sum(-1)
    words = (codes.reshape(*batch, columns // 8, 8) << 4 * np.arange(8)).sum(-1)
    return words.astype(np.uint32).view(np.int32), scales


def quantized_embedding(input: Array, values: Array, scales: Array, format: str) -> Array:
    return dequantize(values, scales, format)[input]


def quantized_blocks(values: Array, factors: Array, format: str) -> Array:
    return units.to_blocks(dequantize(values, factors, format))


def quantized_gemm(
    a: Array, values: Array, scales: Array, format: str, transposed: bool, bias: Array, addend: Array
) -> Array:
    b = dequantize(values, scales, format)
    return matrix.gemm(a, b.T if transposed else b, 1.0, bias, addend)


def quantized_gemv(
    x: Array,
    values: Array,
    scales: Array,
    format: str,
    bias: Array,
    addend: Array,
    norm_weight: Array,
    eps: float,
    shift: float,
    activation: str,
) -> Array:
    if norm_weight is not None:
        x = x / np.sqrt(np.mean(x * x, -1, keepdims=True) + eps) * (shift + norm_weight)
    y = quantized_linear(x, values, scales, format, bias, None)
    return (y if activation == "none" else swiglu(y, None, activation)) + (0 if addend is None else addend)


def quantized_linear(input: Array, values: Array, scales: Array, format: str, bias: Array, residual: Array) -> Array:
    return matrix.linear(input, dequantize(values, scales, format), bias, residual)


def quantized_linear_cross_entropy(
    input: Array,
    values: Array,
    scales: Array,
    format: str,
    target: Array,
    linear_bias: Array,
    reduction: str,
    ignore_index: int,
    label_smoothing: float,
    softcap: float | None,
) -> Array:
    return loss.linear_cross_entropy(
        input=input,
        linear_weight=dequantize(values, scales, format),
        target=target,
        linear_bias=linear_bias,
        reduction=reduction,
        ignore_index=ignore_index,
        label_smoothing=label_smoothing,
        softcap=softcap,
    )
