"""Plans for reductions over the middle axis of [outer, length, inner], by kernels/reduction/fold.wgsl."""

from __future__ import annotations

import functools
import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

from opwright.plans.arithmetic import ceil_div, clip, next_power_of_two
from opwright.plans.core import Candidate, DeviceFacts, planner, ranked

_LONGEST_CHUNK = 8192
_BUSY = 1 << 17  # outputs that are enough to fill a large GPU
Shape = tuple[int, ...]


@dataclass(frozen=True)
class FoldPlan(Candidate):
    v: int  # elements in a load
    w: int  # neighbouring outputs that an invocation works on
    lanes: int  # invocations that share those
    columns: int  # invocations side by side, across the axis
    narrow: bool  # whether they reach all the way across
    items: int  # loads that cover a lane's share of a chunk; 0 if it loops
    invocations: int
    threads: int
    ragged = False

    @property
    def shared_bytes(self) -> int:
        return 4 * self.threads * (2 * self.w + 1) * (self.lanes > 1)


@dataclass(frozen=True)
class Serial(FoldPlan):
    """One lane, and so no barriers."""


@dataclass(frozen=True)
class Shared(FoldPlan):
    """The lanes join their results through workgroup memory."""


@dataclass(frozen=True)
class Ragged(FoldPlan):
    """For lines that start or end inside a vector. Their ends are taken apart, and the rest loaded in vectors."""

    ragged = True


def _lanes(width: int, inner: int, lines: int, vector: int) -> int:
    """Along memory, a line gets more if there are few lines; across it, few enough to leave room for its neighbours."""
    if lines == inner == 1:  # one workgroup either way, so one kernel serves every width
        return 256
    rounded, large = next_power_of_two(width), lines * width >= 1 << 22
    if inner != 1:
        return clip(rounded // (16 if large else 8), 1, 256 // min(next_power_of_two(inner // vector), 16))
    loads = rounded // vector
    each = clip(loads // 2, 8 if vector == 1 else 4, 16) if large else 4
    most = clip(next_power_of_two(262144 // max(lines, 1)), 32, 256)
    return clip(loads // each, 4 if vector == 4 and loads >= 8 else 1, most)


@planner
def plan(
    shape: Shape, chunk: int, aligned: bool, in_step: bool, later: bool, places: bool, device: DeviceFacts
) -> list[Serial | Ragged | Shared]:
    """The operands are `aligned` if they can be read in vectors, and `in_step` if they start alike within one. A
    `later` stage reads an earlier one's results. With `places`, it finds where the extremes are."""
    outer, length, inner = shape
    width, pieces, along = min(chunk, length), outer * max(ceil_div(length, chunk), 1), inner == 1
    vector = 4 if aligned and not (along and (chunk % 4 or later)) else 1

    def sizes(v: int, lanes: int, threads: int) -> tuple[int, int, int, int, bool, int, int, int]:
        w = 1 if along else v
        narrow = along or (lanes > 1 and 0 < inner <= 8 * w)
        columns = next_power_of_two(inner // w) if narrow else threads // lanes
        blocks = pieces if narrow else ceil_div(pieces * inner, w * columns)
        loads, most = ceil_div(width * w, lanes * v), 8 if v == 1 else 2 if along else 4
        items = loads if loads <= most and not device.software and pieces * inner > 1 else 0
        return v, w, lanes, columns, narrow, items, blocks * columns * lanes, threads

    options: dict[Serial | Ragged | Shared, bool] = {Serial(*sizes(vector, 1, 64)): device.software}
    if along and vector == 1 and in_step and not later:
        options[Ragged(*sizes(4, max(_lanes(width, 1, pieces, 4), 8), 256))] = width > (256 if places else 128)
    return ranked(options | {Shared(*sizes(vector, _lanes(width, inner, pieces * inner, vector), 256)): True})


class Stage(NamedTuple):
    """One launch of a reduction over whole axes."""

    shape: tuple[int, int, int]
    chunk: int
    each: int  # the first stage's elements that each of this one's stands for; a line's last may stand for fewer
    covered: int  # how many a whole line stands for


@functools.lru_cache(maxsize=1024)
def stages(shape: Shape, axes: Shape) -> tuple[tuple[Stage, ...], Shape]:
    """The stages, taking runs of neighbouring axes longest first; and the shape without the first run."""
    groups = itertools.groupby((d for d, n in enumerate(shape) if n != 1), axes.__contains__)
    runs = [list(run) for reduced, run in groups if reduced]
    runs.sort(key=lambda run: -math.prod(shape[d] for d in run))
    found, shapes, done = [], [shape], 1
    for run in runs:
        left, first, last = shapes[-1], run[0], run[-1] + 1
        outer, length, inner = (math.prod(part) for part in (left[:first], left[first:last], left[last:]))
        each, covered = done, done * length
        while True:
            chunk = _LONGEST_CHUNK if inner == 1 else clip(outer * inner * length // _BUSY, 256, _LONGEST_CHUNK)
            found.append(Stage((outer, length, inner), chunk, each, covered))
            if length <= chunk:
                break
            length, each = ceil_div(length, chunk), each * chunk
        shapes.append((*left[:first], *[1] * (last - first), *left[last:]))
        done = covered
    return tuple(found or [Stage((1, 1, math.prod(shape)), 1, 1, 1)]), shapes[min(len(runs), 1)]
