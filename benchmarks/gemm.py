"""Matrix products against cuBLAS."""

from __future__ import annotations

import random
import statistics
from collections.abc import Iterator

from opwright import ops

from .harness import Bench, Result
from .peers import agree, pair, replayed

ODD_SIZES = [
    (515, 509, 521),
    (777, 650, 1111),
    (4001, 503, 555),
    (501, 703, 999),
    (1001, 1001, 1001),
    (1537, 2050, 771),
    (2501, 513, 3001),
    (3333, 3333, 3333),
    (4999, 4097, 1023),
]
"""These were in view when the tile shapes were chosen. The sizes that `run` draws at random were not."""
TOKENS = 4096
LAYERS = [(576, 960), (576, 576), (576, 3072), (1536, 576), (576, 49152)]
"""The 135M model's linear layers, as (inputs, outputs)."""


def _product(bench: Bench, sizes: tuple[int, ...], layout: str, floor: float | None) -> Result:
    m, n, k = map(bench.size, sizes)
    transpose_a, transpose_b = (letter == "T" for letter in layout)
    a, peer_a = pair(*((k, m) if transpose_a else (m, k)))
    b, peer_b = pair(*((n, k) if transpose_b else (k, n)))
    peer_a, peer_b = peer_a.T if transpose_a else peer_a, peer_b.T if transpose_b else peer_b

    def ours() -> object:
        return ops.matmul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)

    work = f"GEMM {m} x {n} x {k}, {layout}"
    agree(work, ours(), peer_a @ peer_b)
    rates = [2e-12 * m * n * k / seconds for seconds in replayed(bench, ours, lambda: peer_a @ peer_b)]
    return Result(work, *rates, "TFLOP/s", rates[0] / rates[1], floor)


def _with_mean(work: str, results: Iterator[Result], floor: float) -> Iterator[Result]:
    seen = []
    for result in results:
        seen.append(result)
        yield result
    ours, peer = (statistics.geometric_mean(getattr(result, side) for result in seen) for side in ("ours", "peer"))
    yield Result(f"{work}, geometric mean", ours, peer, "TFLOP/s", ours / peer, floor)


def _results(bench: Bench) -> Iterator[Result]:
    for layout in ("NN", "NT", "TN", "TT"):
        yield _product(bench, (4096, 4096, 4096), layout, 0.80)
    for layout in ("NN", "NT"):
        yield _product(bench, (1, 8192, 8192), layout, None)
    step = (
        _product(bench, sizes, layout, None)
        for i, o in LAYERS
        for sizes, layout in (((TOKENS, o, i), "NT"), ((TOKENS, i, o), "NN"), ((o, i, TOKENS), "TN"))
    )
    yield from _with_mean("GEMM, the 135M step's shapes", step, 0.80)
    odd = (
        _product(bench, sizes, layout, 0.65) for sizes, layout in zip(ODD_SIZES, ["NN", "NT", "TN"] * 3, strict=True)
    )
    yield from _with_mean("GEMM, odd sizes", odd, 0.65)
    rng = random.Random(0)
    drawn = [tuple(round(500 * 10 ** rng.random()) | 1 for _ in "mnk") for _ in range(12)]
    fresh = (_product(bench, sizes, layout, 0.65) for sizes, layout in zip(drawn, ["NN", "NT", "TN"] * 4, strict=True))
    yield from _with_mean("GEMM, random odd sizes", fresh, 0.65)


def run(bench: Bench) -> None:
    for result in _results(bench):
        bench.report(result)
