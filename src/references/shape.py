"""Views, copies and casts."""

from __future__ import annotations

import numpy as np

from opwright.references import Array
from opwright.references.arranging import PAD_MODES
from opwright.references.creation import host_dtype


def reshape(input: Array, shape: list[int]) -> Array:
    return input.reshape(shape)


def clone(input: Array) -> Array:
    return input


view, contiguous = reshape, clone


def flatten(input: Array, start_dim: int, end_dim: int) -> Array:
    shape = input.shape or (1,)
    start, end = start_dim % len(shape), end_dim % len(shape) + 1
    return input.reshape(*shape[:start], int(np.prod(shape[start:end])), *shape[end:])


def permute(input: Array, dims: list[int]) -> Array:
    return input.transpose(dims)


def transpose(input: Array, dim0: int, dim1: int) -> Array:
    return input.swapaxes(dim0, dim1) if input.ndim else input


def unsqueeze(input: Array, dim: int) -> Array:
    return np.expand_dims(input, dim)


def squeeze(input: Array, dim: Array) -> Array:
    return input.squeeze(None if dim is None else tuple(d for d in np.atleast_1d(dim) if input.shape[d] == 1))


def expand(input: Array, size: list[int]) -> Array:
    return np.broadcast_to(input, [input.shape[d - len(size)] if n == -1 else n for d, n in enumerate(size)])


def region(input: Array, starts: list[int], sizes: list[int], steps: list[int]) -> Array:
    return input[tuple(slice(at, at + n * step, step) for at, n, step in zip(starts, sizes, steps, strict=True))]


def getitem(input: Array, key: Array) -> Array:
    return input[key]


def split(input: Array, split_size_or_sections: Array, dim: int) -> Array:
    sizes = split_size_or_sections
    cuts = np.arange(sizes, input.shape[dim], sizes) if isinstance(sizes, int) else np.cumsum(sizes)[:-1]
    return tuple(np.split(input, cuts, dim))


def cat(tensors: list[Array], dim: int) -> Array:
    return np.concatenate(tensors, dim)


def to(input: Array, dtype: str) -> Array:
    return input.astype(host_dtype(dtype))


def reshape_as(input: Array, other: Array) -> Array:
    return input.reshape(other.shape)


view_as = reshape_as


def expand_as(input: Array, other: Array) -> Array:
    return np.broadcast_to(input, other.shape)


def type_as(input: Array, other: Array) -> Array:
    return input.astype(other.dtype)


def chunk(input: Array, chunks: int, dim: int) -> Array:
    return split(input, -(-input.shape[dim] // chunks), dim)


def stack(tensors: list[Array], dim: int) -> Array:
    return np.stack(tensors, dim)


def pad(input: Array, pad: list[int], mode: str, value: float | None) -> Array:
    ends = np.reshape(pad + [0] * (2 * input.ndim - len(pad)), (-1, 2))[::-1]
    filling: Array = {"constant_values": value or 0} if mode == "constant" else {"mode": PAD_MODES[mode]}
    grown = np.pad(input, np.maximum(ends, 0), **filling)
    return grown[tuple(slice(max(-a, 0), n + min(b, 0)) for n, (a, b) in zip(grown.shape, ends, strict=True))]
