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

_FEW = 3  # rows to a group, up to which reading a matrix for each row is quicker than filling tiles


def are_few(routes: int, groups: int) -> bool:
    return 0 < routes <= _FEW * groups


@planner
def routed(
    outputs: int, width: int, gated: bool, along_k: bool, packed: bool, device: DeviceFacts
) -> list[VectorAlongK | Alone | Together]:
    """`outputs` counts those of all the routes."""
    if packed:
        return [*quantized.thin(1, outputs, width, gated, device)]
    lanes = clip(next_power_of_two(width // 8), 1, 32 if outputs >= 2048 else 128)
    shared, alone = VectorAlongK(width, width, lanes), VectorAlongK(width, width, 1)
    return [*ranked({shared: along_k and not device.software, alone: True})]


def _tiles(m: int, n: int, groups: int, outer: bool, height: int, width: int) -> int:
    return (groups * ceil_div(m, height) if outer else m // height + groups + 1) * ceil_div(n, width)


def _covered(m: int, n: int, groups: int, outer: bool, height: int, width: int) -> float:
    """The area of one group's tiles. On average, its last row of tiles is half empty."""
    rows = ceil_div(m, height) * height if outer else max(m / groups + height / 2, height)
    return rows * ceil_div(n, width) * width


@dataclass(frozen=True)
class Plain(Candidate):
    """An invocation for each element. It compiles quickly, which is what counts for tiny products on the CPU."""

    tiles: int
    threads = 64


@planner
def grouped(m: int, n: int, k: int, groups: int, outer: bool, device: DeviceFacts) -> list[Plain | Serial | Tiled]:
    fitting = [tile for tile in TILES if tile.threads <= min(device.max_threads, 256)]
    best = min(fitting, key=lambda tile: _covered(m, n, groups, outer, tile.bm, tile.bn) / tile.rate)
    tiled = Tiled(k, k, *best[:4], best.threads, _tiles(m, n, groups, outer, best.bm, best.bn))
    options: dict[Plain | Serial | Tiled, bool] = {}
    if k <= 1024 and m * n * k <= 1 << 20:
        options[Plain(_tiles(m, n, groups, outer, 1, 1))] = device.software
    options[Serial(k, k, _tiles(m, n, groups, outer, 8, 8))] = device.software
    return ranked(options | {tiled: True})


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
    depth = k // groups if outer else k
    costs = {
        Units(k, k, *tile[:4], _tiles(m, n, groups, outer, tile.bm, tile.bn), matrix, device.software): (
            _covered(m, n, groups, outer, tile.bm, tile.bn) * (depth + tile.overhead) / tile.rate
        )
        for tile in units.TILES
    }
    found = sorted((one for one in costs if one.fits(device)), key=costs.__getitem__)
    return [one for one in found if costs[one] <= 1.1 * costs[found[0]]]
