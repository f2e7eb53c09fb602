"""Plans for convolutions, each a matrix product for each of `groups`. The kernels are in convolution/product.wgsl."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeVar

from opwright.plans.arithmetic import ceil_div
from opwright.plans.core import DeviceFacts, planner, ranked
from opwright.plans.gemm import SplitK, Tiled, tilings
from opwright.plans.units import BLOCK, Units, product, suit

D = TypeVar("D", bound=SplitK)
_CHUNK = 8192
_MOST_PATCHES = 1 << 28  # elements. The matrix units need them written out, and these take 512 MiB


@dataclass(frozen=True)
class Direct(SplitK):
    """An invocation for each four pixels of `rows` channels, with no barriers."""

    rows: int
    tiles: int  # of one split
    threads = 64


@dataclass(frozen=True)
class DirectWeight(SplitK):
    """`lanes` invocations for each tap of `rows` channels."""

    variant = "direct"
    rows: int
    tiles: int  # of one split
    lanes: int
    unroll: int
    threads = 64
    subgroups = False
    items = 0

    @property
    def shared_bytes(self) -> int:
        return 4 * self.threads * (self.lanes > 1)


def _on_units(m: int, n: int, k: int, groups: int, device: DeviceFacts) -> list[Units]:
    if groups * ceil_div(n, BLOCK) * ceil_div(k, BLOCK) * BLOCK**2 > _MOST_PATCHES:
        return []
    return product(m, n, k, groups, device) if suit(m, n, k, groups, device) else []


def _in_float32(direct: D, m: int, n: int, k: int, groups: int, device: DeviceFacts) -> list[D | Tiled]:
    options: dict[D | Tiled, bool] = {direct: device.software or m <= 4}
    return ranked(options | dict.fromkeys(tilings(m, n, k, groups, device), True))


@planner
def pixels(m: int, n: int, k: int, groups: int, device: DeviceFacts) -> list[Direct | Tiled | Units]:
    """For m output channels of n pixels, each a sum over k taps."""
    rows = 8 if m > 4 else 1
    direct = Direct(k, _CHUNK, rows, tiles=groups * ceil_div(m, rows) * ceil_div(n, 4))
    return [*_on_units(m, n, k, groups, device), *_in_float32(direct, m, n, k, groups, device)]


@planner
def taps(m: int, n: int, k: int, groups: int, device: DeviceFacts) -> list[DirectWeight | Tiled | Units]:
    """For the gradient of m filters of n taps, each a sum over k pixels."""
    rows = 4 if m > 4 else 1
    lanes, unroll = (1, 1) if device.software else (64, 2)
    direct = DirectWeight(k, _CHUNK, rows, groups * ceil_div(m, rows) * n, lanes, unroll)
    return [*_on_units(m, n, k, groups, device), *_in_float32(direct, m, n, k, groups, device)]


def pays_for_phases(outputs: int, taps: int, phases: int, device: DeviceFacts) -> bool:
    """Whether a transposed convolution should run once for each place in its stride, and so multiply no zeros.

    That spares all but a `phases`th of each output's `taps`. It costs a scattered copy of the output, worth about 128
    multiply-adds an element on a GPU, and up to four launches a phase, worth about 20 microseconds of them.
    """
    copying, launching = (8, 1 << 20) if device.software else (128, 1 << 28)
    return outputs * (taps - taps / phases - copying) > phases * launching
