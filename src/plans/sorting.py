"""Plans for selecting and scattering, by the kernels in kernels/indexing."""

from __future__ import annotations

from dataclasses import dataclass

from opwright.plans.arithmetic import ceil_div, clip, next_power_of_two
from opwright.plans.core import Candidate, DeviceFacts, planner, ranked

_INDICES_AT_ONCE = 1 << 17  # keeps the longest run of one index under Mesa's cap on iterations
_SHORT_LINE = 8192  # of a scatter, which a workgroup holds in registers


@dataclass(frozen=True)
class Serial(Candidate):
    """An invocation keeps a block's best keys in registers."""

    kept: int


@dataclass(frozen=True)
class Shared(Candidate):
    """A workgroup holds a block, and ranks only the keys that beat the best loads of enough of its `teams`."""

    kept: int
    teams: int
    threads: int
    items: int
    v: int

    @property
    def shared_bytes(self) -> int:
        return 8 * (self.threads + self.kept * self.threads // self.teams * self.items * self.v) + 32


@planner
def best(size: int, keep: int, vector: int, device: DeviceFacts) -> list[Serial | Shared]:
    """For the first `keep` keys of each block of `size`."""
    kept = next_power_of_two(keep)
    teams = clip(8 * kept, 32, 128)
    threads = clip(next_power_of_two(size) // 32, teams, 128)
    serial = {Serial(kept): device.software or size <= 64} if keep <= 16 else {}
    return ranked(serial | {Shared(kept, teams, threads, max(ceil_div(size, threads * vector), 1), vector): True})


def block_of(length: int, keep: int, device: DeviceFacts) -> int:
    """The size of the blocks whose best keys to select before merging them, or 0 if that does not pay."""
    block, few = (64, 16) if device.software else (4096, 64)
    return block if 0 < keep <= few and length > max(16, 4 * keep) else 0


@dataclass(frozen=True)
class Scatter(Candidate):
    """A workgroup holds a line's keys, and makes the sums of one of its `windows` of `targets` in workgroup memory."""

    threads: int
    items: int
    targets: int
    windows: int

    @property
    def shared_bytes(self) -> int:
        return 12 * self.targets


@planner
def scatter(keys: int, rows: int, vector: int, device: DeviceFacts) -> list[Scatter]:
    threads = min(clip(next_power_of_two(keys) // 4, 64, 1024), device.max_threads)
    targets = clip(next_power_of_two(rows), threads, next_power_of_two(device.shared_bytes // 12 + 1) // 2)
    return [Scatter(threads, ceil_div(keys, threads * vector), targets, ceil_div(rows, targets))]


def scatters_unsorted(keys: int, rows: int) -> bool:
    """Whether a line suits `scatter`. Any other is sorted first."""
    return 64 <= keys <= _SHORT_LINE and 0 < rows <= _SHORT_LINE


def keys_at_once(rows: int, device: DeviceFacts) -> int:
    """How many keys to sort and sum at a time."""
    return _INDICES_AT_ONCE if device.software else max(_INDICES_AT_ONCE, 4 * rows)
