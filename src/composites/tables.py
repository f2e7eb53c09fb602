"""Constant tables, built on the host in float64."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray


def rotary_frequencies(head_dim: int, theta_base: float, speeds: tuple[float, ...]) -> NDArray[np.int32]:
    """Turns per position as 64-bit fractions: a row of high words, then a row of low words."""
    turning = 2 * len(speeds) or head_dim
    turns = np.zeros(head_dim // 2)
    turns[: turning // 2] = theta_base ** (-np.arange(0, turning, 2) / turning) / (2 * np.pi) * np.array(speeds or 1)
    low, high = np.modf(turns % 1.0 * 2.0**32)
    return np.stack([high, low * 2.0**32]).astype(np.uint32).view(np.int32)


def window_places(
    width: int, grid: tuple[int, ...], window: tuple[int, ...], stride: tuple[int, ...], dilation: tuple[int, ...]
) -> NDArray[np.int32]:
    """Where each tap of each window lies in a plane of this width, tap by tap."""
    i, j, y, x = np.indices((*window, *grid), np.int32, sparse=True)
    return np.ravel((y * stride[0] + i * dilation[0]) * width + x * stride[1] + j * dilation[1])


def consecutive(rows: int, columns: int) -> NDArray[np.int32]:
    return np.arange(rows * columns, dtype=np.int32).reshape(rows, columns)


def integers(values: tuple[int, ...]) -> NDArray[np.int32]:
    return np.array(values, np.int32)


def spaced_integers(start: float, end: float, steps: int) -> NDArray[np.int32]:
    """In float32, a value that should be whole could fall just short, and be truncated to the one before."""
    return np.linspace(int(start), int(end), steps).astype(np.int32)
