"""Plans for `batches` products of an m x k matrix with a k x n one. The kernels are in kernels/matrix."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from opwright.plans.arithmetic import ceil_div, clip, next_power_of_two
from opwright.plans.core import Candidate, DeviceFacts, planner, ranked


@dataclass(frozen=True)
class SplitK(Candidate):
    """Each `chunk` of k gives a partial product. If there are several, a second launch adds them up."""

    k: int
    chunk: int

    @cached_property
    def splits(self) -> int:
        return ceil_div(self.k, self.chunk) or 1


@dataclass(frozen=True)
class Plain(SplitK):
    """An invocation for each element. It compiles quickly, which is what counts for tiny products on the CPU."""

    threads = 64


@dataclass(frozen=True)
class VectorAlongK(SplitK):
    """A few rows times a matrix that is contiguous along k."""

    lanes: int  # invocations that share a column
    threads = 128
    subgroups = False
    items = 0
    unroll = 2

    @property
    def shared_bytes(self) -> int:
        return 4 * self.threads * (self.lanes > 1)


@dataclass(frozen=True)
class VectorAlongN(SplitK):
    """A few rows times a matrix that is contiguous along n."""

    parts: int  # invocations that take turns down a column
    threads = 256

    @property
    def shared_bytes(self) -> int:
        return 16 * self.threads * (self.parts > 1)


@dataclass(frozen=True)
class Serial(SplitK):
    """An invocation for each 8 x 8 tile, with no barriers."""

    tiles: int  # of one split
    threads = 32


@dataclass(frozen=True)
class Tiled(SplitK):
    """A workgroup for each bm x bn tile, and an invocation for each tm x tn of that."""

    bm: int
    bn: int
    tm: int
    teams: int  # sets of invocations in a workgroup, which share out its chunk
    threads: int
    tiles: int  # of one split
    tn = 8

    @property
    def whole_slabs(self) -> bool:
        """Whether the loads need no test against k."""
        return self.k > 0 and self.k % (16 * self.teams) == 0

    @property
    def shared_bytes(self) -> int:
        return self.teams * 2 * 8 * 4 * (self.bm + 4 + self.bn + 4)  # two padded slabs of each operand


class Tile(NamedTuple):
    bm: int
    bn: int
    tm: int
    teams: int
    rate: float  # relative to the largest's

    @property
    def threads(self) -> int:
        return self.teams * self.bm * self.bn // (self.tm * Tiled.tn)


TILES = (
    Tile(128, 128, 8, 1, 1.0),
    Tile(128, 64, 8, 1, 0.95),
    Tile(64, 128, 8, 1, 0.95),
    Tile(64, 64, 4, 1, 0.85),
    Tile(64, 64, 4, 2, 0.83),
    Tile(48, 64, 4, 4, 0.76),
    Tile(32, 64, 4, 2, 0.73),
    Tile(32, 64, 4, 4, 0.71),
)
_SPLITS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 32, 44, 64, 128)

Plan = Plain | VectorAlongK | VectorAlongN | Serial | Tiled


@planner
def plan(m: int, n: int, k: int, batches: int, b_along_k: bool, device: DeviceFacts) -> list[Plan]:
    software = device.software
    options: dict[Plan, bool] = {}
    if k <= 1024:
        options[Plain(k, 1024)] = software and batches * m * n * k <= 65536
    if 0 < m <= 8:
        thin = m <= 4 or not software
        if software:
            along_k, along_n = VectorAlongK(k, 8192, lanes=1), VectorAlongN(k, 8192, parts=1)
        else:
            chunk = clip(next_power_of_two(k * n * batches // 16384), max(128, math.isqrt(k)), 65536)
            along_k = VectorAlongK(k, 8192, lanes=32 if n * batches >= 2048 else 128)
            along_n = VectorAlongN(k, chunk, parts=16)
        options |= {along_k: thin and b_along_k, along_n: thin}
    options[Serial(k, 32768, tiles=batches * ceil_div(m, 8) * ceil_div(n, 8))] = software
    options |= dict.fromkeys(tilings(m, n, k, batches, device), True)
    return ranked(options)


def computes_operand_first(uses: int, device: DeviceFacts) -> bool:
    """Whether a pack's function of an operand gets a pass of its own, when each element is in `uses` products.

    In the tiles it would run again for each tile, in a loop with no registers to spare. A pass moves about 12 bytes an
    element, which is a twentieth of the time of 2,048 multiply-adds.
    """
    return uses >= 2048 and not device.software


def tilings(m: int, n: int, k: int, batches: int, device: DeviceFacts) -> list[Tiled]:
    """The shapes of tile that the cost model finds best or nearly so, each with its best split of k."""

    def count(tile: Tile) -> int:
        return batches * ceil_div(m, tile.bm) * ceil_div(n, tile.bn)

    def chunks(tile: Tile) -> set[int]:
        """Whole pairs of slabs for each team, and few enough for Mesa's cap on loops."""
        step = 16 * tile.teams
        return {step * clip(ceil_div(k, step * splits), 4, 16384) for splits in _SPLITS}

    def cost(tile: Tile, chunk: int) -> float:
        """In multiply-adds of one core: the busiest core's tiles, a partly idle start and end, and the pass that joins
        the splits. The constants were fitted to 54 shapes on an H200."""
        splits = ceil_div(k, chunk) or 1
        busiest = ceil_div(splits * count(tile), device.cores)
        area = busiest * tile.bm * tile.bn + 414 * tile.tm / tile.teams
        product = area * (min(chunk, k) + 39 * tile.teams) / tile.rate
        joining = 1_900_000 + 31 * (splits + 1) * batches * m * n / device.cores
        return product + joining if splits > 1 else product

    def tiled(tile: Tile, chunk: int) -> Tiled:
        return Tiled(k, chunk, tile.bm, tile.bn, tile.tm, tile.teams, tile.threads, count(tile))

    costs = sorted(min((cost(tile, chunk), chunk, tile) for chunk in chunks(tile)) for tile in TILES)
    found = [(time, tiled(tile, chunk)) for time, chunk, tile in costs if tile.threads <= device.max_threads]
    found = [(time, one) for time, one in found if one.shared_bytes <= device.shared_bytes]
    return [one for time, one in found if time <= device.slack * found[0][0]]
