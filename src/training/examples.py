"""Rows of tokens as batches to fine-tune on, and batches that are held out."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from opwright.errors import InputFileError
from opwright.training.data import IGNORED, Batch
from opwright.training.records import Document
from opwright.training.report import Report
from opwright.training.rows import Encoding, Rows

_HELD_OUT_EVERY, _FEWEST_TO_SPLIT, _MOST_HELD_OUT = 20, 10, 256
_WIDTHS = 8  # a batch is padded to one of so many lengths, each of which takes a recording


class Examples:
    """Without documents to hold out, it holds out some of those to train on.

    An example is a row, or for a preference the two rows of its answers, which a batch has side by side.
    """

    def __init__(
        self, train: Iterable[Document], held_out: Iterable[Document] | None, encoding: Encoding, report: Report
    ) -> None:
        self.length = encoding.length
        self.rows = self.held_rows = Rows(train, encoding, report)
        if not len(self.rows):
            raise InputFileError("; ".join(["the data holds nothing to train on", *report.warnings]))
        self._group = 2 if self.rows.paired else 1
        self._training = np.arange(0, len(self.rows), self._group)
        if held_out is None:
            self._held_out = _share(self.rows)[:: self._group]
            self._training = np.setdiff1d(self._training, self._held_out)
        else:
            self.held_rows = Rows(held_out, encoding, report, self.rows.paired)
            self._held_out = np.arange(0, len(self.held_rows), self._group)
        self._order = functools.lru_cache(2)(self._shuffled)

    def __len__(self) -> int:
        return len(self._training)

    @property
    def held_out_examples(self) -> int:
        return len(self._held_out)

    @functools.cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for rows in dict.fromkeys([self.rows, self.held_rows]):
            for part in (rows.texts, rows.answers, rows.ends):
                digest.update(part)
        return digest.hexdigest()

    def _padded(self, source: Rows, numbers: Iterable[int]) -> Batch:
        rows = [source[number + side] for number in numbers for side in range(self._group)]
        unit = -(-self.length // _WIDTHS)
        tokens = np.full((len(rows), min(-(-(max(map(len, rows)) - 1) // unit) * unit, self.length) + 1), -1, np.int32)
        for place, row in zip(tokens, rows, strict=True):
            place[: len(row)] = row
        ids, targets = np.where(tokens < 0, ~tokens, tokens)[:, :-1], np.where(tokens < 0, IGNORED, tokens)[:, 1:]
        return ids.reshape(len(rows) // self._group, -1), targets.reshape(len(rows) // self._group, -1)

    def _shuffled(self, seed: int, epoch: int) -> NDArray[np.int64]:
        return np.random.default_rng([seed, epoch]).permutation(self._training)

    def batch(self, size: int, seed: int, step: int) -> Batch:
        places = (divmod(place, len(self)) for place in range((step - 1) * size, step * size))
        return self._padded(self.rows, (self._order(seed, epoch)[index] for epoch, index in places))

    def held_out_batches(self, size: int, most: int) -> Iterator[Batch]:
        rows = self._held_out[:: max(-(-len(self._held_out) // (size * most)), 1)]
        return (self._padded(self.held_rows, rows[start : start + size]) for start in range(0, len(rows), size))

    def in_order(self, size: int) -> Iterator[Batch]:
        """Each example that is not held out, once."""
        return (self._padded(self.rows, self._training[start : start + size]) for start in range(0, len(self), size))


def _share(rows: Rows) -> NDArray[np.int64]:
    """The rows to hold out, spread evenly. Those of one record stay together, since they share its text."""
    count = rows.text_rows + len(rows.record_sizes)
    held = min(max(count // _HELD_OUT_EVERY, count >= _FEWEST_TO_SPLIT), _MOST_HELD_OUT)
    chosen = np.zeros(count, bool)
    chosen[(2 * np.arange(held) + 1) * count // max(2 * held, 1)] = True
    return np.flatnonzero(np.repeat(chosen, np.concatenate([np.ones(rows.text_rows, np.int64), rows.record_sizes])))
