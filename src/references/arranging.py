"""Copies that repeat, mirror, turn or cut a tensor's elements."""

from __future__ import annotations

import numpy as np

from opwright.references import Array

PAD_MODES: dict[str, Array] = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def repeat(input: Array, repeats: list[int]) -> Array:
    return np.tile(input, repeats)


def tile(input: Array, dims: list[int]) -> Array:
    return np.tile(input, dims)


def repeat_interleave(input: Array, repeats: int, dim: int | None) -> Array:
    return np.repeat(input, repeats, dim)


def run_owners(repeats: Array) -> Array:
    return np.repeat(np.arange(len(repeats)), repeats)


def tril(input: Array, diagonal: int) -> Array:
    return np.tril(input, diagonal)


def triu(input: Array, diagonal: int) -> Array:
    return np.triu(input, diagonal)


def diag(input: Array, diagonal: int) -> Array:
    return np.diag(input, diagonal)


def flip(input: Array, dims: list[int]) -> Array:
    return np.flip(input, tuple(dims))


def roll(input: Array, shifts: Array, dims: Array) -> Array:
    return np.roll(input, shifts, dims)


def hstack(tensors: list[Array]) -> Array:
    return np.hstack(tensors)


def vstack(tensors: list[Array]) -> Array:
    return np.vstack(tensors)


def _sources(extents: list[int], before: list[int], sizes: list[int], mode: str) -> Array:
    """For each padded element, the place of the one that it copies."""
    lines = []
    for extent, ahead, size in zip(extents, before, sizes, strict=True):
        reach = max(ahead, size - ahead - extent, 0)
        if mode != "replicate" and reach > extent - (mode == "reflect"):
            raise ValueError("the padding is longer than the tensor")
        lines.append(np.pad(np.arange(extent), reach, PAD_MODES[mode])[reach - ahead :][:size])
    return (slice(None), *np.ix_(*lines))


def remap(input: Array, before: list[int], shape: list[int], mode: str) -> Array:
    return input[_sources(input.shape[1:], before, shape, mode)]


def remap_backward(input: Array, before: list[int], shape: list[int], mode: str) -> Array:
    result = np.zeros((len(input), *shape))
    np.add.at(result, _sources(shape, before, input.shape[1:], mode), input)
    return result
