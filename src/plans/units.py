"""Plans for the matrix units. The kernels are in kernels/units, and take their operands in blocks of 32 x 32."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from opwright.plans.arithmetic import ceil_div, next_power_of_two
from opwright.plans.core import Candidate, DeviceFacts, MatrixUnits, planner
from opwright.plans.gemm import SplitK

BLOCK = 32
_SUMS = 128  # floats that an invocation's registers hold, beside the operands
_SPLITS = (1, 2, 3, 4, 6, 8, 11, 16, 22, 32, 64)


def suit(m: int, n: int, k: int, batches: int, device: DeviceFacts) -> bool:
    """Whether a product goes to the units. With a few rows or columns, reading the matrix is all the work."""
    padded = sorted(ceil_div(extent, BLOCK) * BLOCK for extent in (m, n, k))
    return device.matrix is not None and min(m, n) > 8 and k * batches > 0 and batches * padded[1] * padded[2] < 2**31


@dataclass(frozen=True)
class Units(SplitK):
    """A workgroup for each bm x bn tile, and a subgroup for each sm x sn of that."""

    requires = "matrix"
    bm: int
    bn: int
    sm: int
    sn: int
    tiles: int  # of one split
    units: MatrixUnits
    rolled: bool  # whether loops stay loops, which a software adapter compiles far sooner

    @property
    def threads(self) -> int:
        return self.bm * self.bn // (self.sm * self.sn) * self.units.subgroup

    @property
    def shared_bytes(self) -> int:
        blocks = (self.bm + self.bn) // BLOCK
        sums = self.threads // self.units.subgroup * self.units.m * (self.sn // 4 + 2)
        return 16 * max(16 * (8 * blocks + 1), sums) + 4 * blocks

    def fits(self, device: DeviceFacts) -> bool:
        """Its sums fit the registers, a subgroup spans a row of them, and at most 128 invocations share a block."""
        subgroup = self.units.subgroup
        in_subgroup = self.sm * self.sn <= _SUMS * subgroup and 1 <= 4 * subgroup // self.sn <= self.units.m
        most = min(device.max_threads, 4 * min(self.bm, self.bn))
        return in_subgroup and self.threads <= most and self.shared_bytes <= device.shared_bytes


class Tile(NamedTuple):
    bm: int
    bn: int
    sm: int
    sn: int
    residents: int  # that a core needs for its full rate
    rate: float  # relative to 128 x 128's

    @property
    def overhead(self) -> int:
        """Its start and end, as a length of k. A second resident's products hide half of them."""
        return 256 // min(self.residents, 2)


TILES = (
    Tile(128, 256, 64, 64, 1, 1.045),
    Tile(128, 128, 64, 64, 2, 1.0),
    Tile(64, 128, 32, 64, 2, 0.68),
    Tile(64, 64, 32, 32, 4, 0.62),
    Tile(128, 32, 32, 32, 4, 0.35),
    Tile(32, 128, 32, 32, 4, 0.35),
)


@planner
def product(m: int, n: int, k: int, batches: int, device: DeviceFacts) -> list[Units]:
    """The shapes of tile that the cost model finds best or nearly so, each with its best split of k."""
    if (units := device.matrix) is None:
        return []

    def candidate(tile: Tile, splits: int) -> Units:
        chunk = BLOCK * max(ceil_div(k, BLOCK * splits), 4)
        tiles = batches * ceil_div(m, tile.bm) * ceil_div(n, tile.bn)
        return Units(k, chunk, tile.bm, tile.bn, tile.sm, tile.sn, tiles, units, device.software)

    def cost(tile: Tile, one: Units) -> float:
        """In multiply-adds of one core: the busiest core's tiles, their starts and ends, and the joining of splits."""
        busiest = ceil_div(one.splits * one.tiles, device.cores)
        work = max(busiest, 0.8 * tile.residents) * tile.bm * tile.bn * (min(one.chunk, k) + tile.overhead) / tile.rate
        return work + (4_000_000 + 200 * (one.splits + 1) * batches * m * n / device.cores) * (one.splits > 1)

    best = [
        min(((cost(tile, one), one) for one in (candidate(tile, splits) for splits in _SPLITS)), key=lambda x: x[0])
        for tile in TILES
        if candidate(tile, 1).fits(device)
    ]
    best.sort(key=lambda timed: timed[0])
    return [one for time, one in best if time <= device.slack * best[0][0]]


@dataclass(frozen=True)
class Streaming(Candidate):
    """A workgroup owns `tokens` of one side of attention, and each of a role's subgroups `own` of those."""

    requires = "matrix"
    tokens: int
    roles: int  # the gradients have two, each with a tensor of its own
    slots: int  # blocks of features, rounded up to a power of two
    subgroup: int
    rolled: bool
    own = 16

    @property
    def threads(self) -> int:
        return self.roles * self.tokens // self.own * self.subgroup

    @property
    def shared_bytes(self) -> int:
        step = 16 * (16 * self.slots + 1) + 15 * self.roles * self.tokens
        resident = 16 * (self.roles * self.slots * self.tokens // 4 + 1)
        return 16 * max(step, resident) + 20


@planner
def attention(depth: int, roles: int, device: DeviceFacts) -> list[Streaming]:
    """Wide heads take eight subgroups if they can, to share more of what streams past. Others are faster with four."""
    if (units := device.matrix) is None or depth > 256 or device.max_bindings < 11:  # the keys' gradient takes 11
        return []
    slots = next_power_of_two(ceil_div(depth, BLOCK))
    counts = (8, 4) if slots >= 4 else (4,)
    found = [
        Streaming(count * Streaming.own // roles, roles, slots, units.subgroup, device.software) for count in counts
    ]
    return [one for one in found if one.threads <= min(device.max_threads, 128 * slots, 4 * one.tokens)]


def suit_attention(queries: int, keys: int, depth: int, device: DeviceFacts) -> bool:
    return queries > 8 and keys > 0 and all(attention(depth, roles, device) for roles in (1, 2))
