"""Writes by index, one at a time, so that the last one wins."""

from __future__ import annotations

import numpy as np

from opwright.references import Array


def _write(input: Array, key: Array, values: Array, accumulate: bool = False) -> Array:
    places = np.arange(input.size).reshape(input.shape)[key]
    result, places, values = input.flatten(), np.ravel(places), np.broadcast_to(values, np.shape(places)).ravel()
    if accumulate:
        np.add.at(result, places, values)
    else:
        written, from_end = np.unique(places[::-1], return_index=True)
        result[written] = values[::-1][from_end]
    return result.reshape(input.shape)


def _along(input: Array, dim: int, index: Array) -> tuple[Array, ...]:
    return (*[slice(None)] * (dim % input.ndim), index.reshape(-1))


def scatter(input: Array, dim: int, index: Array, src: Array, value: Array) -> Array:
    places = list(np.indices(index.shape))
    values = src[tuple(places)] if np.ndim(src) else value if src is None else src
    places[dim] = index
    return _write(input, tuple(places), values)


def index_copy(input: Array, dim: int, index: Array, source: Array) -> Array:
    return _write(input, _along(input, dim, index), source)


def index_fill(input: Array, dim: int, index: Array, value: Array) -> Array:
    return _write(input, _along(input, dim, index), value)


def index_add(input: Array, dim: int, index: Array, source: Array, alpha: float) -> Array:
    return _write(input, _along(input, dim, index), alpha * source, accumulate=True)


def index_put(input: Array, indices: list[Array], values: Array, accumulate: bool) -> Array:
    return _write(input, tuple(indices), values, accumulate)


def put(input: Array, keys: Array, values: Array, order: list[int], box: list[int], rows: int) -> Array:
    lines, _, width = values.shape
    places = np.arange(input.size).reshape(input.shape).transpose(order)[tuple(map(slice, box))]
    chosen = np.take_along_axis(places.reshape(lines, rows, width), keys[..., None], 1)
    return _write(input.ravel(), chosen, values).reshape(input.shape)
