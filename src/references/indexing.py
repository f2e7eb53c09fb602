"""Lookups, scatters and the sort behind them."""

from __future__ import annotations

import numpy as np

from opwright.references import Array


def embedding(input: Array, weight: Array, padding_idx: int | None, unperturbed: dict[str, Array]) -> Array:
    table = weight.copy()
    if padding_idx is not None:  # this row is a constant
        table[padding_idx] = unperturbed["weight"][padding_idx]
    return table[input]


def index_select(input: Array, dim: int, index: Array) -> Array:
    return np.take(input, index.reshape(-1), dim) if input.ndim else input


def _places(dim: int, index: Array) -> tuple[Array, ...]:
    places = list(np.indices(index.shape))
    if places:
        places[dim] = index
    return tuple(places)


def gather(input: Array, dim: int, index: Array) -> Array:
    return input[_places(dim, index)]


def scatter_add(input: Array, dim: int, index: Array, src: Array) -> Array:
    result = np.array(input)
    np.add.at(result, _places(dim, index), src[tuple(np.indices(index.shape))])
    return result


def flat_index(before: Array, index: Array, extent: int) -> Array:
    return before * extent + np.arange(extent)[index]


def _order(keys: Array, descending: bool) -> Array:
    """A stable order along the last axis, with NaN above everything."""
    way = -1 if descending else 1
    return np.lexsort((way * np.where(np.isnan(keys), 0, keys), way * np.isnan(keys)))


def topk(input: Array, k: int, dim: int, largest: bool) -> Array:
    if not input.ndim:
        return input, np.array(0)
    places = np.swapaxes(_order(np.swapaxes(input, dim, -1), largest)[..., :k], dim, -1)
    return np.take_along_axis(input, places, dim), places


def sort(input: Array, dim: int, descending: bool) -> Array:
    return topk(input, input.size, dim, descending)


def argsort(input: Array, dim: int, descending: bool) -> Array:
    return sort(input, dim, descending)[1]


def best_of_blocks(keys: Array, span: int, keep: int, descending: bool) -> Array:
    starts = range(0, keys.shape[1], span)
    order = np.hstack([at + _order(keys[:, at : at + span], descending)[:, :keep] for at in starts])
    return np.take_along_axis(keys, order, 1), order


def merge_runs(keys: Array, span: int, keep: int, descending: bool, places: Array) -> Array:
    keys, order = best_of_blocks(keys, 16 * span, keep, descending)
    return keys, order if places is None else np.take_along_axis(places, order, 1)


def sum_by_key(values: Array, keys: Array, places: Array, rows: int, skip: int, addend: Array) -> Array:
    if np.any(np.diff(keys) < 0):
        raise ValueError("the keys must be sorted")
    chosen = (keys[:, None] == np.arange(rows)[:, None]) & (keys[:, None] != skip)
    return chosen @ np.take_along_axis(values, places[..., None], 1) + (0 if addend is None else addend)


def scatter_rows(values: Array, keys: Array, rows: int, addend: Array) -> Array:
    return scatter_add(np.zeros((len(keys), rows), values.dtype) if addend is None else addend, 1, keys, values)


def take_along_dim(input: Array, indices: Array, dim: int | None) -> Array:
    return np.take_along_axis(input, indices.ravel() if dim is None else indices, dim)
