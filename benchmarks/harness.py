"""Timing and reporting, shared by the benchmarks."""

from __future__ import annotations

import contextlib
import gc
import math
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import opwright as ow

T = TypeVar("T")
_ROUND = 0.03  # seconds
_WARMING = 0.5  # an idle GPU takes 0.3 s of work to raise its clock


@dataclass(frozen=True)
class Result:
    """One comparison. `ratio` is our speed over the peer's unless `work` says otherwise; floors apply to it."""

    work: str
    ours: float
    peer: float | None
    unit: str
    ratio: float | None
    floor: float | None = None
    at_most: bool = False
    """The floor is a ceiling: lower ratios are better."""
    checks: bool = False
    """It compares results rather than speed, so it must hold in a quick run too."""

    @property
    def missed(self) -> bool:
        if self.floor is None or self.ratio is None:
            return False
        return not (self.ratio <= self.floor if self.at_most else self.ratio >= self.floor)

    def __str__(self) -> str:
        ours = f"{self.work:<72}{self.ours:>10.5g}"
        if self.peer is None:
            return f"{ours}{'':>10} {self.unit}"
        row = f"{ours}{self.peer:>10.5g} {self.unit:<8}{self.ratio:>9.3g}"
        if self.floor is None:
            return row
        return f"{row}  {'<=' if self.at_most else '>='} {self.floor:g}: {'MISSED' if self.missed else 'met'}"


HEADER = f"{'work':<72}{'opwright':>10}{'peer':>10} {'':<8}{'ratio':>9}  floor"


@dataclass(frozen=True)
class Failure:
    work: str
    error: str


def by_kernel(title: str, work: Callable[[], object]) -> None:
    with ow.profile() as profile:
        work()
    print(f"\n{title}\n{profile.table('kernel')}\n", file=sys.stderr, flush=True)


@dataclass
class Bench:
    quick: bool
    """Shrinks every size and time, to check that the benchmarks run. Its figures mean nothing."""
    peers: bool
    report: Callable[[Result | Failure], None]
    failed: bool = False

    def size(self, full: int, least: int = 8) -> int:
        return min(full, max(full // 64, least)) if self.quick else full

    @contextlib.contextmanager
    def trying(self, work: str) -> Iterator[None]:
        """Report an error in the block, and go on."""
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            self.failed = True
            self.report(Failure(work, f"{type(error).__name__}: {error}"))

    def peer(self, work: str, measure: Callable[[], T]) -> T | None:
        """None if the peers are off or this one fails, which leaves our own figures standing."""
        found = None
        if self.peers:
            with self.trying(work):
                found = measure()
            self.free_memory()
        return found

    def free_memory(self) -> None:
        gc.collect()
        ow.empty_cache()
        ow.reset_peak_memory()  # the pool keeps more spare after a high peak
        ow.synchronize()
        if self.peers:
            import torch

            torch.cuda.empty_cache()

    def times(self, work: str, ours: float, peer: float | None, floor: float | None = None) -> None:
        """Report two times in seconds."""
        self.report(Result(work, 1e3 * ours, peer and 1e3 * peer, "ms", peer and peer / ours, floor))

    def amounts(self, work: str, ours: float, peer: float | None, unit: str, at_most: float | None = None) -> None:
        self.report(Result(work, ours, peer or None, unit, ours / peer if peer else None, at_most, at_most=True))

    def losses(self, work: str, ours: list[float], peer: list[float] | None, tolerance: float) -> None:
        if peer is None:
            return self.report(Result(f"{work}: loss", ours[-1], None, "nats", None))
        worst = max((abs(a - b) for a, b in zip(ours, peer, strict=True)), key=lambda gap: (gap != gap, gap))
        self.report(Result(f"{work}: gap in loss", ours[-1], peer[-1], "nats", worst, tolerance, True, True))

    def seconds(self, work: Callable[[], object], wait: Callable[[], None] = ow.synchronize) -> float:
        """Wall time of a call: the median of five rounds, after the clock has risen, or of three long calls."""

        def each(calls: int) -> float:
            wait()
            start = time.perf_counter()
            for _ in range(calls):
                work()
            wait()
            return (time.perf_counter() - start) / calls

        first = each(1)
        if self.quick:
            return first
        second = each(1)
        if second > _WARMING:
            return statistics.median([second, each(1), each(1)])
        calls = math.ceil(_ROUND / second)
        calls = math.ceil(_ROUND / each(calls))
        times = [each(calls) for _ in range(2)]
        start = time.perf_counter()
        while (spent := time.perf_counter() - start) < _WARMING or (times[-1] < 0.98 * times[-2] and spent < 2):
            times.append(each(calls))
        return statistics.median(each(calls) for _ in range(5))
