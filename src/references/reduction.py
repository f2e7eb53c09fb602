"""Reductions."""

from __future__ import annotations

import numpy as np

from opwright.references import Array


def _axes(input: Array, dim: Array) -> Array:
    return None if dim is None or not input.ndim else tuple(np.atleast_1d(dim)) or None


def sum(input: Array, dim: Array, keepdim: bool) -> Array:
    return input.sum(_axes(input, dim), keepdims=keepdim)


def mean(input: Array, dim: Array, keepdim: bool) -> Array:
    return sum(input, dim, keepdim) / sum(np.ones_like(input), dim, keepdim)


def sum_to_size(input: Array, size: list[int]) -> Array:
    padded = [1] * (input.ndim - len(size)) + size
    return input.sum(tuple(d for d, n in enumerate(padded) if n == 1)).reshape(size)


def sum_columns(input: Array, chunk: int, dtype: str = "float32", scale: float = 1.0) -> Array:
    sums = np.stack([input[:, at : at + chunk].sum(1) for at in range(0, max(input.shape[1], 1), chunk)], 1)
    return sums if dtype == "int32" else sums * scale


sum_rows = sum_columns
