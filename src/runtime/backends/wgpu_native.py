"""The one module that talks to wgpu.

Objects that are made once go through wgpu-py. Bind groups, dispatches and reads call wgpu-native's
C entry points through wgpu-py's cffi handle, which costs a third of the host time.

wgpu-native panics at any error in a submit or a wait, which ends the process. So buffers are released and
never destroyed, since a submit that uses a destroyed buffer is such an error.
"""

from __future__ import annotations

import ctypes
import logging
import os
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any

import wgpu
from wgpu.backends.wgpu_native._api import libf as checked
from wgpu.backends.wgpu_native._ffi import ffi, lib

from opwright.errors import DeviceError, KernelError, OutOfMemoryError
from opwright.runtime.backends.protocol import PUSH_BYTES, Adapter, Buffer, Claim, Command, Pipeline

_UNIFORM_STRIDE = 256
_IN_FLIGHT = 64  # submits that the host may run ahead of the device
_STAGING_BYTES = 16 << 20
_USAGE = wgpu.BufferUsage


def _skip_exit_handlers() -> None:
    """Once Python has finished, flush C's files and end the process. The handlers added last run first."""
    if hasattr(libc := ctypes.CDLL(None), "on_exit"):
        libc.on_exit(libc._exit, None)
        libc.__cxa_atexit(libc.fflush, None, None)


def _never_close() -> None:
    """For a driver that cannot be waited for."""
    for owner in (wgpu.GPUObjectBase, wgpu.GPUAdapter, wgpu.GPUBuffer):
        owner.__del__ = lambda _: None


class _Drivers:
    """A fork copies the drivers' state but not their threads, so the child can neither use nor close anything."""

    loaded = False
    forked = False

    @classmethod
    def abandon(cls) -> None:
        if cls.loaded:
            cls.forked = True
            _never_close()
            _skip_exit_handlers()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_Drivers.abandon)


def list_adapters() -> list[Adapter]:
    if _Drivers.forked:
        raise DeviceError(
            "a forked process cannot use the GPU once its parent has; "
            "start it with multiprocessing.get_context('spawn'), or fork before the first op"
        )
    _Drivers.loaded = True
    quiet = "XDG_RUNTIME_DIR" not in os.environ  # Mesa prints errors without it
    if quiet:
        os.environ["XDG_RUNTIME_DIR"] = tempfile.gettempdir()
    try:
        found = wgpu.gpu.enumerate_adapters_sync()
    finally:
        if quiet:
            del os.environ["XDG_RUNTIME_DIR"]
    return [
        Adapter(
            name=one.info["device"],
            driver=f"{one.info['vendor']} {one.info['description']}".strip(),
            api=one.info["backend_type"],
            kind=one.info["adapter_type"],
            features=frozenset(one.features),
            limits=dict(one.limits),
            handle=one,
        )
        for one in found
    ]


class _LossWatch(logging.Filter):
    """wgpu reports a lost device in its log, or as a validation error, during the call that meets it. Submitting after
    that would abort.
    """

    def __init__(self) -> None:
        super().__init__()
        self._thread = threading.local()
        self.failure = ""

    def filter(self, record: logging.LogRecord) -> bool:
        text = str(record.msg)
        if not getattr(self._thread, "calling", False) or not text.startswith(
            ("DEVICE LOST", "The WGPU device was lost")
        ):
            return True
        self._note_loss()
        return False

    def _note_loss(self) -> None:
        self.failure = (
            "the device was lost, and its tensors with it; restart the program. A driver reset, or a launch "
            "that ran past the system's time limit, can cause this"
        )
        _never_close()

    def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            self._thread.calling = True
            result = None if self.failure else function(*args, **kwargs)
        except wgpu.GPUError as error:
            if str(error.message).rstrip().endswith("Parent device is lost"):
                self._note_loss()
            elif not self.failure:
                raise
        finally:
            self._thread.calling = False
        if self.failure:
            raise DeviceError(self.failure)
        return result


class WgpuBackend:
    """An open device and its queue. Callers serialise `submit`, `read` and `write`."""

    def __init__(self, adapter: Adapter, features: Sequence[str]) -> None:
        try:
            self._device = adapter.handle.request_device_sync(
                required_features=list(features), required_limits=adapter.limits
            )
        except (RuntimeError, wgpu.GPUError) as error:
            raise DeviceError(f"cannot open the adapter {adapter.description}: {error}") from error
        self.immediates = "immediates" in features
        self._handle = self._device._internal
        self._queue = self._device.queue._internal
        self._submitted: deque[int] = deque()
        self._watch = _LossWatch()
        logging.getLogger("wgpu").addFilter(self._watch)
        self._unless_lost = self._watch.call
        self._staging: Buffer = None
        self._uniforms: Buffer = None
        self._uniform_group: Any = None
        uniform = {"type": "uniform", "has_dynamic_offset": True}
        self._uniform_layout = self._device.create_bind_group_layout(
            entries=[{"binding": 0, "visibility": wgpu.ShaderStage.COMPUTE, "buffer": uniform}]
        )
        self._mapped: list[int] = []
        # Python code in a callback would swallow a Ctrl-C. This one ignores all arguments but the status.
        self._note_mapped = ffi.callback("void(WGPUMapAsyncStatus)", self._mapped.append)
        self._on_mapped = ffi.cast("WGPUBufferMapCallback", self._note_mapped)

    def create_buffer(self, size: int) -> Buffer:
        try:
            usage = _USAGE.STORAGE | _USAGE.COPY_SRC | _USAGE.COPY_DST
            return self._unless_lost(self._device.create_buffer, size=size, usage=usage)
        except wgpu.GPUError as error:
            raise OutOfMemoryError(str(error)) from error

    def create_pipeline(self, label: str, source: str, writable: Sequence[bool]) -> Pipeline:
        try:
            pipeline: Pipeline = self._unless_lost(self._compile, label, source, writable)
        except wgpu.GPUError as error:
            raise KernelError(str(error.message)) from None
        return pipeline

    def _compile(self, label: str, source: str, writable: Sequence[bool]) -> Pipeline:
        device = self._device
        entries = [
            {
                "binding": index,
                "visibility": wgpu.ShaderStage.COMPUTE,
                "buffer": {"type": "storage" if write else "read-only-storage"},
            }
            for index, write in enumerate(writable)
        ]
        module = device.create_shader_module(label=label, code=source)
        group = device.create_bind_group_layout(entries=entries)
        if self.immediates:
            layout = device.create_pipeline_layout(bind_group_layouts=[group], immediate_size=PUSH_BYTES)
        else:
            layout = device.create_pipeline_layout(bind_group_layouts=[group, self._uniform_layout])
        pipeline = device.create_compute_pipeline(
            label=label, layout=layout, compute={"module": module, "entry_point": "entry_point"}
        )
        return Pipeline(pipeline, pipeline._internal, group)

    def create_bind_group(self, pipeline: Pipeline, ranges: Sequence[tuple[Buffer, int, int]]) -> Any:
        """Bind (buffer, byte offset, byte size) ranges, in order."""
        entries = ffi.new("WGPUBindGroupEntry[]", len(ranges))
        for index, (buffer, offset, size) in enumerate(ranges):
            entry = entries[index]
            entry.binding, entry.buffer, entry.offset, entry.size = index, buffer._internal, offset, size
        descriptor = ffi.new("WGPUBindGroupDescriptor *")
        descriptor.layout, descriptor.entryCount, descriptor.entries = pipeline.layout._internal, len(ranges), entries
        try:
            group = self._unless_lost(checked.wgpuDeviceCreateBindGroup, self._handle, descriptor)
            return ffi.gc(group, lib.wgpuBindGroupRelease)
        except wgpu.GPUError as error:
            raise DeviceError(f"the device refused a bind group: {error}") from error

    def submit(self, commands: Sequence[Command], claim: Claim) -> None:
        """Queue dispatches and return without waiting for them."""
        self._stage_uniforms(commands)
        encoder = self._encoder()
        self._encode(encoder, commands, ffi.NULL, 0)
        self._finish(encoder, claim)

    def submit_timed(self, commands: Sequence[Command], claim: Claim) -> list[tuple[float, float]]:
        """Run dispatches, a pass each, and return when each began and ended, in nanoseconds."""
        self._stage_uniforms(commands)
        count = 2 * len(commands)
        queries = self._unless_lost(self._device.create_query_set, type="timestamp", count=count)
        usage = _USAGE.QUERY_RESOLVE | _USAGE.COPY_SRC
        resolved = self._unless_lost(self._device.create_buffer, size=8 * count, usage=usage)
        encoder = self._encoder()
        for index, command in enumerate(commands):
            writes = ffi.new("WGPUPassTimestampWrites *")
            writes.querySet = queries._internal
            writes.beginningOfPassWriteIndex, writes.endOfPassWriteIndex = 2 * index, 2 * index + 1
            self._encode(encoder, [command], ffi.new("WGPUComputePassDescriptor *", {"timestampWrites": writes}), index)
        lib.wgpuCommandEncoderResolveQuerySet(encoder, queries._internal, 0, count, resolved._internal, 0)
        self._finish(encoder, claim)
        ticks = memoryview(self.read([(resolved, 0, 8 * count)])).cast("Q")
        period = lib.wgpuQueueGetTimestampPeriod(self._queue)
        return [(ticks[i] * period, ticks[i + 1] * period) for i in range(0, count, 2)]

    def write(self, buffer: Buffer, data: memoryview) -> None:
        """Fill the start of a buffer, after everything submitted so far. The length is a multiple of 4."""
        for start in range(0, len(data), _STAGING_BYTES):
            piece = data[start : start + _STAGING_BYTES]
            self._unless_lost(
                checked.wgpuQueueWriteBuffer, self._queue, buffer._internal, start, ffi.from_buffer(piece), len(piece)
            )
            if len(data) > _STAGING_BYTES:  # the queue holds a copy of each piece until it has run
                self.wait()

    def read(self, ranges: Sequence[tuple[Buffer, int, int]]) -> bytearray:
        """Wait for the queue and return (buffer, byte offset, byte size) ranges, end to end."""
        result = bytearray(sum(size for _, _, size in ranges))
        view, held = memoryview(result), 0
        pieces: list[tuple[Buffer, int, int]] = []
        for buffer, offset, size in ranges:
            for start in range(0, size, _STAGING_BYTES):
                length = min(size - start, _STAGING_BYTES)
                if held + length > _STAGING_BYTES:
                    self._read_staged(pieces, view[:held])
                    view, held, pieces = view[held:], 0, []
                pieces.append((buffer, offset + start, length))
                held += length
        self._read_staged(pieces, view)
        return result

    def wait(self) -> None:
        self._finish(self._encoder())  # pending writes travel with a submit
        self._guarded(self._polling())
        self._submitted.clear()

    def _polling(self, submit: Any = ffi.NULL) -> Iterator[object]:
        return map(lib.wgpuDevicePoll, [self._handle], [True], [submit])

    def _guarded(self, steps: Iterator[object]) -> None:
        """The steps run with no Python code between them, so no signal handler does."""
        self._unless_lost(deque, steps, 0)

    def _encoder(self) -> Any:
        encoder = self._unless_lost(lib.wgpuDeviceCreateCommandEncoder, self._handle, ffi.NULL)
        return ffi.gc(encoder, lib.wgpuCommandEncoderRelease)

    def _stage_uniforms(self, commands: Sequence[Command]) -> None:
        """Without push constants, each dispatch reads its block from a slot of one uniform buffer."""
        if self.immediates or not commands:
            return
        data = b"".join(command[1].ljust(_UNIFORM_STRIDE, b"\0") for command in commands)
        if self._uniforms is None or self._uniforms.size < len(data):
            usage = _USAGE.UNIFORM | _USAGE.COPY_DST
            uniforms = self._unless_lost(self._device.create_buffer, size=2 * len(data), usage=usage)
            entry = {"binding": 0, "resource": {"buffer": uniforms, "offset": 0, "size": PUSH_BYTES}}
            group = self._unless_lost(self._device.create_bind_group, layout=self._uniform_layout, entries=[entry])
            self._uniforms, self._uniform_group = uniforms, group
        self.write(self._uniforms, memoryview(data))

    def _encode(self, encoder: Any, commands: Sequence[Command], descriptor: Any, first_slot: int) -> None:
        set_pipeline, set_group = lib.wgpuComputePassEncoderSetPipeline, lib.wgpuComputePassEncoderSetBindGroup
        set_push, dispatch = lib.wgpuComputePassEncoderSetImmediates, lib.wgpuComputePassEncoderDispatchWorkgroups
        null, immediates, current = ffi.NULL, self.immediates, None
        compute = lib.wgpuCommandEncoderBeginComputePass(encoder, descriptor)
        try:
            for slot, (bound, push, x, y) in enumerate(commands, first_slot):
                if bound.pipeline is not current:
                    current = bound.pipeline
                    set_pipeline(compute, current)
                set_group(compute, 0, bound.group, 0, null)
                if immediates:
                    set_push(compute, 0, push, len(push))
                else:
                    set_group(compute, 1, self._uniform_group._internal, 1, [slot * _UNIFORM_STRIDE])
                dispatch(compute, x, y, 1)
        finally:
            lib.wgpuComputePassEncoderEnd(compute)
            lib.wgpuComputePassEncoderRelease(compute)

    def _finish(self, encoder: Any, claim: Claim = (True,)) -> None:
        try:  # validation errors surface here; submitting an invalid buffer would abort
            finished = self._unless_lost(checked.wgpuCommandEncoderFinish, encoder, ffi.NULL)
        except wgpu.GPUError as error:
            raise DeviceError(f"the device refused a batch of launches: {error}") from error
        buffer = ffi.gc(finished, lib.wgpuCommandBufferRelease)
        submitting = map(self._submitted.append, map(lib.wgpuQueueSubmitForIndex, [self._queue], [1], [[buffer]]))
        self._guarded(zip(claim, submitting, strict=False))
        if len(self._submitted) > _IN_FLIGHT:
            self._guarded(self._polling([self._submitted.popleft()]))

    def _read_staged(self, pieces: Sequence[tuple[Buffer, int, int]], into: memoryview) -> None:
        # Taken out while it is mapped, so that an interrupted read cannot leave a mapped buffer for the next.
        staging, self._staging = self._staging, None
        if staging is None:
            staging = self._unless_lost(
                self._device.create_buffer, size=_STAGING_BYTES, usage=_USAGE.MAP_READ | _USAGE.COPY_DST
            )
        encoder, size = self._encoder(), 0
        for buffer, offset, length in pieces:
            lib.wgpuCommandEncoderCopyBufferToBuffer(encoder, buffer._internal, offset, staging._internal, size, length)
            size += length
        self._finish(encoder)
        request = {"mode": lib.WGPUCallbackMode_AllowProcessEvents, "callback": self._on_mapped}
        mapping = map(lib.wgpuBufferMapAsync, [staging._internal], [wgpu.MapMode.READ], [0], [size], [request])
        self._guarded(chain(map(list.clear, [self._mapped]), mapping, self._polling()))
        while not self._mapped:
            self._guarded(self._polling())
        self._submitted.clear()
        if self._mapped != [lib.WGPUMapAsyncStatus_Success]:
            raise DeviceError("the device was lost: its memory can no longer be read")
        ffi.memmove(into, lib.wgpuBufferGetConstMappedRange(staging._internal, 0, size), size)
        lib.wgpuBufferUnmap(staging._internal)
        self._staging = staging
