"""Plans for mixtures of experts. The kernels are in kernels/experts.

How many rows each group has is known only on the device, so these go by the mean.
"""

from __future__ import annotations

from dataclasses import dataclass

from opwright.plans import quantized, units
from opwright.plans.arithmetic import ceil_div, clip, next_power_of_two
from opwright.plans.core import Candidate, DeviceFacts, planner, ranked
from opwright.plans.gemm import TILES, Serial, Tiled, VectorAlongK
from opwright.plans.quantized import Alone, Together
from opwright.plans.units import BLOCK, Units

_FEW = 4  # rows to a group, up to which reading a matrix for each row is quicker than filling tiles


@dataclass(frozen=True)
class Sort(Candidate):
    chunk: int  # routes
    chunks: int


@dataclass(frozen=True)
class Whole(Sort):
    """One launch, in which every expert's invocation reads all the routes."""


@dataclass(frozen=True)
class Chunked(Sort):
    """Each chunk's routes are counted, the counts are summed, and the routes are placed."""


@planner
def sort(routes: int, multiple: int, device: DeviceFacts) -> list[Whole | Chunked]:
    chunk = max(256, ceil_div(routes, 4096))
    chunked = Chunked(chunk, ceil_div(routes, chunk) or 1)
    return [Whole(chunk, 1), chunked] if routes <= chunk and multiple == 1 else [chunked]


def _tiles(m: int, n: int, groups: int, outer: bool, height: int, width: int) -> int:
    return (groups * ceil_div(m, height) if outer else m // height + groups + 1) * ceil_div(n, width)


def _covered(m: int, n: int, groups: int, outer: bool, height: int, width: int) -> float:
    """The area of one group's tiles. On average, its last row of tiles is half empty."""
    rows = ceil_div(m, height) * height if outer else max(m / groups + height / 2, height)
    return rows * ceil_div(n, width) * width


def _tiled(m: int, n: int, k: int, groups: int, outer: bool, device: DeviceFacts) -> list[Serial | Tiled]:
    fitting = [tile for tile in TILES if tile.threads <= device.max_threads]
    best = min(fitting, key=lambda tile: _covered(m, n, groups, outer, tile.bm, tile.bn) / tile.rate)
    tiled = Tiled(k, k, *best[:4], best.threads, _tiles(m, n, groups, outer, best.bm, best.bn))
    options: dict[Serial | Tiled, bool] = {Serial(k, k, _tiles(m, n, groups, outer, 8, 8)): device.software}
    return ranked(options | {tiled: True})


@planner
def linear(
    rows: int, n: int, k: int, groups: int, along_k: bool, device: DeviceFacts
) -> list[VectorAlongK | Serial | Tiled]:
    lanes = clip(next_power_of_two(k // 8), 1, 32 if rows * n >= 2048 else 128)
    vector = VectorAlongK(k, k, lanes if along_k and not device.software else 1)
    tiled = _tiled(rows, n, k, groups, False, device)
    return [vector, *tiled] if rows <= _FEW * groups else [*tiled, vector]


@planner
def quantized_linear(
    rows: int, n: int, k: int, groups: int, transposed: bool, device: DeviceFacts
) -> list[Alone | Together | Serial | Tiled]:
    thin = [] if transposed else quantized.thin(1, rows * n, k, False, device)
    tiled = _tiled(rows, n, k, groups, False, device)
    return [*thin, *tiled] if rows <= _FEW * groups else [*tiled, *thin]


@planner
def outer(rows: int, m: int, n: int, groups: int, device: DeviceFacts) -> list[Serial | Tiled]:
    return _tiled(m, n, rows, groups, True, device)


def suit_units(routes: int, groups: int, n: int, k: int, bias_and_tail: bool, device: DeviceFacts) -> bool:
    """Whether experts go to the matrix units, which first pack every expert's matrices."""
    sizes = groups * (n + BLOCK) * (k + BLOCK), (routes + BLOCK * groups) * (max(n, k) + BLOCK)
    fits = max(sizes) < 2**32 and device.max_bindings >= 10 + bias_and_tail
    return device.matrix is not None and routes > _FEW * groups and n * k > 0 and fits


@planner
def on_units(m: int, n: int, k: int, groups: int, outer: bool, device: DeviceFacts) -> list[Units]:
    """The shapes of tile that waste least, or nearly so."""
    if (matrix := device.matrix) is None:
        return []
    costs = {
        Units(k, k, *tile[:4], _tiles(m, n, groups, outer, tile.bm, tile.bn), matrix, device.software): (
            _covered(m, n, groups, outer, tile.bm, tile.bn) / tile.rate
        )
        for tile in units.TILES
    }
    found = sorted((one for one in costs if one.fits(device)), key=costs.__getitem__)
    return [one for one in found if costs[one] <= 1.1 * costs[found[0]]]
