"""A tensor's statistics, computed on the device."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.autograd import no_grad


@dataclass(frozen=True)
class Statistics:
    """`min`, `max` and `mean` are of the finite elements, and NaN if there are none."""

    min: float
    max: float
    mean: float
    nans: int
    infs: int

    def __str__(self) -> str:
        return f"min {self.min:.4g}  max {self.max:.4g}  mean {self.mean:.4g}  NaN {self.nans}  Inf {self.infs}"


class _Own(threading.local):
    active = False


own_work = _Own()


@contextlib.contextmanager
def aside() -> Iterator[None]:
    """The ops in the block are the debugger's own: they are neither traced nor recorded for autograd."""
    before = own_work.active
    try:
        own_work.active = True
        with no_grad():
            yield
    finally:
        own_work.active = before


def read(summaries: Sequence[Tensor]) -> list[Statistics]:
    """From the results of `ops.summary`, end to end. It waits for the device twice, however many there are."""
    if not summaries:
        return []
    with aside():
        values, counts = (ops.cat(summaries[part::2]).view(len(summaries) // 2, -1).tolist() for part in (0, 1))
    return [Statistics(*found, *tally) for found, tally in zip(values, counts, strict=True)]
