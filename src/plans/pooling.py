"""Plans for pooling and resampling of [planes, height, width], by the kernels in kernels/convolution."""

from __future__ import annotations

import math
from dataclasses import dataclass

from opwright.plans.arithmetic import ceil_div
from opwright.plans.core import Candidate, DeviceFacts, planner, ranked

_NESTED_TAPS = 16384  # past so many, Mesa's cap on iterations leaves no room for an outer loop
_LARGEST_BOX = 64
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Strips(Candidate):
    """For small square windows that overlap. An invocation owns four neighbouring outputs in each of `rows`."""

    bands: int  # of so many rows, in a plane
    invocations: int
    rows = 4


@dataclass(frozen=True)
class Taps(Candidate):
    """An invocation owns one output of four planes, and goes through its window."""

    invocations: int
    size: int  # of a square window that is unrolled, or else 0
    flat: bool  # whether one loop goes through both axes


@dataclass(frozen=True)
class Nested(Candidate):
    """An invocation owns one input of four planes, and goes through the windows that cover it, a loop for each axis."""

    invocations: int
    flat = False


@dataclass(frozen=True)
class Flat(Candidate):
    """The same in one loop."""

    invocations: int
    flat = True


def in_strips(window: Shape, stride: Shape, padding: Shape, width: int, out_width: int) -> bool:
    """Whether windows with these settings, one for each axis, suit `Strips`."""
    square = all(first == second for first, second in (window, stride, padding))
    overlapping = stride[0] <= 2 and stride[0] < window[0] <= 5 and 0 <= 2 * padding[0] <= window[0]
    return square and overlapping and width > 0 and width % 4 == 0 and out_width % 4 == 0


def _strips(result: Shape) -> Strips:
    *planes, height, width = result
    bands = ceil_div(height, Strips.rows)
    return Strips(bands, math.prod(planes) * bands * width // 4)


def _fours(shape: Shape) -> int:
    *planes, height, width = shape
    return ceil_div(math.prod(planes), 4) * height * width


@planner
def sums(result: Shape, device: DeviceFacts) -> list[Strips]:
    return [_strips(result)]


@planner
def taps(result: Shape, window: Shape, device: DeviceFacts) -> list[Taps]:
    size = window[0] if window[0] == window[1] <= 3 else 0
    return [Taps(_fours(result), size, device.software and math.prod(window) > _NESTED_TAPS)]


@planner
def maxima(
    result: Shape, window: Shape, stride: Shape, padding: Shape, width: int, dense: bool, device: DeviceFacts
) -> list[Strips | Taps]:
    """The windows are `dense` if they have no dilation, and the input can be read in vectors."""
    (general,) = taps(result, window, device)
    if dense and in_strips(window, stride, padding, width, result[-1]):
        return ranked({_strips(result): not device.software, general: True})
    return [general]


@planner
def maxima_backward(result: Shape, window: Shape, stride: Shape, device: DeviceFacts) -> list[Flat | Nested]:
    crowded = device.software and math.prod(window) > _NESTED_TAPS * math.prod(stride)
    return ranked({Flat(_fours(result)): crowded, Nested(_fours(result)): True})


@dataclass(frozen=True)
class Resampling(Candidate):
    taps_y: int  # 0 if it loops
    taps_x: int
    together: int  # planes of an invocation
    invocations: int


@dataclass(frozen=True)
class Sliding(Resampling):
    """For enlarging. An invocation owns `v` columns of `depth` rows, which share their inputs."""

    v: int
    depth: int
    bands: int


@dataclass(frozen=True)
class Unrolled(Resampling):
    """An invocation owns one output of each of its planes."""

    flat = False


@dataclass(frozen=True)
class Looped(Resampling):
    """The same, for boxes of any size."""

    flat: bool


@planner
def resample(
    result: Shape, height: int, taps_y: int, taps_x: int, vector: int, device: DeviceFacts
) -> list[Sliding | Unrolled | Looped]:
    """`height` is the input's."""
    planes, rows, columns = result
    options: dict[Sliding | Unrolled | Looped, bool] = {}
    if 0 < taps_y <= 4 and 0 < taps_x <= 4:
        together, depth = 8 // vector, 4 if taps_y == 1 else 8
        bands = ceil_div(rows, depth)
        invocations = ceil_div(planes, together) * bands * columns // vector
        sliding = Sliding(taps_y, taps_x, together, invocations, vector, depth, bands)
        options[sliding] = not device.software and rows > height
    if taps_y * taps_x <= 16:
        together = 16 if planes >= 64 else 4
        options[Unrolled(taps_y, taps_x, together, ceil_div(planes, together) * rows * columns)] = not device.software
    return ranked(options | {Looped(0, 0, 4, _fours(result), device.software and taps_y * taps_x > _NESTED_TAPS): True})


def in_two_passes(taps_y: int, taps_x: int) -> bool:
    """Whether a box is so large that each axis should be resampled by a launch of its own."""
    return taps_y * taps_x > _LARGEST_BOX and taps_y > 1
