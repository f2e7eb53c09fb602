"""Views beyond those of `shape`."""

from __future__ import annotations

import numpy as np

from opwright.references import Array


def select(input: Array, dim: int, index: int) -> Array:
    return np.take(input, index, dim)


def unbind(input: Array, dim: int) -> Array:
    return tuple(np.moveaxis(input, dim, 0))


def narrow(input: Array, dim: int, start: int, length: int) -> Array:
    return np.take(input, np.arange(start, start + length), dim)


def unflatten(input: Array, dim: int, sizes: list[int]) -> Array:
    return np.take(input, np.arange(input.shape[dim]).reshape(sizes), dim)


def t(input: Array) -> Array:
    return input.T


def movedim(input: Array, source: Array, destination: Array) -> Array:
    return np.moveaxis(input, source, destination)


def diagonal(input: Array, offset: int, dim1: int, dim2: int) -> Array:
    return np.diagonal(input, offset, dim1, dim2)


def broadcast_to(input: Array, size: list[int]) -> Array:
    return np.broadcast_to(input, size)


def broadcast_tensors(tensors: list[Array]) -> Array:
    return tuple(np.broadcast_arrays(*tensors))


def meshgrid(tensors: list[Array], indexing: Array) -> Array:
    return tuple(np.meshgrid(*tensors, indexing=indexing or "ij"))


def windows(input: Array, dimension: int, size: int, step: int) -> Array:
    every = np.lib.stride_tricks.sliding_window_view(input, size, dimension)
    return np.take(every, np.arange(0, input.shape[dimension] - size + 1, step), dimension % input.ndim)
