"""Queues kernel launches. This is the hot path of every op."""

from __future__ import annotations

import functools
import itertools
import math
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from opwright.errors import ArgumentError, LimitError
from opwright.runtime.device import current
from opwright.runtime.device.kernel import Kernel
from opwright.runtime.observe.observers import announce, count_flops, observers
from opwright.runtime.tensor import TensorBase, host
from opwright.runtime.tensor.geometry import Shape, expanded_strides, expands_to, merge_dimensions

_MAX_GROUPS = 65535  # along one axis of a dispatch
_MAP_RANK = 4
_LARGE = 1 << 16  # elements
_TURNS = 4


def launch(
    kernel: Kernel,
    tensors: Sequence[TensorBase | None],
    push: Sequence[Any],
    constants: tuple[Any, ...],
    groups: int,
    head: bytes = b"",
    shifts: Shape = (),
) -> None:
    """Queue `groups` workgroups. Tensors, push values and constants follow the kernel's declaration."""
    if groups <= 0:
        return
    parts: list[Any] = [kernel, constants]
    values = [groups]
    for tensor in tensors:
        if tensor is None:
            parts += (None, None)
            values.append(0)
        else:
            parts += (tensor._storage.block, tensor.dtype)
            values.append(tensor._offset)
    if shifts:
        for index, shift in enumerate(shifts, 1):
            values[index] += shift
    values += push
    device, key = current(), tuple(parts)
    bound = device.programs.bound.get(key) or device.programs.bind(key)
    if groups <= _MAX_GROUPS:
        command = (bound, head + pack(kernel, values), groups, 1)
    else:
        rows = -(-groups // _MAX_GROUPS)
        command = (bound, head + pack(kernel, values), -(-groups // rows), rows)
    if observers:
        announce(command, tensors, head, values)
    stream = device.stream
    stream.pending.append(command)
    stream.work += bound.work
    if len(stream.pending) >= stream.batch or stream.work > stream.most_work:
        stream.flush()


def launch_repeatedly(
    kernel: Kernel,
    tensors: Sequence[TensorBase | None],
    push: Sequence[Any],
    constants: tuple[Any, ...],
    groups: int,
    counter: str,
    times: int,
    flops: int = 0,
) -> None:
    """Queue a launch so many times, with the push constant `counter` counting from 0. `flops` are each one's.

    They are taken to share out one pass over the tensors, as the steps along a sequence do.
    """
    if groups <= 0 or times <= 0:
        return
    places = (part for x in tensors for part in ((None, None) if x is None else (x._storage.block, x.dtype)))
    device, key = current(), (kernel, constants, *places)
    bound = device.programs.bound.get(key) or device.programs.bind(key)
    values = [groups, *(0 if x is None else x._offset for x in tensors), *push]
    at, rows, stream = kernel.fields.index((counter, "u32")), -(-groups // _MAX_GROUPS), device.stream
    for turn in range(times):
        values[at] = turn
        command = (bound, pack(kernel, values), -(-groups // rows), rows)
        count_flops(flops)
        if observers:
            announce(command, tensors, b"", values.copy(), times)
        stream.pending.append(command)
        stream.work += bound.work // times
        if len(stream.pending) >= stream.batch or stream.work > stream.most_work:
            stream.flush()


def pack(kernel: Kernel, values: Sequence[Any]) -> bytes:
    try:
        return kernel.packer.pack(*values)
    except (struct.error, OverflowError):
        pass
    fitted = []
    for (name, kind), value in zip(kernel.fields, values, strict=True):
        low = -(2**31) if kind == "i32" else 0
        if kind in ("i32", "u32") and not (hasattr(value, "__index__") and low <= int(value) < low + 2**32):
            raise LimitError(f"{kernel.name}: the push constant '{name}' must fit {kind} (got {value!r})")
        fitted.append(host.saturate(float(value)) if kind == "f32" else value)
    return kernel.packer.pack(*fitted)


class _Piece(NamedTuple):
    """One dispatch of a map."""

    mode: tuple[int, int, Shape]
    """How many dimensions are indexed, how many loads of a binding an invocation makes, and each binding's width."""
    groups: int
    head: bytes
    shifts: Shape


def launch_map(
    kernel: Kernel, tensors: Sequence[TensorBase | None], push: Sequence[Any], constants: tuple[Any, ...], shape: Shape
) -> None:
    """Queue a map kernel once for each element of `shape`, to which every tensor is broadcast."""
    layouts: tuple[Any, ...] = ()
    for t in tensors:
        layouts += (None if t is None else (t.shape, t.strides, t._offset & 3),)
    for mode, groups, head, shifts in _plan(kernel, shape, layouts):
        launch(kernel, tensors, push, (*constants, mode), groups, head, shifts)


@functools.lru_cache(maxsize=4096)
def _plan(kernel: Kernel, shape: Shape, layouts: tuple[tuple[Shape, Shape, int] | None, ...]) -> list[_Piece]:
    for binding, layout in zip(kernel.bindings, layouts, strict=True):
        if layout and not (expands_to(layout[0], shape) if binding.access == "read" else layout[0] == shape):
            fault = "does not broadcast to" if binding.access == "read" else "is written, so it must have"
            raise ArgumentError(
                f"{kernel.label}: {binding.name}, of shape {list(layout[0])}, {fault} the result's shape {list(shape)}"
            )
    workgroup = int(kernel.workgroup)
    if 0 in shape:
        return []
    strides = [expanded_strides(*layout[:2], shape) if layout else (0,) * len(shape) for layout in layouts]
    dims = merge_dimensions(shape, strides) or [(1, (0,) * len(layouts))]
    # A push block holds four dimensions. The host loops over the shortest of any others.
    looped = sorted(range(len(dims) - 1), key=lambda d: dims[d][0])[: max(0, len(dims) - _MAP_RANK)]
    kept = [dim for index, dim in enumerate(dims) if index not in looped]
    extent, steps = kept[-1]
    aligned = 1 in steps and all(
        step == 0 or (step == 1 and layout and not layout[2] and all(outer[i] % 4 == 0 for _, outer in dims[:-1]))
        for i, (step, layout) in enumerate(zip(steps, layouts, strict=True))
    )
    tail = extent % 4
    if aligned and tail and len(dims) == 1 and extent >= _LARGE:
        past = tuple(step * (extent - tail) for step in steps)
        return [_piece(workgroup, [(extent - tail, steps)], 4, ()), _piece(workgroup, [(tail, steps)], 1, past)]
    vector = 4 if aligned and not tail else 1
    if not looped:
        return [_piece(workgroup, kept, vector, ())]
    return [
        _piece(
            workgroup,
            kept,
            vector,
            tuple(sum(at * dims[d][1][i] for at, d in zip(position, looped, strict=True)) for i in range(len(layouts))),
        )
        for position in itertools.product(*(range(dims[d][0]) for d in looped))
    ]


def _piece(workgroup: int, dims: list[tuple[int, Shape]], vector: int, shifts: Shape) -> _Piece:
    steps = dims[-1][1]
    count = math.prod(extent for extent, _ in dims)
    padded = [(1, (0,) * len(steps))] * (_MAP_RANK - len(dims)) + dims
    words = [count, *(extent for extent, _ in padded[1:])]
    for strides in zip(*(strides for _, strides in padded), strict=True):
        words += strides
    # Small maps share a program between ranks, as compiling one takes longer than the divisions that it would save.
    large = count >= _LARGE
    rank = len(dims) if large or len(dims) == 1 else _MAP_RANK
    turns = _TURNS if large and vector == 1 else 1
    mode = (rank, turns, tuple(vector if step else 1 for step in steps))
    return _Piece(mode, -(-count // (vector * turns * workgroup)), struct.pack(f"<{len(words)}I", *words), shifts)
