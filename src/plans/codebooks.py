"""Plans for the search of a codebook. The kernels are in codebook/nearest.wgsl."""

from __future__ import annotations

from dataclasses import dataclass

from opwright.plans.arithmetic import ceil_div, clip, next_power_of_two
from opwright.plans.core import Candidate, DeviceFacts, planner

_FEATURES_EACH = 1 << 17  # of codes that an invocation goes through, four at a time: under Mesa's cap on iterations


@dataclass(frozen=True)
class Parts(Candidate):
    """An invocation compares `tm` rows with one of the `parts` of the codebook."""

    tm: int
    parts: int


@planner
def nearest(rows: int, codes: int, width: int, device: DeviceFacts) -> list[Parts]:
    tm = 4 if device.software else 8
    filling = next_power_of_two(1024 * device.cores // max(ceil_div(rows, tm), 1))
    parts = 2 if device.software else clip(filling, 16, 256)
    return [Parts(tm, min(max(parts, ceil_div(codes * (width + 1), _FEATURES_EACH)), ceil_div(codes, 4)))]
