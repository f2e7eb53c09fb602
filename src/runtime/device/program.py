"""Compiled kernels and their bind groups, both cached.

A buffer larger than one binding is bound as several windows side by side, and the kernel's generated
loads and stores pick the window. So every kernel works past the binding limit without knowing of it.
"""

from __future__ import annotations

import functools
import re
import time
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from opwright._signals import passing_on_signals
from opwright.errors import (
    ArgumentError,
    DeviceError,
    IntegerOverflowError,
    KernelError,
    LimitError,
    OpwrightError,
    OutOfRangeError,
)
from opwright.runtime.backends import adapters
from opwright.runtime.backends.protocol import Adapter, Backend, Pipeline
from opwright.runtime.device import hooks, messages, shader
from opwright.runtime.device.kernel import Kernel
from opwright.runtime.device.pool import Block
from opwright.runtime.device.progress import Progress
from opwright.runtime.device.stream import BYTE_WORK, STATUS_BYTES, Stream
from opwright.runtime.dtypes import DType

_MAX_BIND_GROUPS = 16384
_MAX_PROGRAMS = 2048
_LOOP = re.compile(r"\b(for|while|loop)\s*[({]")


@dataclass(frozen=True)
class Program:
    """A kernel, specialised on its constants and on its tensors' dtypes."""

    pipeline: Pipeline
    reports: bool
    source: str


@dataclass(eq=False, slots=True)
class Bound:
    """A program with its buffers. `key` is (kernel, constants, block, dtype, block, dtype, ...)."""

    key: tuple[Any, ...]
    program: Program
    pipeline: Pipeline
    group: Any
    work: int
    """That of moving all its buffers once."""


class Programs:
    """A full cache drops its oldest entry."""

    def __init__(self, adapter: Adapter, backend: Backend, stream: Stream) -> None:
        self._adapter, self._backend, self._stream = adapter, backend, stream
        can_fix = "subgroup_size_control" in backend.directives
        self._fixed_subgroup = adapter.matrix.subgroup if adapter.matrix and can_fix else 0
        self.max_bindings = adapter.limits["max-storage-buffers-per-shader-stage"]
        self.max_binding_bytes = adapter.limits["max-storage-buffer-binding-size"]
        self.bound: OrderedDict[tuple[Any, ...], Bound] = OrderedDict()
        """Callers look here first, and call `bind` only for a key that is missing."""
        self.progress = Progress()
        self._program = functools.lru_cache(_MAX_PROGRAMS)(self._compile)

    def bind(self, key: tuple[Any, ...]) -> Bound:
        """Make and cache the bind group for a key of `Bound`, compiling the kernel if it is new."""
        kernel, constants, blocks, dtypes = key[0], key[1], key[2::2], key[3::2]
        windows = [self._windows(block) for block in blocks]
        program = self._program(kernel, constants, dtypes, tuple(map(len, windows)), self._window_bytes)
        ranges = [(block.buffer, *window) for block, group in zip(blocks, windows, strict=True) for window in group]
        if program.reports:
            ranges.append((self._stream.status, 0, STATUS_BYTES))
        if len(self.bound) >= _MAX_BIND_GROUPS:
            self.bound.popitem(last=False)
        group = self._backend.create_bind_group(program.pipeline, ranges)
        work = BYTE_WORK * sum(size for _, _, size in ranges)
        bound = self.bound[key] = Bound(key, program, program.pipeline, group, work)
        return bound

    @property
    def _window_bytes(self) -> int:
        return 1 << (self.max_binding_bytes.bit_length() - 1)

    def _windows(self, block: Block | None) -> list[tuple[int, int]]:
        if block is None or not block.size:
            return []
        step = block.size if block.size <= self.max_binding_bytes else self._window_bytes
        return [(start, min(step, block.size - start)) for start in range(0, block.size, step)]

    @passing_on_signals()
    def _compile(
        self,
        kernel: Kernel,
        values: Sequence[Any],
        dtypes: Sequence[DType | None],
        windows: Sequence[int],
        window_bytes: int,
    ) -> Program:
        began = time.perf_counter()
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

        context = {"matrix": self._adapter.matrix, **constants, **operands, "kernel": kernel.name}
        for name in {binding.item_of for binding in kernel.bindings} - {""}:
            context[name] = [operands[b.name] for b in kernel.bindings if b.item_of == name and operands[b.name]]
        text = hooks.body(kernel, context)
        code = re.sub(r"//.*", "", text)
        guard_loops = "llvmpipe" in self._adapter.name and _LOOP.search(code) is not None
        overflows = "report_overflow" in code
        reports = bool(kernel.status) or guard_loops or overflows
        if len(writable) + reports > self.max_bindings:
            raise LimitError(
                f"{kernel.name}: its tensors take {len(writable) + reports} bindings of at most "
                f"{self.max_binding_bytes} bytes (max-storage-buffer-binding-size), and the adapter has "
                f"{self.max_bindings} (max-storage-buffers-per-shader-stage)"
            )
        workgroup = constants.get(str(kernel.workgroup), kernel.workgroup)
        if self._adapter.api == "Metal" and workgroup > (most := adapters.max_threads(self._adapter)):
            raise LimitError(
                f"{kernel.label}: its workgroup has {workgroup} invocations, and Metal may skip one of over {most} "
                "in silence; size it by device.max_threads"
            )
        frame = {
            "kernel": kernel,
            "operands": [operand for operand in operands.values() if operand],
            "workgroup": workgroup,
            "rank": rank,
            "turns": turns,
            "immediates": self._backend.immediates,
            "window_bytes": window_bytes,
            "fixed_subgroup": self._fixed_subgroup if "subgroupMatrix" in code else 0,
            "subgroups": "subgroup_" in code,
            "status_binding": len(writable) if reports else None,
            "index_fault": self._stream.register_fault((kernel, "index"), lambda *seen: _index_fault(kernel, *seen))
            if kernel.status
            else None,
            "overflow_fault": self._stream.register_fault((kernel, "overflow"), lambda *_: _overflow_fault(kernel))
            if overflows
            else None,
            "loop_fault": self._stream.register_fault((kernel, "loop"), lambda *_: _loop_fault(kernel))
            if guard_loops
            else None,
        }
        source = text + shader.render(kernel, "prelude/module.wgsl", frame)
        later = kernel.library.namespace == "opwright" and not kernel.hooked  # a user's fault belongs at its call

        def build(wgsl: str) -> Pipeline:
            access = writable + [True] * reports
            return self._backend.create_pipeline(kernel.label, self._backend.directives + wgsl, access, later)

        try:
            pipeline = build(source)
        except KernelError as error:
            marked = hooks.body(kernel, context, True) + shader.render(kernel, "prelude/module.wgsl", frame, True)
            raise messages.explain(kernel, marked, str(error), build) from None
        self.progress.add(time.perf_counter() - began, 1)
        if pipeline.finish:
            pipeline.finish = self.progress.timed(pipeline.finish)
            self._stream.hold_back()
        return Program(pipeline, reports, self._backend.directives + source)


def _index_fault(kernel: Kernel, value: int, bound: int) -> OpwrightError:
    if bound == -1:  # from report_invalid
        return ArgumentError(kernel.status)
    return OutOfRangeError(f"{kernel.status} (got {value}, valid from 0 to {bound - 1})")


def _overflow_fault(kernel: Kernel) -> OpwrightError:
    return IntegerOverflowError(f"{kernel.overflow or kernel.label}: a result does not fit int32; use a float dtype")


def _loop_fault(kernel: Kernel) -> OpwrightError:
    guest = kernel.hooked.guest if kernel.hooked else kernel
    remedy = "use smaller inputs or a newer Mesa"
    if guest.library.namespace != "opwright":
        remedy = f"check that every loop in {guest.source} ends, and share a long one among invocations"
    return DeviceError(
        f"{kernel.name}: this adapter ends an invocation's loops after 65535 iterations and the kernel needed more, "
        "so its result is incomplete; " + remedy
    )
