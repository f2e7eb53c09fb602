"""Ops that pick elements by a mask."""

from __future__ import annotations

import numpy as np

from opwright.references import Array


def coordinates(mask: Array) -> Array:
    return np.argwhere(mask)


def nonzero(input: Array, as_tuple: bool) -> Array:
    return np.nonzero(np.atleast_1d(input)) if as_tuple else np.argwhere(input)


def masked_select(input: Array, mask: Array) -> Array:
    input, mask = np.broadcast_arrays(input, mask)
    return input[mask]


def pack(input: Array, mask: Array, length: int | None) -> Array:
    return np.pad(input[mask], (0, length or 0))[:length]


def masked_scatter(input: Array, mask: Array, source: Array) -> Array:
    result, mask = map(np.array, np.broadcast_arrays(input, mask))
    result[mask] = source.ravel()[np.arange(mask.sum())]
    return result
