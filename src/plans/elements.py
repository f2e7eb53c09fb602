"""Plans for kernels that move elements without reducing them: those of common/flat.wgsl, gathers and copies."""

from __future__ import annotations

import math
from dataclasses import dataclass

from opwright.plans.arithmetic import ceil_div, clip
from opwright.plans.core import Candidate, DeviceFacts, planner, ranked

LOGITS_AT_ONCE = 1 << 25  # 128 MiB
LARGE_HEAD = 1 << 27  # weights, which take 256 MiB in float16
_SHARES_A_LAUNCH = 1 << 22


@dataclass(frozen=True)
class One(Candidate):
    """An invocation makes one load."""

    invocations: int
    items = 1


@dataclass(frozen=True)
class Several(Candidate):
    """An invocation starts several loads, as one scalar load each leaves a GPU's memory half idle."""

    invocations: int
    items = 8


@planner
def flat(count: int, vector: int, device: DeviceFacts) -> list[Several | One]:
    several = Several(ceil_div(count, vector * Several.items))
    return ranked({several: vector == 1 and count >= 65536 and not device.software, One(ceil_div(count, vector)): True})


@dataclass(frozen=True)
class Rows(Candidate):
    """A workgroup holds one of a row's `shares` of picks, and serves them from a `window` of the row at a time."""

    threads: int
    items: int
    shares: int
    window: int


@planner
def gather(count: int, picks: int, rows: int, width: int, device: DeviceFacts) -> list[Rows | Several | One]:
    """For `count` elements in all, with so many `picks` among the `rows` of each block, which are `width` wide."""
    options: dict[Rows | Several | One, bool] = {}
    if width == 1 and count and rows:
        threads = min(device.max_threads, 1024)
        shares = ceil_div(picks, 32 * threads)
        windowed = Rows(threads, ceil_div(picks, shares * threads), shares, ceil_div(rows, ceil_div(rows, 32768)))
        options[windowed] = not device.software and 4096 < rows <= min(2 * picks, 98304) and count >= 1 << 21
    return ranked(options | dict.fromkeys(flat(count, 1, device), True))


@dataclass(frozen=True)
class Transposing(Candidate):
    """A workgroup turns a 64 x 64 block of a matrix."""

    groups: int


@dataclass(frozen=True)
class Gathering(Candidate):
    """For five or six dimensions, which are more than a map indexes in one launch."""

    groups: int


@dataclass(frozen=True)
class Map(Candidate):
    """The runtime indexes the elements."""


Copy = Transposing | Gathering | Map


@planner
def copy(shape: tuple[int, ...], aligned: bool, transposed: bool, device: DeviceFacts) -> list[Copy]:
    """The input can be read in vectors along its last dimension if `aligned`; if `transposed`, along the one before."""
    count = math.prod(shape)
    options: dict[Copy, bool] = {}
    if transposed and count and shape[-1] % 4 == 0:
        blocks = math.prod(shape[:-2]) * ceil_div(shape[-2], 64) * ceil_div(shape[-1], 64)
        options[Transposing(blocks)] = count >= 4096
    if 4 < len(shape) <= 6 and count % 4 == 0:
        options[Gathering(ceil_div(count, 4096))] = not aligned
    return ranked(options | {Map(): True})


def in_launches(sizes: list[int], most: int, bindings_each: int, device: DeviceFacts) -> list[list[int]]:
    """The numbers of the tensors that share each launch. A large one goes alone: it may take several bindings."""
    most = clip((device.max_bindings - 2) // bindings_each, 1, most)
    small = [index for index, size in enumerate(sizes) if size <= _SHARES_A_LAUNCH]
    alone = [[index] for index, size in enumerate(sizes) if size > _SHARES_A_LAUNCH]
    return alone + [small[start : start + most] for start in range(0, len(small), most)]


def rows_of_logits(classes: int, on_units: bool) -> int:
    """How many rows `linear_cross_entropy` takes at a time: whole tiles of a product. Matrix units need twice as many
    to keep them from waiting for the weights."""
    return max(LOGITS_AT_ONCE // max(classes, 1) // 128, 1) * (256 if on_units else 128)


def head_parts(rows: int, classes: int, features: int) -> tuple[int, int] | None:
    """The rows and the classes that `linear_cross_entropy` takes at a time, if a packed copy of its whole head would be
    large. Each chunk of rows packs the head again, so they are many."""
    if classes * features < LARGE_HEAD:
        return None
    step = ceil_div(rows, 128 * ceil_div(rows, 4096)) * 128
    parts = ceil_div(classes * max(step, features // 2), LOGITS_AT_ONCE)
    return step, ceil_div(classes, 32 * parts) * 32
