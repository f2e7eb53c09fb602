"""The orders in which a loader can take a dataset's items."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

import numpy as np

from opwright.runtime.calls import check
from opwright.runtime.dynamic import Generator, drawing_from, random_key
from opwright.runtime.state import refuse_in_capture

T_co = TypeVar("T_co", covariant=True)


def _host_generator(generator: Generator | None) -> np.random.Generator:
    """It follows `manual_seed` or the generator, from which it takes one draw."""
    refuse_in_capture("shuffling a dataset", "load batches outside and pass them as arguments")
    with drawing_from(check.generator("a sampler", "generator", generator)):
        return np.random.default_rng(int(random_key()))


def _positive(owner: object, name: str, count: int) -> int:
    if check.integer(type(owner).__name__, name, count) <= 0:
        raise check.failure(type(owner).__name__, f"{name} must be positive", **{name: count})
    return int(count)


def grouped(items: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    remaining = iter(items)
    while len(group := list(itertools.islice(remaining, size))) >= (size if drop_last else 1):
        yield group


class Sampler(Generic[T_co]):
    """Subclass it with `__iter__`, and with `__len__` if the loader is to have one."""

    def __iter__(self) -> Iterator[T_co]:
        raise NotImplementedError(f"{type(self).__name__} defines no __iter__ method")


class SequentialSampler(Sampler[int]):
    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """Without replacement, every item comes once before any comes again. `num_samples` may be as good as endless."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source, self.generator = data_source, generator
        self.replacement = check.boolean("RandomSampler", "replacement", replacement)
        self._num_samples = None if num_samples is None else _positive(self, "num_samples", num_samples)

    def __iter__(self) -> Iterator[int]:
        draws, count = _host_generator(self.generator), len(self.data_source)
        if len(self) and not count:
            raise check.failure("RandomSampler", "the dataset is empty")
        rounds = (
            draws.integers(count, size=count) if self.replacement else draws.permutation(count)
            for _ in itertools.count()
        )
        return itertools.islice((index for order in rounds for index in order.tolist()), len(self))

    def __len__(self) -> int:
        return self._num_samples or len(self.data_source)


class SubsetRandomSampler(Sampler[int]):
    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        return map(int, _host_generator(self.generator).permutation(np.asarray(self.indices)))

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """Draws each item with a chance in proportion to its weight."""

    def __init__(
        self, weights: Sequence[float], num_samples: int, replacement: bool = True, generator: Generator | None = None
    ) -> None:
        self.weights, self.generator = np.asarray(weights, np.float64), generator
        self.num_samples = _positive(self, "num_samples", num_samples)
        self.replacement = check.boolean("WeightedRandomSampler", "replacement", replacement)
        needed = 1 if replacement else self.num_samples
        valid = self.weights.ndim == 1 and np.isfinite(self.weights).all() and (self.weights >= 0).all()
        if not valid or np.count_nonzero(self.weights) < needed:
            message = f"weights must be a list of finite numbers, none negative and at least {needed} positive"
            raise check.failure("WeightedRandomSampler", message)

    def __iter__(self) -> Iterator[int]:
        draws, chances = _host_generator(self.generator), self.weights / self.weights.sum()
        return map(int, draws.choice(len(chances), self.num_samples, self.replacement, chances))

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    def __init__(self, sampler: Any, batch_size: int, drop_last: bool) -> None:
        self.sampler, self.batch_size, self.drop_last = sampler, _positive(self, "batch_size", batch_size), drop_last

    def __iter__(self) -> Iterator[list[int]]:
        return grouped(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        whole, rest = divmod(len(self.sampler), self.batch_size)
        return whole + bool(rest and not self.drop_last)
