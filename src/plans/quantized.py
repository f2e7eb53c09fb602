"""Plans for products with a quantised matrix. The kernels are in kernels/quantized."""

from __future__ import annotations

from dataclasses import dataclass

from opwright.plans.arithmetic import ceil_div, clip, next_power_of_two
from opwright.plans.core import Candidate, DeviceFacts, planner, ranked
from opwright.plans.gemm import SplitK, Tiled, tilings

FEW_ROWS = 8
"""Up to so many rows, reading the matrix is all the work."""


@dataclass(frozen=True)
class Serial(SplitK):
    """An invocation for each tile of `rows` x 4, with no barriers."""

    tiles: int  # of one split
    rows: int
    threads = 32


@planner
def product(m: int, n: int, k: int, device: DeviceFacts) -> list[Serial | Tiled]:
    rows = 16 if m * n * k > 1 << 22 else 2  # more rows share the unpacking, and take longer to compile
    options: dict[Serial | Tiled, bool] = {Serial(k, 32768, ceil_div(m, rows) * ceil_div(n, 4), rows): device.software}
    return ranked(options | dict.fromkeys(tilings(m, n, k, 1, device), True))


@dataclass(frozen=True)
class Alone(Candidate):
    """An invocation for each output, with no barriers."""

    variant = "thin"
    outputs = 1
    lanes = 1
    threads = 32


@dataclass(frozen=True)
class Together(Candidate):
    """A workgroup for each few `outputs`."""

    variant = "thin"
    outputs: int
    lanes: int
    sums: int

    @property
    def threads(self) -> int:
        return self.lanes

    @property
    def shared_bytes(self) -> int:
        return 4 * self.sums * (self.lanes + 8) + 64


@planner
def thin(rows: int, outputs: int, width: int, gated: bool, device: DeviceFacts) -> list[Alone | Together]:
    """The more lines of the matrix a workgroup takes, the fewer times the activations are read. Sixteen come first
    where that still leaves each core several workgroups, and otherwise four."""
    each, lanes = 1 + gated, clip(next_power_of_two(width // 32), 32, 128)
    many = outputs * each >= 16 * 8 * device.cores
    counts = [max(lines // next_power_of_two(rows), 2) for lines in ((16, 8, 4) if many else (4, 8, 16))]
    together = [Together(lines // each, lanes, (lines + 1) * rows) for lines in counts]
    return ranked({Alone(): device.software, **dict.fromkeys(together, True)})
