"""New tensors, and the random bits that the device draws."""

from __future__ import annotations

import math

import numpy as np

from opwright.references import Array


def host_dtype(name: str | None, default: Array = np.float64) -> Array:
    return {None: default, "int32": np.int64, "bool": np.bool_}.get(name, np.float64)


def full(size: list[int], fill_value: Array, dtype: str | None) -> Array:
    return np.full(size, fill_value, host_dtype(dtype, None))


def zeros(size: list[int], dtype: str | None) -> Array:
    return np.zeros(size, host_dtype(dtype))


def ones(size: list[int], dtype: str | None) -> Array:
    return np.ones(size, host_dtype(dtype))


def zeros_like(input: Array, dtype: str | None) -> Array:
    return np.zeros_like(input, host_dtype(dtype, None))


def ones_like(input: Array, dtype: str | None) -> Array:
    return np.ones_like(input, host_dtype(dtype, None))


def new_full(input: Array, size: list[int], fill_value: float, dtype: str | None) -> Array:
    return np.full(size, fill_value, host_dtype(dtype, input.dtype))


def new_zeros(input: Array, size: list[int], dtype: str | None) -> Array:
    return new_full(input, size, 0, dtype)


def new_ones(input: Array, size: list[int], dtype: str | None) -> Array:
    return new_full(input, size, 1, dtype)


def threefry(key: int, first: Array, second: Array) -> tuple[Array, Array]:
    """Threefry-2x32 with 20 rounds, on arrays of counters."""
    mask = 0xFFFFFFFF
    keys = [key & mask, key >> 32, (key & mask) ^ (key >> 32) ^ 0x1BD11BDA]
    x, y = (first + keys[0]) & mask, (second + keys[1]) & mask
    for block in range(1, 6):
        for turn in (13, 15, 26, 6) if block % 2 else (17, 29, 16, 24):
            x = (x + y) & mask
            y = ((y << turn | y >> (32 - turn)) & mask) ^ x
        x, y = (x + keys[block % 3]) & mask, (y + keys[(block + 1) % 3] + block) & mask
    return x, y


def open_unit(bits: Array) -> Array:
    return ((bits >> 9) + 0.5) / 2**23


def _pairs(size: list[int], key: int) -> tuple[Array, Array]:
    counters = np.arange((math.prod(size) + 1) // 2, dtype=np.int64)
    return threefry(key, counters, 0 * counters)


def randn(size: list[int], random_key: int) -> Array:
    x, y = _pairs(size, random_key)
    points = np.sqrt(-2 * np.log(open_unit(x))) * np.exp(2j * np.pi * y / 2**32)
    return points.view(np.float64)[: math.prod(size)].reshape(size)


def rand(size: list[int], random_key: int) -> Array:
    return np.stack(_pairs(size, random_key), 1).ravel()[: math.prod(size)].reshape(size) / 2**32


def rand_exponential(size: list[int], random_key: int) -> Array:
    return -np.log(open_unit(np.stack(_pairs(size, random_key), 1))).ravel()[: math.prod(size)].reshape(size)


def rand_like(input: Array, random_key: int) -> Array:
    return rand(input.shape, random_key)


def randn_like(input: Array, random_key: int) -> Array:
    return randn(input.shape, random_key)


def full_like(input: Array, fill_value: float, dtype: str | None) -> Array:
    return np.full_like(input, fill_value, host_dtype(dtype, None))


def arange(start: float, end: float | None, step: float, dtype: str | None) -> Array:
    start, end = (0, start) if end is None else (start, end)
    return np.arange(start, end, step, dtype=host_dtype(dtype, None))


def eye(n: int, m: int | None, dtype: str | None) -> Array:
    return np.eye(n, m, dtype=host_dtype(dtype))


def linspace(start: float, end: float, steps: int, dtype: str | None) -> Array:
    if dtype == "int32":  # PyTorch truncates the ends first
        start, end = int(start), int(end)
    return (start + (end - start) * np.arange(steps) / max(steps - 1, 1)).astype(host_dtype(dtype))


def one_hot(input: Array, num_classes: int) -> Array:
    return (input[..., None] == np.arange(input.max() + 1 if num_classes < 0 else num_classes)).astype(np.int64)
