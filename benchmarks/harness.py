"""Timing, checking and reporting, shared by the benchmarks."""

from __future__ import annotations

import gc
import statistics
import time
import timeit
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

import opwright as ow

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_ROUNDS = 5
_REPEATS = 8


@dataclass(frozen=True)
class Result:
    """One comparison. `ratio` is our speed over the peer's unless `work` says otherwise; floors apply to it."""

    work: str
    ours: float
    peer: float
    unit: str
    ratio: float
    floor: float | None = None
    at_most: bool = False
    """The floor is a ceiling: lower ratios are better."""
    beside: float | None = None
    """Our speed over that of PyTorch's own op, where the peer is something else."""

    @property
    def verdict(self) -> str:
        if self.floor is None:
            return ""
        met = self.ratio <= self.floor if self.at_most else self.ratio >= self.floor
        return f"{'<=' if self.at_most else '>='} {self.floor:g}: {'met' if met else 'MISSED'}"

    def __str__(self) -> str:
        figures = f"{self.ours:>10.4g}{self.peer:>10.4g} {self.unit:<8}{self.ratio:>6.2f}"
        beside = "" if self.beside is None else f"({self.beside:.2f} of PyTorch's speed)"
        return f"{self.work:<62}{figures}  {self.verdict:<16}{beside}".rstrip()


HEADER = f"{'work':<62}{'opwright':>10}{'peer':>10} {'':<8}{'ratio':>6}  floor"


@dataclass(frozen=True)
class Scale:
    """`quick` shrinks every size and time, to check that the benchmarks run. Its figures mean nothing."""

    quick: bool = False

    def size(self, full: int, least: int = 8) -> int:
        return min(full, max(full // 64, least)) if self.quick else full

    def ours(self, work: Callable[[], object]) -> float:
        return self._seconds(work, ow.synchronize)

    def peer(self, work: Callable[[], object]) -> float:
        return self._seconds(work, torch.cuda.synchronize if DEVICE == "cuda" else lambda: None)

    def replayed(self, ours: Callable[[], object], peer: Callable[[], object]) -> tuple[float, float]:
        """Seconds a call on each side without its Python: as a replay, and as a CUDA graph, of several calls."""
        return self.captured(ours), self.peer(graphed(lambda: _repeat(peer))) / _REPEATS

    def captured(self, work: Callable[[], object]) -> float:
        return self.ours(ow.capture(lambda: _repeat(work))) / _REPEATS

    def long(self, work: Callable[[], object]) -> float:
        """Seconds for work that takes long and waits for its own result: the median of three calls."""
        return statistics.median(timeit.repeat(work, gc.enable, number=1, repeat=1 if self.quick else 3))

    def _seconds(self, work: Callable[[], object], wait: Callable[[], None]) -> float:
        """Wall time of a call: the median of five rounds of about 50 ms, after the device's clock has risen."""

        def each(calls: int) -> float:
            wait()
            start = time.perf_counter()
            for _ in range(calls):
                work()
            wait()
            return (time.perf_counter() - start) / calls

        if self.quick:
            return each(1)
        each(1)
        calls = max(2, round(0.05 / each(3)))
        calls = max(2, round(0.05 / each(calls)))
        times = [each(calls) for _ in range(2)]
        deadline = time.perf_counter() + 3
        while times[-1] < 0.98 * times[-2] and time.perf_counter() < deadline:
            times.append(each(calls))
        return statistics.median(each(calls) for _ in range(_ROUNDS))


def _repeat(work: Callable[[], object]) -> None:
    for _ in range(_REPEATS):
        work()


def passes(
    what: str, ours: Callable[..., ow.Tensor], peer: Callable[..., torch.Tensor], values: Sequence[torch.Tensor]
) -> tuple[Callable[[], object], Callable[[], object]]:
    """Forward plus backward on each side, once their results and gradients have agreed."""
    leaves = [ow.tensor(x.cpu().numpy(), requires_grad=True) for x in values]
    peer_leaves = [x.detach().requires_grad_() for x in values]
    upstream, peer_upstream = pair(*ours(*leaves).shape)

    def our_pass() -> tuple[ow.Tensor, ...]:
        for leaf in leaves:
            leaf.grad = None
        result = ours(*leaves)
        result.backward(upstream)
        return result, *(leaf.grad for leaf in leaves)

    def peer_pass() -> tuple[torch.Tensor, ...]:
        result = peer(*peer_leaves)
        return result.detach(), *torch.autograd.grad(result, peer_leaves, peer_upstream)

    for found, expected in zip(our_pass(), peer_pass(), strict=True):
        agree(what, found, expected)
    return our_pass, peer_pass


def graphed(work: Callable[[], object]) -> Callable[[], object]:
    """The work as a CUDA graph. It runs once first, off the main stream, as PyTorch asks."""
    if DEVICE != "cuda":
        return work
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph.replay


def pair(*shape: int, requires_grad: bool = False) -> tuple[ow.Tensor, torch.Tensor]:
    """The same random values on both sides."""
    theirs = torch.randn(shape, device=DEVICE)
    return ow.tensor(theirs.cpu().numpy(), requires_grad=requires_grad), theirs.requires_grad_(requires_grad)


def agree(what: str, ours: ow.Tensor, theirs: Any, tolerance: float = 1e-4) -> None:
    """Stop unless the results are the same, relative to the norm of the peer's."""
    expected = theirs.detach().float()
    error = float((torch.from_numpy(ours.numpy()).to(DEVICE) - expected).norm() / expected.norm())
    if not (np.isfinite(error) and error <= tolerance):
        raise SystemExit(f"{what}: opwright and PyTorch differ by {error:.2e}, so nothing was timed")
