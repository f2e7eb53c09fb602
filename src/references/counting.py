"""Where values fall among sorted ones, and how often each occurs."""

from __future__ import annotations

import numpy as np

from opwright.references import Array


def searchsorted(sorted_sequence: Array, input: Array, right: bool, side: str | None) -> Array:
    """By halving, so that it is defined for a row that is not sorted, as PyTorch's is."""
    values = np.asarray(input) if sorted_sequence.ndim > 1 else np.ravel(input)
    precedes, width = np.less if right or side == "right" else np.less_equal, sorted_sequence.shape[-1]
    low, high = np.zeros(values.shape, np.int64), np.full(values.shape, width)
    while np.any(searching := low < high):
        middle = (low + high) // 2
        before = precedes(values, np.take_along_axis(sorted_sequence, np.minimum(middle, width - 1), -1))
        low, high = np.where(searching & ~before, middle + 1, low), np.where(before, middle, high)
    return low.reshape(np.shape(input))


def bucketize(input: Array, boundaries: Array, right: bool) -> Array:
    return searchsorted(boundaries, input, right, None)


def bincount(input: Array, weights: Array, minlength: int) -> Array:
    return np.bincount(input, weights, minlength)


def unique(input: Array, return_inverse: bool, return_counts: bool) -> Array:
    values, inverse, counts = np.unique(input, return_inverse=True, return_counts=True, equal_nan=False)
    return values, *[inverse.reshape(input.shape)] * return_inverse, *[counts] * return_counts
