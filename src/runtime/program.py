"""Compiled kernels and their bind groups, both cached.

A buffer larger than one binding is bound as several windows side by side, and the kernel's generated
loads and stores pick the window. So every kernel works past the binding limit without knowing of it.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from opwright.errors import ArgumentError, DeviceError, KernelError, LimitError, OpwrightError, OutOfRangeError
from opwright.runtime import shader
from opwright.runtime.backend import Pipeline
from opwright.runtime.device import Device
from opwright.runtime.dtypes import DType
from opwright.runtime.kernel import Kernel
from opwright.runtime.memory import Block
from opwright.runtime.stream import STATUS_BYTES
from opwright.runtime.workgroup_memory import workgroup_bytes

_MAX_BIND_GROUPS = 16384
_MAX_PROGRAMS = 2048
_LOOP = re.compile(r"\b(for|while|loop)\s*[({]")


@dataclass(frozen=True)
class Program:
    """A kernel, specialised on its constants and on its tensors' dtypes."""

    pipeline: Pipeline
    reports: bool


@dataclass(eq=False, slots=True)
class Bound:
    """A program with its buffers. `key` is (kernel, constants, block, dtype, block, dtype, ...)."""

    key: tuple[Any, ...]
    program: Program
    pipeline: Any
    group: Any


def bind(device: Device, key: tuple[Any, ...]) -> Bound:
    """Make and cache the bind group for a key of `Bound`, compiling the kernel if it is new."""
    kernel, constants, blocks, dtypes = key[0], key[1], key[2::2], key[3::2]
    windows = [_windows(device, block) for block in blocks]
    signature = (kernel, constants, dtypes, tuple(map(len, windows)), device.max_binding_bytes)
    program = device.programs.get(signature)
    if program is None:
        if len(device.programs) >= _MAX_PROGRAMS:
            device.programs.clear()
        program = device.programs[signature] = _compile(device, kernel, constants, dtypes, list(map(len, windows)))
    ranges = [(block.buffer, *window) for block, group in zip(blocks, windows, strict=True) for window in group]
    if program.reports:
        ranges.append((device.stream.status, 0, STATUS_BYTES))
    if len(device.bound) >= _MAX_BIND_GROUPS:
        device.bound.clear()
    group = device.backend.create_bind_group(program.pipeline, ranges)
    bound = device.bound[key] = Bound(key, program, program.pipeline.handle, group)
    return bound


def _window_bytes(device: Device) -> int:
    return 1 << (device.max_binding_bytes.bit_length() - 1)


def _windows(device: Device, block: Block | None) -> list[tuple[int, int]]:
    if block is None or not block.size:
        return []
    step = block.size if block.size <= device.max_binding_bytes else _window_bytes(device)
    return [(start, min(step, block.size - start)) for start in range(0, block.size, step)]


def _compile(
    device: Device, kernel: Kernel, values: Sequence[Any], dtypes: Sequence[DType | None], windows: Sequence[int]
) -> Program:
    constants = dict(zip(kernel.constants, values, strict=False))
    rank, turns, vectors = (
        values[-1] if kernel.map else (1, 1, [constants.get(str(b.vector), b.vector) for b in kernel.bindings])
    )
    operands: dict[str, shader.Operand | None] = {}
    writable: list[bool] = []
    for binding, dtype, count, vector in zip(kernel.bindings, dtypes, windows, vectors, strict=True):
        operands[binding.name] = (
            None
            if dtype is None
            else shader.Operand(binding.name, binding.access, dtype.name, vector, count, len(writable))
        )
        writable += [binding.access != "read"] * count

    context = {**constants, **operands, "kernel": kernel.name}
    body = f"{kernel.source}#{kernel.name}"
    text = shader.render(kernel, body, context)
    code = re.sub(r"//.*", "", text)
    guard_loops = "llvmpipe" in device.adapter.name and _LOOP.search(code) is not None
    reports = bool(kernel.status) or guard_loops
    if len(writable) + reports > device.max_bindings:
        raise LimitError(
            f"{kernel.name}: its tensors take {len(writable) + reports} bindings of at most {device.max_binding_bytes} "
            f"bytes (max-storage-buffer-binding-size), and the adapter has {device.max_bindings} "
            "(max-storage-buffers-per-shader-stage)"
        )
    frame = {
        "kernel": kernel,
        "operands": [operand for operand in operands.values() if operand],
        "workgroup": constants.get(str(kernel.workgroup), kernel.workgroup),
        "rank": rank,
        "turns": turns,
        "immediates": device.backend.immediates,
        "window_bytes": _window_bytes(device),
        "subgroups": "subgroup_" in code,
        "status_binding": len(writable) if reports else None,
        "index_fault": device.stream.register_fault((kernel, "index"), lambda *seen: _index_fault(kernel, *seen))
        if kernel.status
        else None,
        "loop_fault": device.stream.register_fault((kernel, "loop"), lambda *_: _loop_fault(kernel))
        if guard_loops
        else None,
    }
    source = text + shader.render(kernel, "prelude/module.wgsl", frame)
    if (shared := workgroup_bytes(source)) > device.shared_bytes:
        raise LimitError(
            f"{kernel.name}: it takes {shared} bytes of workgroup memory, and the adapter has {device.shared_bytes} "
            "(max-compute-workgroup-storage-size)"
        )
    try:
        pipeline = device.backend.create_pipeline(kernel.label, source, writable + [True] * reports)
    except KernelError as error:
        marked = shader.render(kernel, body, context, True) + shader.render(kernel, "prelude/module.wgsl", frame, True)
        raise shader.explain(kernel, marked, str(error)) from None
    return Program(pipeline, reports)


def _index_fault(kernel: Kernel, value: int, bound: int) -> OpwrightError:
    if bound == -1:  # from report_invalid
        return ArgumentError(kernel.status)
    return OutOfRangeError(f"{kernel.status} (got {value}, valid from 0 to {bound - 1})")


def _loop_fault(kernel: Kernel) -> OpwrightError:
    return DeviceError(
        f"{kernel.name}: this adapter ends an invocation's loops after 65535 iterations and the kernel needed more, "
        "so its result is incomplete; use smaller inputs or a newer Mesa"
    )
