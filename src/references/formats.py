"""The weights that a quantised matrix stands for."""

from __future__ import annotations

import numpy as np

from opwright.references import Array

NF4 = np.array([
    -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635, -0.18477343022823334,
    -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
    0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0,
])  # fmt: skip
_E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
_LEVELS = {
    "nf4": NF4,
    "mxfp4": np.concatenate([_E2M1, -_E2M1]),
    "q4_0": np.arange(16) - 8,
    "q5_0": np.arange(32) - 16,
    "q8_0": np.arange(256) - 128,
    "q4_k": np.arange(16),
    "q5_k": np.arange(32),
    "q6_k": np.arange(64) - 32,
}
_WEIGHTS_PER_SCALE = {"nf4": 64, "q4_k": 128, "q5_k": 128, "q6_k": 256}


def _fields(words: Array, bits: int) -> Array:
    fields = words[..., None] >> np.arange(0, 32, bits) & (1 << bits) - 1
    return fields.reshape(*words.shape[:-1], words.shape[-1] * 32 // bits)


def dequantize(values: Array, scales: Array, format: str) -> Array:
    """Without scales, `values` is a plain matrix."""
    if scales is None:
        return values
    levels, span = _LEVELS[format], _WEIGHTS_PER_SCALE.get(format, 32)
    groups, bits = scales.shape[-1] * span // 32, len(levels).bit_length() - 1
    low_bits = 8 if bits == 8 else 4
    low, high, small = np.split(values, [groups * low_bits, groups * bits], -1)
    weights = levels[_fields(low, low_bits) + (16 * _fields(high, bits - low_bits) if bits > low_bits else 0)]
    factors = _fields(small, 8)
    if format in ("q4_k", "q5_k"):
        scale, minimum = (scales[..., i::2].repeat(256, -1) * factors[..., i::2].repeat(32, -1) for i in range(2))
        return scale * weights - minimum
    return scales.repeat(span, -1) * weights * (factors.astype(np.int8).repeat(16, -1) if format == "q6_k" else 1)
