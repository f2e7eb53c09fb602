"""Average pooling and interpolation, as a banded matrix along each of an image's two axes.

The host builds the matrices once for each geometry. The gradient applies their transposes.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.plans import pooling
from opwright.runtime.v1 import check, float32, functions


class Axis(NamedTuple):
    """How `target` outputs are made from `source` inputs."""

    kind: str
    source: int
    target: int
    settings: tuple[Any, ...] = ()


def _boxes(low: NDArray[Any], high: NDArray[Any], weights: NDArray[Any]) -> tuple[NDArray[Any], ...]:
    counts = np.maximum(high - low, 0)
    outputs = np.repeat(np.arange(len(low)), counts)
    return outputs, low[outputs] + np.arange(len(outputs)) - (np.cumsum(counts) - counts)[outputs], weights[outputs]


def _cubic(distance: NDArray[Any], a: float) -> NDArray[Any]:
    """Keys's cubic filter, which is sharper for a lower `a`."""
    near, far = np.polyval([a + 2, -a - 3, 0, 1], distance), a * np.polyval([1, -5, 8, -4], distance)
    return np.where(distance <= 1, near, far * (distance < 2))


def _antialiased(cubic: bool, source: int, target: int, step: float) -> tuple[NDArray[Any], ...]:
    """A filter that is as many times wider as the image shrinks. What falls outside the image is left out."""
    centres, width = (np.arange(target) + 0.5) * step, max(step, 1)
    low, high = (np.clip((centres + side * width * (1 + cubic) + 0.5).astype(int), 0, source) for side in (-1, 1))
    outputs, inputs, centres = _boxes(low, high, centres)
    distance = np.abs(inputs + 0.5 - centres) / width
    weights = _cubic(distance, -0.5) if cubic else np.maximum(1 - distance, 0)
    return outputs, inputs, weights / np.bincount(outputs, weights)[outputs]


def _entries(axis: Axis) -> tuple[NDArray[Any], ...]:
    """The matrix as (output, input, weight) for each entry. Entries of one place add up."""
    kind, source, target, settings = axis
    at = np.arange(target)
    if kind == "window":
        size, stride, padding, count_padding, divisor = settings
        low, high = at * stride - padding, np.minimum(at * stride - padding + size, source + padding)
        inside = np.maximum(low, 0), np.minimum(high, source)
        counts = high - low if count_padding else inside[1] - inside[0]
        return _boxes(*inside, 1 / (np.full(target, divisor) if divisor else counts))
    if kind == "area":
        low, high = at * source // max(target, 1), -(-(at + 1) * source // max(target, 1))
        return _boxes(low, high, 1 / (high - low))
    step, corners, antialias = settings
    if antialias:
        return _antialiased(kind == "bicubic", source, target, step)
    if kind in ("nearest", "nearest-exact"):  # in float32, so that a tie falls as it does in PyTorch
        places = (at.astype(np.float32) + np.float32(0.5 * (kind != "nearest"))) * np.float32(step)
        return at, np.minimum(places.astype(int), source - 1), np.ones(target)
    places = at * step if corners else (at + 0.5) * step - 0.5
    if kind == "bicubic":
        inputs = np.floor(places).astype(int) + np.arange(-1, 3)[:, None]
        return np.tile(at, 4), np.clip(inputs, 0, source - 1).ravel(), _cubic(np.abs(inputs - places), -0.75).ravel()
    places = np.clip(places, 0, source - 1)
    low = places.astype(int)
    return np.tile(at, 2), np.r_[low, np.minimum(low + 1, source - 1)], np.r_[1 - (places - low), places - low]


def _band(axis: Axis, transposed: bool, spans: bool) -> NDArray[Any]:
    """Each output's first input and count, as two rows; or the weights, as [tap, output]."""
    outputs, inputs, weights = _entries(axis)
    if transposed:  # the zeros at a clamped edge would widen every box
        outputs, inputs, weights = (part[weights != 0] for part in (inputs, outputs, weights))
    size = axis.source if transposed else axis.target
    first, end = np.full(size, 2**31 - 1), np.zeros(size, int)
    np.minimum.at(first, outputs, inputs)
    np.maximum.at(end, outputs, inputs + 1)
    first = np.minimum(first, end)
    if spans:
        return np.stack([first, end - first]).astype(np.int32)
    table = np.zeros(((end - first).max(initial=0), size))
    np.add.at(table, (inputs - first[outputs], outputs), weights)
    return table


def _tables(axis: Axis, transposed: bool) -> tuple[Tensor, Tensor]:
    spans, weights = (functions.table(Tensor, _band, axis, transposed, spans) for spans in (True, False))
    return spans, weights


def _overlap(axes: Sequence[Axis]) -> bool:
    """Whether these are the small overlapping windows that have a kernel of their own."""
    if any(axis.kind != "window" for axis in axes):
        return False
    window, stride, padding, *_ = zip(*(axis.settings for axis in axes), strict=True)
    return pooling.in_strips(window, stride, padding, axes[1].source, axes[1].target)


def apply(input: Tensor, axes: Sequence[Axis], transposed: bool = False) -> Tensor:
    """Resample the last one or two dimensions."""
    leading, sizes = input.shape[: -len(axes)], input.shape[-len(axes) :]
    rows, columns = (_tables(axis, transposed) for axis in (Axis("area", 1, 1), *axes)[-2:])
    image = ops.reshape(input, (math.prod(leading), math.prod(sizes[:-1]), sizes[-1]))
    if not transposed and _overlap(axes):
        result = ops.sum_windows(image, rows[1], columns[1], *axes[0].settings[:3])
        return ops.view(result, (*leading, *result.shape[1:]))
    if pooling.in_two_passes(len(rows[1]), len(columns[1])):
        image = ops.resample(image, *rows, *_tables(Axis("area", sizes[-1], sizes[-1]), False), float32)
        rows = _tables(Axis("area", image.shape[1], image.shape[1]), False)
    result = ops.resample(image, *rows, *columns, input.dtype)
    return ops.view(result, (*leading, *result.shape[-len(axes) :]))


def windows(
    source: Sequence[int],
    target: Sequence[int],
    size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    count_padding: bool,
    divisor: int | None,
) -> list[Axis]:
    divisors = (divisor, 1) if divisor else (0, 0)
    return [
        Axis("window", source[d], target[d], (size[d], stride[d], padding[d], count_padding, divisors[d]))
        for d in (0, 1)
    ]


def scalings(
    source: Sequence[int],
    target: Sequence[int],
    mode: str,
    corners: bool = False,
    factors: Sequence[float] = (),
    antialias: bool = False,
) -> list[Axis]:
    """With no `factors`, the scale follows from the sizes."""

    def axis(d: int) -> Axis:
        if corners:
            step = (source[d] - 1) / (target[d] - 1) if target[d] > 1 else 0
        else:
            kept = mode.endswith("linear") and source[d] == target[d]  # PyTorch then ignores the factor
            step = 1 / factors[d] if factors and not kept else source[d] / max(target[d], 1)
        return Axis(mode, source[d], target[d], (step, corners, antialias))

    return [axis(d) for d in range(len(source))]


def adaptive_size(op: str, output_size: Any, image: Sequence[int]) -> tuple[int, ...]:
    """An extent for each axis of the image."""
    sizes = output_size if isinstance(output_size, tuple | list) else [check.integer(op, "output_size", output_size)]
    if len(sizes) not in (1, len(image)):
        raise check.failure(op, "output_size must be one number, or one for each axis", output_size=output_size)
    pairs = zip(image, itertools.cycle(sizes))
    return tuple(extent if size is None else check.integer(op, "output_size", size) for extent, size in pairs)
