"""Sorting, and the scatters and lookups that are built on it."""

from __future__ import annotations

from collections.abc import Sequence

from opwright.composites.views import around
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.plans import sorting as plans
from opwright.runtime.device import facts
from opwright.runtime.v1 import bool_, functions, int32


def _as_rows(tensor: Tensor, dim: int) -> Tensor:
    """[lines, length], with `dim` and the last dimension exchanged."""
    outer, length, inner = around(tensor.shape, dim)
    return ops.reshape(ops.transpose(tensor, dim, -1), (outer * inner, length))


def _from_rows(rows: Tensor, shape: Sequence[int], dim: int) -> Tensor:
    swapped = functions.swap(tuple(shape), dim, max(len(shape) - 1, 0))
    return ops.contiguous(ops.transpose(ops.view(rows, swapped), dim, -1))


def _sort(keys: Tensor, keep: int, descending: bool = False) -> tuple[Tensor, Tensor]:
    """The first `keep` keys of each row in order, and where they were."""
    span, runs, places = 1, keys.shape[1], None
    if block := plans.block_of(runs, keep, facts()):
        keys, places = ops.best_of_blocks(keys, block, keep, descending)
        span, runs = keep, -(-runs // block)
    while places is None or runs > 1:
        keys, places = ops.merge_runs(keys, span, keep, descending, places)
        span, runs = min(16 * span, max(keep, 1)), -(-runs // 16)
    return keys, places


def top(input: Tensor, k: int, dim: int, largest: bool) -> tuple[Tensor, Tensor]:
    shape = [k if d == dim else n for d, n in enumerate(input.shape)]
    values, places = _sort(_as_rows(input, dim), k, largest)
    return _from_rows(values, shape, dim), _from_rows(places, shape, dim)


def sort(input: Tensor, dim: int, descending: bool) -> tuple[Tensor, Tensor]:
    keys = ops.to(input, int32) if input.dtype is bool_ else input
    values, places = top(keys, around(input.shape, dim)[1], dim, descending)
    return ops.to(values, input.dtype), places


def _scatter(values: Tensor, keys: Tensor, rows: int, skip: int, addend: Tensor | None, checked: bool) -> Tensor:
    """`ops.sum_by_key` for keys in any order."""
    step = plans.keys_at_once(rows, facts())
    for start in range(0, max(keys.shape[1], 1), step):
        part = (slice(None), slice(start, start + step))
        own_values, own_keys = (values, keys) if keys.shape[1] <= step else (values[part], keys[part])
        addend = ops.sum_by_key(own_values, *_sort(own_keys, own_keys.shape[1]), rows, skip, checked, addend)
    assert addend is not None
    return addend


def add_slices(
    values: Tensor,
    index: Tensor,
    shape: Sequence[int],
    dim: int,
    skip: int = -1,
    addend: Tensor | None = None,
    checked: bool = False,
) -> Tensor:
    """Add each slice of `values` along `dim` to the slice of `addend`, or of zeros, that its index names."""
    outer, rows, width = around(shape, dim)
    values, keys = ops.reshape(values, (outer, index.numel(), width)), ops.reshape(index, (1, index.numel()))
    addend = None if addend is None else ops.reshape(addend, (outer, rows, width))
    return ops.view(_scatter(values, keys, rows, skip, addend, checked), shape)


def corner(tensor: Tensor, sizes: Sequence[int]) -> Tensor:
    """The box of these sizes that starts at the first element."""
    return tensor if tensor.shape == tuple(sizes) else ops.region(tensor, [0] * len(sizes), sizes, [1] * len(sizes))


def _add_in_box(
    values: Tensor, index: Tensor, shape: Sequence[int], dim: int, addend: Tensor | None, checked: bool
) -> Tensor:
    line = [n if d == dim else 1 for d, n in enumerate(index.shape)]
    across = {step for n, kept, step in zip(index.shape, line, index.strides, strict=True) if n != kept}
    if across == {0}:  # one line of indices, expanded
        return add_slices(values, corner(index, line), shape, dim, -1, addend, checked)
    terms, keys, rows = _as_rows(values, dim), _as_rows(index, dim), around(shape, dim)[1]
    start = None if addend is None else _as_rows(addend, dim)
    if plans.scatters_unsorted(keys.shape[1], rows):
        return _from_rows(ops.scatter_rows(terms, keys, rows, checked, start), shape, dim)
    sums = _scatter(terms[..., None], keys, rows, -1, None if start is None else start[..., None], checked)
    return _from_rows(sums, shape, dim)


def add_elements(
    values: Tensor, index: Tensor, shape: Sequence[int], dim: int, addend: Tensor | None = None, checked: bool = False
) -> Tensor:
    """Add each element of `values` to the element of `addend`, or of zeros, that `gather` would read for it."""

    def untouched() -> Tensor:
        return ops.zeros(shape, dtype=values.dtype) if addend is None else ops.clone(addend)

    if not index.numel():
        return untouched()
    box = [n if d == dim else index.shape[d] for d, n in enumerate(shape)]
    start = None if addend is None else corner(addend, box)
    part = ops.to(_add_in_box(corner(values, index.shape), index, box, dim, start, checked), values.dtype)
    if box == list(shape):
        return part
    whole = untouched()
    ops.copy_(corner(whole, box), part)
    return whole
