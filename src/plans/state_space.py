"""Plans for the state-space scan."""

from __future__ import annotations

from dataclasses import dataclass

from opwright.plans.arithmetic import ceil_div, next_power_of_two
from opwright.plans.core import Candidate, DeviceFacts, planner, ranked

CHUNKS = (256, 128, 64)


def chunk_of(tokens: int, lines: int, device: DeviceFacts) -> int:
    """The tokens of a chunk, for so many heads in all. Longer chunks keep fewer states, and shorter ones fill a GPU."""
    return next((chunk for chunk in CHUNKS if lines * (tokens // chunk) >= 8 * device.cores), CHUNKS[-1])


@dataclass(frozen=True)
class Staged(Candidate):
    """A workgroup has `columns` vectors of a head's values, and `lanes` invocations with `quads` of keys for each."""

    quads: int
    lanes: int
    columns: int
    staged: int  # tokens that it fetches at once
    invocations: int  # for one head's chunk

    @property
    def threads(self) -> int:
        return self.lanes * self.columns

    @property
    def shared_bytes(self) -> int:
        return 16 * self.staged * (2 * self.lanes * self.quads + self.columns + self.threads + 1)


@dataclass(frozen=True)
class Serial(Candidate):
    """An invocation has one vector of values and all the keys, so there is no barrier."""

    quads: int
    invocations: int
    lanes = 1
    staged = 0
    threads = 64


def _staged(keys: int, values: int, quads: int, staged: int, threads: int) -> Staged:
    lanes = max(staged, next_power_of_two(ceil_div(keys, quads)))
    columns = min(next_power_of_two(values), threads // lanes)
    return Staged(ceil_div(keys, lanes), lanes, columns, staged, ceil_div(values, columns) * columns * lanes)


@planner
def plan(dk: int, dv: int, device: DeviceFacts) -> list[Staged | Serial]:
    """The first tile holds 64 floats an invocation and 13 KiB a workgroup, so three workgroups share a core."""
    keys, values = dk // 4, dv // 4
    tiles = (_staged(keys, values, *tile) for tile in ((4, 4, 128), (8, 4, 64), (2, 4, 256), (4, 8, 128)))
    options: dict[Staged | Serial, bool] = dict.fromkeys(tiles, not device.software)
    return ranked(options | {Serial(keys, values): True})
