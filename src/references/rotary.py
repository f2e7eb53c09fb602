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
    speeds: Array = (),
    amplitude: float = 1,
) -> Array:
    places = position_offset + (np.arange(x.shape[-2]) if positions is None else positions)
    pairs = len(speeds) or head_dim // 2
    frequencies = theta_base ** (-np.arange(pairs) / pairs) * (np.array(speeds) if len(speeds) else 1)
    turned = np.arange(num_heads)[:, None] < num_heads - kept_heads
    angles = (-1 if inverse else 1) * np.asarray(places)[..., None, None] * turned * frequencies
    a, b, rest = np.split(x.reshape(*x.shape[:-1], num_heads, head_dim), [pairs, 2 * pairs], -1)
    cos, sin = amplitude**turned * np.cos(angles), amplitude * np.sin(angles)
    return np.concatenate([a * cos - b * sin, a * sin + b * cos, rest], -1).reshape(x.shape)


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
