"""Plans for the kernels of common/column.wgsl, which sum down columns."""

from __future__ import annotations

from dataclasses import dataclass

from opwright.plans.core import Candidate, DeviceFacts, planner, ranked


@dataclass(frozen=True)
class Serial(Candidate):
    """An invocation for each column, with no barriers."""

    parts = 1
    threads = 128


@dataclass(frozen=True)
class Shared(Candidate):
    """`parts` invocations take turns down each column."""

    parts = 8
    threads = 128

    @property
    def shared_bytes(self) -> int:
        return 16 * self.threads


@planner
def plan(terms: int, device: DeviceFacts) -> list[Serial | Shared]:
    """For columns of about so many terms."""
    return ranked({Serial(): device.software or terms <= 2, Shared(): True})
