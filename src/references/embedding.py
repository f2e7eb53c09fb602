"""Table lookups, and the sort behind their gradient."""

from __future__ import annotations

import numpy as np

from opwright.references import Array


def embedding(input: Array, weight: Array, padding_idx: int | None, unperturbed: dict[str, Array]) -> Array:
    table = weight.copy()
    if padding_idx is not None:  # this row is a constant
        table[padding_idx] = unperturbed["weight"][padding_idx]
    return table[input]


def merge_runs(keys: Array, span: int, places: Array) -> Array:
    order = np.lexsort((keys, np.arange(len(keys)) // (16 * span)))
    return keys[order], order if places is None else places[order]


def sum_by_key(values: Array, keys: Array, places: Array, rows: int, skip: int, addend: Array) -> Array:
    chosen = (keys == np.arange(rows)[:, None]) & (keys != skip)
    return chosen @ values[places] + (0 if addend is None else addend)
