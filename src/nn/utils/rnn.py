"""Batches of sequences of unequal lengths."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from opwright import _missing
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.calls import check
from opwright.runtime.calls.functions import table

__all__ = ["PackedSequence", "pack_padded_sequence", "pack_sequence", "pad_packed_sequence", "pad_sequence"]


class _Fields(NamedTuple):
    data: Tensor
    batch_sizes: NDArray[np.int64]
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


class PackedSequence(_Fields):
    """Every sequence's first token, then every second token, and so on, with the longest sequences first.

    `batch_sizes` counts the sequences at each step. It decides shapes, so it is a NumPy array, on the host.
    """

    __slots__ = ()

    def __new__(
        cls,
        data: Tensor,
        batch_sizes: Any,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> Self:
        check.tensor("PackedSequence", "data", data, check.ANY, min_rank=1)
        sizes = np.array(_on_host("PackedSequence", "batch_sizes", batch_sizes))
        if sizes.sum() != len(data) or (np.diff(sizes) > 0).any():
            message = "batch_sizes must not grow, and must add up to data's length"
            raise check.failure("PackedSequence", message, data=data, total=int(sizes.sum()))
        if unsorted_indices is None and sorted_indices is not None:
            unsorted_indices = sorted_indices.argsort()
        return super().__new__(cls, data, sizes, sorted_indices, unsorted_indices)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        return self._replace(data=self.data.to(*args, **kwargs))


def _on_host(function: str, name: str, counts: Any) -> tuple[int, ...]:
    """Reading a tensor waits for the device."""
    found = check.integers(function, name, counts.tolist() if isinstance(counts, Tensor | np.ndarray) else counts)
    if min(found, default=0) <= 0:
        raise check.failure(function, f"{name} must be positive, and cannot be empty", least=min(found, default=None))
    return found


def _longer_than(counts: tuple[int, ...]) -> NDArray[np.bool_]:
    """`[n, i]` is whether `counts[i] > n`."""
    return np.arange(max(counts))[:, None] < np.array(counts)


def _order(lengths: tuple[int, ...], inverse: bool = False) -> NDArray[np.intp]:
    order = np.argsort(-np.array(lengths), kind="stable")
    return np.argsort(order) if inverse else order


def _padded_places(lengths: tuple[int, ...]) -> NDArray[np.intp]:
    """Where each packed token lies in `[tokens, batch]`."""
    order = _order(lengths)
    steps, ranks = np.nonzero(_longer_than(lengths)[:, order])
    return steps * len(lengths) + order[ranks]


def _packed_places(sizes: tuple[int, ...], tokens: int) -> NDArray[np.intp]:
    """Which packed token each of `[tokens, batch]` is. Padding has the place after the last."""
    places = np.full((tokens, sizes[0]), sum(sizes))
    places[: len(sizes)][_longer_than(sizes).T] = np.arange(sum(sizes))
    return places


def _conjugate(counts: tuple[int, ...]) -> Any:
    """The batch sizes for these lengths, and just as well the sorted lengths for these batch sizes."""
    return _longer_than(counts).sum(1)


def pack_padded_sequence(
    input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Pack `[tokens, batch, ...]`, of which each sequence has so many tokens. A list of lengths spares a wait."""
    name = "pack_padded_sequence"
    check.tensor(name, "input", input, check.ANY, min_rank=2)
    input, counts = input.transpose(0, 1) if batch_first else input, _on_host(name, "lengths", lengths)
    if len(counts) != input.shape[1] or max(counts) > len(input):
        message = "lengths must have one for each sequence, and none past the tokens"
        raise check.failure(name, message, tokens=len(input), batch=input.shape[1], lengths=counts)
    if enforce_sorted and (np.diff(counts) > 0).any():
        raise check.failure(name, "lengths must not grow; sort them, or pass enforce_sorted=False", lengths=counts)
    data = input.flatten(0, 1).index_select(0, table(Tensor, _padded_places, counts))
    orders = () if enforce_sorted else (table(Tensor, _order, counts, inverse).clone() for inverse in (False, True))
    return PackedSequence(data, _conjugate(counts), *orders)


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    """The sequences as `[longest or total_length, batch, ...]`, in their first order, and their lengths."""
    name = "pad_packed_sequence"
    if not isinstance(sequence, PackedSequence):
        raise check.failure(name, "sequence must be a PackedSequence", "type", sequence=sequence)
    data, sizes = sequence.data, tuple(sequence.batch_sizes.tolist())
    tokens = len(sizes) if total_length is None else check.integer(name, "total_length", total_length)
    if tokens < len(sizes):
        raise check.failure(name, "total_length is too short", total_length=tokens, longest=len(sizes))
    places, lengths = table(Tensor, _packed_places, sizes, tokens), table(Tensor, _conjugate, sizes).clone()
    if (order := sequence.unsorted_indices) is not None:
        places, lengths = places.index_select(1, order), lengths.index_select(0, order)
    rows = ops.pad(data, (0, 0) * (data.ndim - 1) + (0, 1), value=padding_value)
    return rows[places.mT if batch_first else places], lengths


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Pack tensors of `[length, ...]`."""
    return pack_padded_sequence(pad_sequence(sequences), [len(x) for x in sequences], enforce_sorted=enforce_sorted)


def pad_sequence(
    sequences: Iterable[Tensor], batch_first: bool = False, padding_value: float = 0.0, padding_side: str = "right"
) -> Tensor:
    """Stack tensors of `[length, ...]` as `[longest, batch, ...]`, or with `batch_first` as `[batch, longest, ...]`."""
    left = check.choice("pad_sequence", "padding_side", padding_side, ("left", "right")) == "left"
    if not (listed := check.tensors("pad_sequence", "sequences", list(sequences), check.ANY)):
        raise check.failure("pad_sequence", "sequences cannot be empty")
    longest = max(map(len, listed))

    def padded(x: Tensor) -> Tensor:
        lacking = longest - len(x)
        return ops.pad(x, (0, 0) * (x.ndim - 1) + ((lacking, 0) if left else (0, lacking)), value=padding_value)

    return ops.stack([padded(x) for x in listed], int(not batch_first))


_missing.explain(globals())
