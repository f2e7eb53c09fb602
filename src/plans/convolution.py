"""Plans for convolutions, each a matrix product for each of `groups`. The kernels are in convolution/product.wgsl."""

from __future__ import annotations

from dataclasses import dataclass

from opwright.plans.arithmetic import ceil_div
from opwright.plans.core import DeviceFacts, planner, ranked
from opwright.plans.gemm import SplitK, Tiled, tilings

_CHUNK = 8192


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


@planner
def pixels(m: int, n: int, k: int, groups: int, device: DeviceFacts) -> list[Direct | Tiled]:
    """For m output channels of n pixels, each a sum over k taps."""
    rows = 8 if m > 4 else 1
    direct = Direct(k, _CHUNK, rows, tiles=groups * ceil_div(m, rows) * ceil_div(n, 4))
    return ranked({direct: device.software or m <= 4, **dict.fromkeys(tilings(m, n, k, groups, device), True)})


@planner
def taps(m: int, n: int, k: int, groups: int, device: DeviceFacts) -> list[DirectWeight | Tiled]:
    """For the gradient of m filters of n taps, each a sum over k pixels."""
    rows = 4 if m > 4 else 1
    lanes, unroll = (1, 1) if device.software else (64, 2)
    direct = DirectWeight(k, _CHUNK, rows, groups * ceil_div(m, rows) * n, lanes, unroll)
    return ranked({direct: device.software or m <= 4, **dict.fromkeys(tilings(m, n, k, groups, device), True)})
