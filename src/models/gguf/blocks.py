"""Moves the bits of GGUF's blocks into the planes that kernels/quantized/loader.wgsl reads. No weight changes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[Any]


def _spread(data: Bytes, bits: int, run: int) -> Bytes:
    """A byte for each field. GGUF fills the lowest bits of `run` bytes first, and then their next bits."""
    runs = data.reshape(len(data), -1, 1, run)
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    return ((runs >> shifts) & np.uint8((1 << bits) - 1)).reshape(len(data), -1)


def _plane(data: Bytes, bits: int, run: int) -> Bytes:
    """The same fields, with neighbours in one byte."""
    fields = _spread(data, bits, run)
    while bits < 8:
        pairs = fields.view("<u2")
        fields, bits = (pairs | pairs >> (8 - bits)).astype(np.uint8), 2 * bits
    return fields


def _factors(data: Bytes) -> Bytes:
    """Eight pairs of 6-bit numbers. The last four keep their top bits in the bytes of the first four."""
    first = data[:, :8].reshape(-1, 2, 4)
    last = _spread(data[:, 8:], 4, 4).reshape(-1, 2, 4) | (first >> 6 << 4)
    return np.concatenate([first & 63, last], 2).swapaxes(1, 2)


def mxfp4_scales(exponents: Bytes) -> Bytes:
    """Powers of two, as the bits of bfloat16."""
    bits: Bytes = np.maximum(exponents.astype("<u2") << 7, 0x40)
    return bits


class Layout(NamedTuple):
    weights: int
    size: int
    """A block's weights, and its bytes."""
    split: Callable[[Bytes], list[Bytes]]
    """From `[blocks, size]`, each block's scales in 16 bits, and then its share of each plane."""


LAYOUTS = {
    "Q4_0": Layout(32, 18, lambda b: [b[:, :2], _plane(b[:, 2:], 4, 16)]),
    "Q5_0": Layout(32, 22, lambda b: [b[:, :2], _plane(b[:, 6:], 4, 16), b[:, 2:6]]),
    "Q8_0": Layout(32, 34, lambda b: [b[:, :2], b[:, 2:] ^ 0x80]),
    "Q4_K": Layout(256, 144, lambda b: [b[:, :4], _plane(b[:, 16:], 4, 32), _factors(b[:, 4:16])]),
    "Q5_K": Layout(
        256, 176, lambda b: [b[:, :4], _plane(b[:, 48:], 4, 32), _plane(b[:, 16:48], 1, 32), _factors(b[:, 4:16])]
    ),
    "Q6_K": Layout(
        256, 210, lambda b: [b[:, 208:], _plane(b[:, :128], 4, 64), _plane(b[:, 128:192], 2, 32), b[:, 192:208]]
    ),
    "MXFP4": Layout(32, 17, lambda b: [mxfp4_scales(b[:, :1]), _plane(b[:, 1:], 4, 16)]),
}


def planes(rows: Bytes, code: str) -> tuple[Bytes, Bytes]:
    """The words of the values and the bits of the scales, from a matrix's rows of bytes."""
    layout = LAYOUTS[code]
    scales, *values = (part.reshape(*rows.shape[:-1], -1) for part in layout.split(rows.reshape(-1, layout.size)))
    return np.concatenate(values, -1).view("<i4"), np.ascontiguousarray(scales).view("<u2")
