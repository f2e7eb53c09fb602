"""Lays a batch's examples end to end in one row, so that a step spends little on padding."""

from __future__ import annotations

import bisect
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from opwright.training.data import IGNORED, Data

_TILE = 32  # tokens; the kernels take no less time for a part of one
_QUANTILES = 7  # with three more shapes, and three kinds of turn, a step stays within capture's 32 recordings
_SAMPLED_TOKENS, _FEWEST_SAMPLED, _MOST_SAMPLED = 1 << 22, 8, 128

Tokens = NDArray[np.int32]


def lengths_of(targets: Tokens) -> NDArray[np.intp]:
    """Each row's tokens up to its last target. Nothing after that bears on the loss."""
    lengths: NDArray[np.intp] = ((targets != IGNORED) * np.arange(1, targets.shape[1] + 1)).max(1)
    return lengths


@dataclass(frozen=True)
class Packer:
    """Each size of a row takes a recording, so there are few, placed where the data's batches fall."""

    sizes: tuple[int, ...]

    @classmethod
    def fitted(cls, data: Data, batch_size: int, seq_len: int, seed: int) -> Packer:
        """From the first batches, so that a resumed run finds the same sizes."""
        full = batch_size * seq_len
        count = min(max(_SAMPLED_TOKENS // full, _FEWEST_SAMPLED), _MOST_SAMPLED)
        totals = [lengths_of(data.batch(batch_size, seed, step)[1]).sum() for step in range(1, count + 1)]
        usual = np.quantile(totals, np.arange(1, _QUANTILES + 1) / _QUANTILES)
        sizes = (*usual, min(1.5 * usual[-1], (usual[-1] + full) / 2), full)
        return cls(tuple(sorted({min(math.ceil(size / _TILE) * _TILE, full) for size in sizes})))

    def pack(self, ids: Tokens, targets: Tokens) -> tuple[Tokens, Tokens, Tokens | None]:
        """The ids, the targets and each token's example. Full rows stay as they are, and need no examples."""
        lengths = lengths_of(targets)
        total = int(lengths.sum())
        if total == self.sizes[-1]:
            return ids, targets, None
        size = self.sizes[bisect.bisect_left(self.sizes, total)]
        kept = np.arange(ids.shape[1]) < lengths[:, None]
        row = np.zeros((3, 1, size), np.int32)
        row[:, 0, :total] = ids[kept], targets[kept], np.nonzero(kept)[0]
        # Each token of padding is an example of its own, so it costs attention nothing and stays at position 0.
        row[1, 0, total:], row[2, 0, total:] = IGNORED, len(ids) + np.arange(size - total)
        return row[0], row[1], row[2]
