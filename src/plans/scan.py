"""Plans for running sums over the middle axis of [outer, length, inner], by kernels/reduction/scan.wgsl."""

from __future__ import annotations

from dataclasses import dataclass

from opwright.plans.arithmetic import clip, next_power_of_two
from opwright.plans.core import Candidate, DeviceFacts, planner, ranked


@dataclass(frozen=True)
class Along(Candidate):
    """`lanes` invocations share each chunk of a line that is contiguous."""

    v: int
    lanes: int
    threads = 128

    @property
    def shared_bytes(self) -> int:
        return 32 * self.threads


@dataclass(frozen=True)
class Across(Candidate):
    """An invocation owns `v` columns of a chunk, and has `depth` loads in flight."""

    v: int
    depth: int
    threads: int


@planner
def plan(length: int, inner: int, chunk: int, aligned: bool, device: DeviceFacts) -> list[Along | Across]:
    """The operands are `aligned` if they start at the edge of a vector."""
    width, gpu = min(chunk, length), not device.software
    options: dict[Along | Across, bool] = {}
    if inner == 1:
        v = 4 if aligned and length % 4 == 0 and width % 4 == 0 else 1
        options[Along(v, clip(next_power_of_two(width) // (4 * v), 1 if width <= 4 else 2, 128))] = gpu
    depth = 24 if gpu and width > 256 else 8
    if gpu and width <= 4:
        depth = max(width, 1)
    v = 4 if aligned and inner % 4 == 0 else 1
    return ranked(options | {Across(v, depth, 256 if gpu and width <= 8 else 64): True})


def chunk_of(outer: int, length: int, inner: int, device: DeviceFacts) -> int:
    """How much of a line to take at once. Chunks cost a second read, so lines go whole if they can fill the GPU."""
    if device.software:
        return 8192  # Mesa caps a loop's iterations
    if inner > 1:
        return 8192 if outer * inner >= 65536 else 128
    if length <= 8192 or outer >= 256:
        return 65536
    return 8192 if outer * length >= 1 << 23 else 2048
