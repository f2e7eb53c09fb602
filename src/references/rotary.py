"""Rotary position embeddings."""

from __future__ import annotations

import numpy as np

from opwright.references import Array


def rope_packed(
    x: Array,
    num_heads: int,
    head_dim: int,
    theta_base: float,
    position_offset: int,
    positions: Array,
    kept_heads: int = 0,
    inverse: bool = False,
    scaling: Array = (),
) -> Array:
    places = position_offset + (np.arange(x.shape[-2]) if positions is None else positions)
    frequencies = theta_base ** (-np.arange(0, head_dim, 2) / head_dim)
    if len(scaling):
        factor, low, high, length = (*scaling, 1, 2, 0)[:4]
        blend = np.clip((length * frequencies / (2 * np.pi) - low) / (high - low), 0, 1)
        frequencies = blend * frequencies + (1 - blend) * frequencies / factor
    turned = np.arange(num_heads)[:, None] < num_heads - kept_heads
    angles = (-1 if inverse else 1) * np.asarray(places)[..., None, None] * turned * frequencies
    a, b = np.split(x.reshape(*x.shape[:-1], num_heads, head_dim), 2, -1)
    cos, sin = np.cos(angles), np.sin(angles)
    return np.concatenate([a * cos - b * sin, a * sin + b * cos], -1).reshape(x.shape)


rope = rope_packed


def partial_rope(x: Array, cos: Array, sin: Array, interleaved: bool, position_offset: int, positions: Array) -> Array:
    rows = position_offset + (np.arange(x.shape[-2]) if positions is None else positions[..., None, :])
    pairs = np.arange(cos.shape[1])
    first, second = (2 * pairs, 2 * pairs + 1) if interleaved else (pairs, pairs + len(pairs))
    y, a, b = x.copy(), x[..., first], x[..., second]
    y[..., first], y[..., second] = a * cos[rows] - b * sin[rows], a * sin[rows] + b * cos[rows]
    return y


def partial_rope_backward(
    x: Array, cos: Array, sin: Array, interleaved: bool, position_offset: int, positions: Array
) -> Array:
    return partial_rope(x, cos, -sin, interleaved, position_offset, positions)
