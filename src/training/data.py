"""What a trainer asks of its data."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

IGNORED = -100
Batch = tuple[NDArray[np.int32], NDArray[np.int32]]
"""Inputs and targets, each `[rows, tokens]`."""


class Data(Protocol):
    @property
    def fingerprint(self) -> str:
        """It changes if the tokens do."""

    def batch(self, size: int, seed: int, step: int) -> Batch:
        """It depends on nothing else, so a step's number is all that a checkpoint keeps of its place in the data."""

    def held_out_batches(self, size: int, most: int) -> Iterator[Batch]:
        """At most `most` batches, spread evenly over what is never trained on."""
