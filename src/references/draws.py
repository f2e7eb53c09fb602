"""Random draws, from the bits that the device uses."""

from __future__ import annotations

import math

import numpy as np

from opwright.references import Array
from opwright.references.creation import host_dtype, open_unit, rand, randn, threefry


def _bits(shape: Array, key: int, attempt: int = 0) -> tuple[Array, Array]:
    counters = np.arange(math.prod(shape), dtype=np.int64).reshape(shape)
    return threefry(key, counters, 0 * counters + attempt)


def randint(low: Array, high: Array, size: Array, dtype: str | None, random_key: int) -> Array:
    high, size = (None, high) if size is None else (high, size)
    start, end = (0, low) if high is None else (low or 0, high)
    span, attempt = end - start, 0
    bits = _bits(size, random_key)[0]
    while np.any(unfair := bits >= 2**32 // span * span):
        attempt += 1
        bits = np.where(unfair, _bits(size, random_key, attempt)[0], bits)
    return np.asarray(start + bits % span, host_dtype(dtype, np.int64))


def randint_like(input: Array, low: int | None, high: int | None, dtype: str | None, random_key: int) -> Array:
    return randint(low, high, input.shape, None, random_key).astype(host_dtype(dtype, input.dtype))


def randperm(n: int, dtype: str | None, random_key: int) -> Array:
    first, second = np.argsort(_bits((2, n), random_key)[0], kind="stable")
    return first[second].astype(host_dtype(dtype, np.int64))


def multinomial(input: Array, num_samples: int, replacement: bool, random_key: int) -> Array:
    if replacement or num_samples == 1:
        ends = np.cumsum(input, -1) / input.sum(-1, keepdims=True)
        places = _bits((*input.shape[:-1], num_samples), random_key)[0] / 2**32
        return np.sum(ends[..., None, :] <= places[..., None], -1)
    coarse, fine = map(open_unit, _bits(input.shape, random_key))
    return np.argsort(((fine - 0.5) / 2**23 - np.log(coarse)) / input, kind="stable")[..., :num_samples]


def bernoulli(input: Array, p: Array, random_key: int) -> Array:
    draws = np.floor(rand(input.shape, random_key) * 2**24) / 2**24
    return (draws < (input if p is None else p)).astype(input.dtype)


def normal(mean: Array, std: Array, size: list[int] | None, random_key: int) -> Array:
    std = 1 if std is None else std
    return mean + std * randn(list(np.broadcast(mean, std).shape) if size is None else size, random_key)
