"""Plans for the kernels of common/row.wgsl, which reduce along rows.

A row has `width` elements, which are loaded `vector` at a time and stand `inner` apart. A kernel `holds` so many
tensors' rows between its reduction and its stores.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from opwright.plans.arithmetic import ceil_div, clip, next_power_of_two
from opwright.plans.core import Candidate, DeviceFacts, planner, ranked

_HELD = 32768  # floats that a workgroup keeps in registers
_HELD_ACROSS = 1024  # the same for each of the rows that a workgroup takes side by side
_STAGED = 2048  # floats of results that it gathers in workgroup memory


@dataclass(frozen=True)
class RowPlan(Candidate):
    lanes: int  # invocations that share a row
    threads: int
    items: int  # loads that each keeps in registers; 0 if it loops, and reads the row again for its stores
    unroll: int  # loads in a turn of that loop
    staged: int = 0  # how many rows are interleaved in memory, if the results are gathered before they are stored
    subgroups = False
    across = False

    @property
    def height(self) -> int:
        """The rows of a workgroup."""
        together = self.staged or 1
        return self.threads // self.lanes // together * together

    @property
    def shared_bytes(self) -> int:
        """No kernel reduces more than four floats."""
        return 4 * self.threads * (4 * (self.lanes > 1) + self.items * (self.staged > 0))


@dataclass(frozen=True)
class Serial(RowPlan):
    """An invocation for each row, with no barriers."""


@dataclass(frozen=True)
class Shared(RowPlan):
    """A row's lanes reduce through workgroup memory."""


@dataclass(frozen=True)
class Subgroup(RowPlan):
    """A workgroup for each row, which reduces with subgroup operations."""

    requires = "subgroups"
    subgroups = True


@dataclass(frozen=True)
class Staged(RowPlan):
    """For short rows, whose scattered stores would each cost a GPU a whole transfer."""


@dataclass(frozen=True)
class Across(RowPlan):
    """Neighbouring invocations take neighbouring rows, for rows that lie side by side in memory."""

    across = True


Plan = Serial | Subgroup | Shared


def _unroll(width: int, vector: int, lanes: int) -> int:
    if lanes == 1:
        return 1
    if width > vector << 20:  # Mesa caps a loop's iterations
        return 16
    return 4 if vector == 4 else 8


def _along(width: int, vector: int, holds: int, device: DeviceFacts, floats: int = 32) -> dict[Plan, bool]:
    """A lane keeps up to so many `floats` of each tensor. A kernel that holds nothing has no stores to coalesce."""
    loads, rounded = ceil_div(width, vector), next_power_of_two(width)

    def sizes(lanes: int, threads: int) -> tuple[int, int, int, int]:
        held = width <= floats * lanes and width * holds <= _HELD and (lanes > 1 or not device.software)
        return lanes, threads, ceil_div(loads, lanes) if held else 0, _unroll(width, vector, lanes)

    if holds:
        short = width <= 8 and loads <= 4
        lanes = clip(rounded // (8 if vector == 1 and width <= 256 else 16), 8 if loads > 16 else 4, 256)
    else:
        short, lanes = width < 24, clip(rounded // 16, 4, 256)
    options: dict[Plan, bool] = {}
    if width <= 8192:
        options[Serial(*sizes(1, 256 if width <= 8 and not device.software else 64))] = short or device.software
    if device.subgroups:
        whole = clip(rounded // 16, 64, 256)
        if width > 8192 and device.max_threads >= 1024:
            whole = 512 if width <= 512 * floats else 1024
        options[Subgroup(*sizes(whole, whole))] = width > 512 and not device.software
    return options | {Shared(*sizes(lanes, max(lanes, 128))): True}


def _staged(width: int, inner: int, vector: int, device: DeviceFacts) -> dict[Staged, bool]:
    if vector > 1 or inner >= 16 or not 0 < width * next_power_of_two(inner) <= _STAGED:
        return {}
    lanes = min(next_power_of_two(ceil_div(width, 10)), 128 // next_power_of_two(inner))
    staged = Staged(lanes, 128, ceil_div(width, lanes), _unroll(width, 1, lanes), max(inner, 1))
    return {staged: not device.software and (width <= 64 if inner <= 1 else inner < 8)}


def _across(width: int, inner: int, device: DeviceFacts) -> dict[Across, bool]:
    if width <= 1 or inner < 8:
        return {}
    lanes = clip(next_power_of_two(width) // (16 if width <= 128 else 32), 1, 32)
    threads = 512 if lanes >= 16 else 256
    if inner % 8 and 32 < width <= 128:  # a wider workgroup shares fewer 32-byte sectors with its neighbours
        threads = 128 * lanes
    items = ceil_div(width, lanes) if width <= _HELD_ACROSS else 0
    return {Across(lanes, min(threads, device.max_threads), items, _unroll(width, 1, lanes)): not device.software}


@planner
def plan(width: int, vector: int, device: DeviceFacts) -> list[Plan]:
    """For the `rowwise` form."""
    return ranked(_along(width, vector, 1, device))


@planner
def gated_norm(width: int, vector: int, holds: int, device: DeviceFacts) -> list[Plan]:
    return ranked(_along(width, vector, holds, device))


@planner
def norm(width: int, vector: int, holds: int, device: DeviceFacts) -> list[Staged | Plan]:
    return ranked(_staged(width, 1, vector, device) | _along(width, vector, holds, device))


@planner
def along_dim(width: int, inner: int, vector: int, holds: int, device: DeviceFacts) -> list[Staged | Across | Plan]:
    interleaved = _staged(width, inner, vector, device) | _across(width, inner, device)
    return ranked(interleaved | _along(width, vector, holds, device, floats=40))


@planner
def unstaged(width: int, inner: int, vector: int, holds: int, device: DeviceFacts) -> list[Across | Plan]:
    """For cross entropy and batch normalisation, whose results for neighbouring rows are not one block."""
    return ranked(_across(width, inner, device) | _along(width, vector, holds, device))


@planner
def normed_linear(width: int, outputs: int, device: DeviceFacts) -> list[Serial | Shared]:
    lanes = 64 if width <= 1024 else 128
    shared = Shared(32 if outputs >= 2048 else lanes, threads=128, items=0, unroll=4)
    return ranked({Serial(1, threads=128, items=0, unroll=1): device.software, shared: True})


@planner
def projected_norm(width: int, device: DeviceFacts) -> list[Shared]:
    """The row is computed, not loaded, so it must stay in registers."""
    return [Shared(256, threads=256, items=ceil_div(width, 256), unroll=1)]


@planner
def draw(width: int, device: DeviceFacts) -> list[Plan]:
    """For sampling, which goes through its few rows many times."""
    unroll = 1 if width <= 2048 else 8
    options: dict[Plan, bool] = {}
    if width <= 512:
        options[Serial(1, 32, 0, unroll)] = device.software
    if device.subgroups:
        lanes = 1024 if width > 2048 and device.max_threads >= 1024 else 256
        options[Subgroup(lanes, lanes, 0, unroll)] = not device.software
    return ranked(options | {Shared(256, 256, 0, unroll): True})


@planner
def looped(width: int, vector: int, device: DeviceFacts) -> list[Plan]:
    """For a kernel that cuts a tensor into rows itself, and reads each once."""
    return [replace(candidate, items=0) for candidate in plan(width, vector, device)]


def in_one_launch(outer: int, width: int, inner: int, device: DeviceFacts, holds: int = 1) -> bool:
    """Whether a workgroup holds a row. If not, it is better reduced by `fold` first, and then read again."""
    if device.software:  # it holds little anyway, and only needs enough rows to keep its cores busy
        return width <= 1024 if inner > 1 else width <= 16384 or outer >= 128
    if inner <= 1:
        return width * holds <= _HELD
    return width <= _HELD_ACROSS if inner >= 8 else width * next_power_of_two(inner) <= _STAGED


def channel_in_one_launch(batch: int, channels: int, plane: int, device: DeviceFacts) -> bool:
    """The same for batch normalisation. Short planes cannot be read apart from their neighbours without waste."""
    if plane == 1:
        return in_one_launch(1, batch, channels, device)
    return (channels == 1 or plane >= 32) and in_one_launch(channels, batch * plane, 1, device)


def projects_in_one_launch(rows: int, width: int, depth: int) -> bool:
    """Whether a product is small enough for `projected_norm`, in which each row's workgroup reads the whole weight."""
    return rows <= 8 and 0 < width <= 4096 and depth <= 16384 and width * depth <= 1 << 21
