"""Rotary position embeddings."""

from __future__ import annotations

import numpy as np

from opwright.references import Array


def rope(
    x: Array, num_heads: int, head_dim: int, theta_base: float, position_offset: int, positions: Array, sign: int = 1
) -> Array:
    places = position_offset + (np.arange(x.shape[-2]) if positions is None else positions)
    angles = sign * np.asarray(places)[..., None, None] * theta_base ** (-np.arange(0, head_dim, 2) / head_dim)
    a, b = np.split(x.reshape(*x.shape[:-1], num_heads, head_dim), 2, -1)
    cos, sin = np.cos(angles), np.sin(angles)
    return np.concatenate([a * cos - b * sin, a * sin + b * cos], -1).reshape(x.shape)


def rope_backward(
    x: Array, num_heads: int, head_dim: int, theta_base: float, position_offset: int, positions: Array
) -> Array:
    return rope(x, num_heads, head_dim, theta_base, position_offset, positions, sign=-1)
