"""Arithmetic on shapes and strides."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

Shape = tuple[int, ...]


def dense_strides(shape: Shape) -> Shape:
    """The strides of a row-major tensor."""
    strides, step = [], 1
    for extent in reversed(shape):
        strides.append(step)
        step *= max(extent, 1)
    return tuple(reversed(strides))


def is_dense(shape: Shape, strides: Shape) -> bool:
    return 0 in shape or all(n == 1 or s == d for n, s, d in zip(shape, strides, dense_strides(shape), strict=True))


def span(shape: Shape, strides: Shape) -> int:
    """How many elements of memory lie from a tensor's first to its last."""
    return 0 if 0 in shape else 1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))


@functools.lru_cache(maxsize=4096)
def may_overlap(shape: Shape, strides: Shape) -> bool:
    """False if each dimension steps past all that the finer ones reach, so that no two elements share memory."""
    reach = 0
    for step, n in sorted(zip(strides, shape, strict=True)):
        if n > 1 and step <= reach:
            return 0 not in shape
        reach += (n - 1) * step
    return False


@functools.lru_cache(maxsize=4096)
def broadcastable(*shapes: Shape) -> bool:
    whole = broadcast(*shapes)
    return all(expands_to(shape, whole) for shape in shapes)


@functools.lru_cache(maxsize=4096)
def broadcast(*shapes: Shape) -> Shape:
    """The shape that broadcastable shapes share."""
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    return tuple(next((n for n in extents if n != 1), 1) for extents in zip(*padded, strict=True))


def expands_to(shape: Shape, target: Shape) -> bool:
    """Whether `shape` broadcasts to exactly `target`."""
    if shape == target or not shape:
        return True
    return len(shape) <= len(target) and all(n in (1, t) for n, t in zip(shape, target[-len(shape) :], strict=True))


def expanded_strides(shape: Shape, strides: Shape, target: Shape) -> Shape:
    """The strides that read a tensor as if it were broadcast to `target`."""
    return (0,) * (len(target) - len(shape)) + tuple(0 if n == 1 else s for n, s in zip(shape, strides, strict=True))


def merge_dimensions(shape: Shape, strides: Sequence[Shape]) -> list[tuple[int, Shape]]:
    """Drop dimensions of one, and join neighbours that every tensor steps through evenly.

    Returns (extent, each tensor's stride) for each dimension that is left, outermost first.
    """
    merged: list[tuple[int, Shape]] = []
    for extent, steps in zip(shape, zip(*strides, strict=True), strict=True):
        if extent == 1:
            continue
        if merged and merged[-1][1] == tuple(step * extent for step in steps):
            extent *= merged.pop()[0]
        merged.append((extent, steps))
    return merged


def resolve_shape(shape: Shape, count: int) -> Shape:
    """Replace one -1 in `shape` with the extent that gives `count` elements, where there is one."""
    known = -math.prod(shape)
    if shape.count(-1) != 1 or known <= 0 or count % known:
        return shape
    return tuple(count // known if n == -1 else n for n in shape)


def can_restride(shape: Shape, strides: Shape, target: Shape) -> bool:
    """Whether a tensor can take the shape `target`, of as many elements, without a copy."""
    return len(restride(shape, strides, target)) == len(target)


@functools.lru_cache(maxsize=4096)
def restride(shape: Shape, strides: Shape, target: Shape) -> Shape:
    """The strides that give a tensor the shape `target`, or () if no strides do."""
    if is_dense(shape, strides):
        return dense_strides(target)
    runs = merge_dimensions(shape, [strides])
    result, left, step = [], 1, 1
    for extent in reversed(target):
        if left == 1 and extent != 1:
            left, (step,) = runs.pop()
        if left % extent:
            return ()
        result.append(step)
        left //= extent
        step *= extent
    return tuple(reversed(result))
