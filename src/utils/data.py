"""Datasets, and a loader that makes batches of them on the device."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from opwright.errors import ArgumentError, ArgumentTypeError
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.calls import check
from opwright.runtime.dynamic import Generator
from opwright.runtime.tensor import from_host
from opwright.utils.samplers import (
    BatchSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
    grouped,
)

__all__ = [
    "BatchSampler",
    "ConcatDataset",
    "DataLoader",
    "Dataset",
    "IterableDataset",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "Subset",
    "SubsetRandomSampler",
    "TensorDataset",
    "WeightedRandomSampler",
    "default_collate",
    "get_worker_info",
    "random_split",
]
T_co = TypeVar("T_co", covariant=True)


class Dataset(Generic[T_co]):
    """Subclass it with `__getitem__` and `__len__`. A list serves too."""

    def __getitem__(self, index: Any) -> T_co:
        raise NotImplementedError(f"{type(self).__name__} defines no __getitem__ method")


class IterableDataset(Dataset[T_co]):
    """Subclass it with `__iter__`."""

    def __iter__(self) -> Iterator[T_co]:
        raise NotImplementedError(f"{type(self).__name__} defines no __iter__ method")


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """An item is the same row of each tensor."""

    def __init__(self, *tensors: Tensor) -> None:
        for tensor in tensors:
            check.tensor("TensorDataset", "each argument", tensor, check.ANY)
        if len({len(tensor) for tensor in tensors}) != 1:
            lengths = [len(tensor) for tensor in tensors]
            raise check.failure("TensorDataset", "it needs tensors of one length", lengths=lengths)
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


class Subset(Dataset[T_co]):
    def __init__(self, dataset: Dataset[T_co], indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, index: Any) -> T_co:
        return self.dataset[self.indices[index]]

    def __len__(self) -> int:
        return len(self.indices)


class ConcatDataset(Dataset[T_co]):
    """The items of several datasets, one after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, index: int) -> T_co:
        index = range(len(self))[index]
        which = bisect.bisect_right(self.cumulative_sizes, index)
        item: T_co = self.datasets[which][index - (self.cumulative_sizes[which - 1] if which else 0)]
        return item

    def __len__(self) -> int:
        return self.cumulative_sizes[-1] if self.datasets else 0


def random_split(dataset: Any, lengths: Sequence[float], generator: Generator | None = None) -> list[Subset[Any]]:
    """Random parts that do not overlap. `lengths` are their sizes, or shares that add up to 1."""
    total, sizes = len(dataset), list(lengths)
    if math.isclose(sum(sizes), 1):
        sizes = [math.floor(total * share) for share in sizes]
        for index in range(total - int(sum(sizes))):
            sizes[index % len(sizes)] += 1
    if sum(sizes) != total or any(size < 0 or size % 1 for size in sizes):
        raise check.failure("random_split", f"lengths must add up to the dataset's {total}, or to 1", lengths=lengths)
    order = list(RandomSampler(dataset, generator=generator))
    ends = itertools.accumulate(map(int, sizes), initial=0)
    return [Subset(dataset, order[start:end]) for start, end in itertools.pairwise(ends)]


def default_collate(items: Sequence[Any]) -> Any:
    """A batch of like items. Tensors, arrays and numbers are stacked, inside any tuples, lists and dicts."""
    first = items[0]
    if isinstance(first, str | bytes):
        return items
    if isinstance(first, Tensor):
        return ops.stack(list(items))
    if isinstance(first, int | float) or hasattr(first, "__array__"):
        _all_equal("shape", map(np.shape, items))
        return from_host(Tensor, np.stack(items))
    if isinstance(first, Mapping):
        _all_equal("keys", (sorted(item, key=repr) for item in items))
        return {key: default_collate([item[key] for item in items]) for key in first}
    if isinstance(first, Sequence):
        _all_equal("length", map(len, items))
        parts = [default_collate(part) for part in zip(*items, strict=True)]
        return first._make(parts) if hasattr(first, "_make") else parts
    raise ArgumentTypeError(f"default_collate: cannot make a batch of {type(first).__name__}; pass a collate_fn")


def _all_equal(what: str, values: Iterable[object]) -> None:
    first, *rest = values
    for other in rest:
        if other != first:
            raise ArgumentError(f"default_collate: items differ in {what}, {first} and {other}; pass a collate_fn")


def get_worker_info() -> None:
    """None, as in PyTorch's main process, which is where every item is loaded."""


class DataLoader(Generic[T_co]):
    """Iterates over batches.

    Items are loaded in this process, while the device runs what is queued. So the options of PyTorch's that only
    arrange its worker processes and its pinned memory have nothing to change.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Sequence[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        *,
        worker_init_fn: Callable[[int], object] | None = None,
        generator: Generator | None = None,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
    ) -> None:
        if check.integer("DataLoader", "batch_size", batch_size) <= 0:
            raise check.failure("DataLoader", "batch_size must be positive", batch_size=batch_size)
        orders = {
            "an IterableDataset": isinstance(dataset, IterableDataset),
            "shuffle": bool(shuffle),
            "sampler": sampler is not None,
            "batch_sampler": batch_sampler is not None,
        }
        if len(given := [name for name, chosen in orders.items() if chosen]) > 1:
            raise ArgumentError(f"DataLoader: {given[0]} and {given[1]} each set the order, so give only one")
        if batch_sampler is not None and (batch_size != 1 or drop_last):
            raise ArgumentError("DataLoader: batch_sampler makes the batches, so give no batch_size or drop_last")
        self.dataset, self.batch_size, self.drop_last = dataset, batch_size, drop_last
        self.generator = check.generator("DataLoader", "generator", generator)
        if sampler is None and not isinstance(dataset, IterableDataset):
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
        self.sampler, self.batch_sampler = sampler, batch_sampler
        self.collate_fn = collate_fn or default_collate

    def __len__(self) -> int:
        sized: Any = next(x for x in (self.batch_sampler, self.sampler, self.dataset) if x is not None)
        whole, rest = divmod(len(sized), self.batch_size)
        return whole + bool(rest and not self.drop_last)

    def __iter__(self) -> Iterator[Any]:
        if self.batch_sampler is not None:
            return map(self._batch, self.batch_sampler)
        if self.sampler is None:
            return map(self.collate_fn, grouped(self.dataset, self.batch_size, self.drop_last))
        return map(self._batch, grouped(iter(self.sampler), self.batch_size, self.drop_last))

    def _batch(self, indices: Sequence[Any]) -> Any:
        dataset = self.dataset
        while type(dataset) is Subset:
            indices = [dataset.indices[index] for index in indices]
            dataset = dataset.dataset
        if type(dataset) is TensorDataset and self.collate_fn is default_collate:  # a launch a tensor, not an item
            return list(dataset[from_host(Tensor, [int(index) for index in indices])])
        return self.collate_fn([dataset[index] for index in indices])
