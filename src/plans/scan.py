"""Plans for running sums over the middle axis of [outer, length, inner], by kernels/reduction/scan.wgsl."""

from __future__ import annotations

from dataclasses import dataclass

from opwright.plans.arithmetic import ceil_div, clip, next_power_of_two
from opwright.plans.core import Candidate, DeviceFacts, planner, ranked


@dataclass(frozen=True)
class Staged(Candidate):
    """A workgroup copies whole blocks of short lines in and out of its memory."""

    lanes: int
    share: int  # neighbours that a lane sums: an odd number, which spreads the lanes over the banks
    threads: int
    lines: int  # of a workgroup
    v = 1

    @property
    def shared_bytes(self) -> int:
        return 4 * self.threads * (self.share + 2)


@dataclass(frozen=True)
class Along(Candidate):
    """`lanes` invocations share each chunk of a line that is contiguous."""

    v: int
    lanes: int
    ragged: bool  # whether a chunk may start or end inside a vector
    threads = 128

    @property
    def shared_bytes(self) -> int:
        return 32 * self.threads


@dataclass(frozen=True)
class InStep(Candidate):
    """For columns that cannot be loaded in vectors. In a turn, each of a column's lanes sums `depth` neighbours."""

    lanes: int
    depth: int
    threads: int
    v = 1

    @property
    def shared_bytes(self) -> int:
        return 8 * self.threads


@dataclass(frozen=True)
class Across(Candidate):
    """An invocation owns `v` columns of a chunk, and has `depth` loads in flight."""

    v: int
    depth: int
    threads: int


Plan = Staged | Along | InStep | Across


def _can_stage(length: int, inner: int) -> bool:
    return inner < 16 and length * next_power_of_two(inner) <= 3712


@planner
def plan(length: int, inner: int, chunk: int, aligned: bool, device: DeviceFacts) -> list[Plan]:
    """The operands are `aligned` if they start at the edge of a vector."""
    width, whole, gpu = min(chunk, length), length <= chunk, not device.software
    rounded = next_power_of_two(width)
    even_rows = aligned and length % 4 == 0 and width % 4 == 0
    even_columns = aligned and inner % 4 == 0
    options: dict[Plan, bool] = {}
    if whole and inner and _can_stage(length, inner):
        lanes = clip(rounded // (16 if width <= 256 else 8), 1, 128 // next_power_of_two(inner))
        threads = 256 if width < 8 else 128
        staged = Staged(lanes, ceil_div(width, lanes) | 1, threads, threads // lanes // inner * inner)
        options[staged] = gpu and (inner > 1 or not even_rows)
    if inner == 1:
        v = 4 if even_rows or (aligned and width > 64) else 1
        options[Along(v, clip(rounded // (4 * v), 1 if width <= 4 else 2, 128), v == 4 and not even_rows)] = gpu
    if whole and length > 4:
        lanes = clip(rounded // 16, 1, 4)
        depth = ceil_div(width, lanes * ceil_div(width, 16 * lanes))
        options[InStep(lanes, depth, min(256 * lanes, device.max_threads))] = gpu and not even_columns
    depth = 24 if gpu and width > 256 else 8
    if gpu and width <= 4:
        depth = max(width, 1)
    return ranked(options | {Across(4 if even_columns else 1, depth, 256 if gpu and width <= 8 else 64): True})


def chunk_of(outer: int, length: int, inner: int, device: DeviceFacts) -> int:
    """How much of a line to take at once. Chunks cost a second read, so lines go whole if they can fill the GPU."""
    if device.software:
        return 8192  # Mesa caps a loop's iterations
    if inner > 1:
        return 8192 if outer * inner >= 65536 or _can_stage(length, inner) else 128
    if length <= 8192 or outer >= 256:
        return 65536
    return 8192 if outer * length >= 1 << 23 else 2048
