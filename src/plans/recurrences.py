"""Plans for a step of an RNN, a GRU or an LSTM. The kernel is sequence/step_product.wgsl."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from opwright.plans.arithmetic import ceil_div
from opwright.plans.core import Candidate, DeviceFacts, planner


@dataclass(frozen=True)
class Serial(Candidate):
    """An invocation for each tile, with no barriers."""

    groups: int
    rows = 4
    across = 1
    tm = 4
    threads = 32
    depth = 0


@dataclass(frozen=True)
class Tiled(Candidate):
    """A workgroup for each tile, whose invocations share out k in teams."""

    rows: int  # of the batch
    across: int  # invocations side by side, each with four columns: a unit's gates, or else four units
    tm: int  # rows of an invocation
    threads: int
    depth: int  # of a slab
    groups: int

    @property
    def teams(self) -> int:
        return self.threads * self.tm // (self.rows * self.across)

    @property
    def shared_bytes(self) -> int:
        return max(4 * self.depth * (self.rows + 4 * self.across), 16 * self.threads * self.tm)


class Tile(NamedTuple):
    """It must have an invocation for each row and unit, eight teams or more, and a vector of the slab for each team."""

    rows: int
    across: int
    tm: int
    threads: int
    depth: int


GATED_TILES = (
    Tile(32, 8, 8, 256, 128),
    Tile(32, 8, 4, 512, 128),
    Tile(16, 8, 4, 256, 128),
    Tile(16, 4, 4, 256, 128),
    Tile(4, 4, 4, 256, 256),
)
PLAIN_TILES = (
    Tile(16, 4, 8, 256, 256),
    Tile(16, 4, 4, 512, 256),
    Tile(32, 4, 4, 512, 128),
    Tile(16, 4, 4, 256, 128),
    Tile(8, 2, 4, 256, 512),
    Tile(4, 1, 4, 128, 512),
)


@planner
def step(batch: int, width: int, k: int, gates: int, device: DeviceFacts) -> list[Serial | Tiled]:
    """For `batch` rows of length `k`, each times `gates` rows of the weight for each of `width` units."""

    def count(rows: int, across: int) -> int:
        return ceil_div(batch, rows) * ceil_div(width, across * (4 if gates == 1 else 1))

    def cost(plan: Tiled) -> float:
        """In cycles of the busiest core. A slab waits for the cache, moves 16 floats a cycle, and does 128
        multiply-adds a cycle if an invocation has eight rows. It ranks the tiles as an H100 does for an LSTM of 512."""
        columns = 4 * plan.across
        each_k = (plan.rows + columns) / 16 + plan.rows * columns / (128 if plan.tm == 8 else 96)
        tile = ceil_div(k, plan.depth) * (400 + plan.depth * each_k) + 8 * plan.teams + 1000
        return max(ceil_div(plan.groups, device.cores), 1) * tile

    tiled = [Tiled(*tile, count(tile.rows, tile.across)) for tile in (PLAIN_TILES if gates == 1 else GATED_TILES)]
    fitting = [one for one in tiled if one.threads <= device.max_threads and one.shared_bytes <= device.shared_bytes]
    fitting.sort(key=cost)
    near = [one for one in fitting if cost(one) <= device.slack * cost(fitting[0])]
    serial = Serial(ceil_div(count(Serial.rows, Serial.across), Serial.threads))
    return [serial, *near] if device.software else [*near, serial]
