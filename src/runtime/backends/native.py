"""What the two runtimes share. Each has wgpu-py's Python API, over the C API of webgpu.h.

Objects that are made once go through Python. Bind groups, dispatches and reads call the C entry points through
cffi, which costs a third of the host time.
"""

from __future__ import annotations

import abc
import itertools
import math
import struct
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from opwright.errors import DeviceError, KernelError, OutOfMemoryError
from opwright.runtime.backends.protocol import PUSH_BYTES, Adapter, Buffer, Claim, Command, Pipeline, Range

LOST = (
    "the device was lost, and its tensors with it; restart the program. A driver reset, or a launch "
    "that ran past the system's time limit, can cause this"
)
_UNIFORM_STRIDE = 256
_IN_FLIGHT = 64  # submits that the host may run ahead of the device
_STAGING_BYTES = 16 << 20
_HEADER = 256  # bytes at the start of the staging buffer, for the count
_COMPUTE = "COMPUTE"
_COUNTER = """
@group(0) @binding(0) var<storage, read_write> count: u32;
@compute @workgroup_size(1) fn main() { count += 1u; }
"""


def describe(runtime: str, handle: Any) -> Adapter:
    info = handle.info
    return Adapter(
        runtime=runtime,
        name=info["device"],
        driver=f"{info['vendor']} {info['description']}".strip(),
        api=info["backend_type"],
        kind=info["adapter_type"],
        features=frozenset(handle.features),
        limits=dict(handle.limits),
        handle=handle,
    )


class NativeBackend(abc.ABC):
    """A subclass names its library, and says how it opens a device, submits, waits and learns of a loss.

    Metal can kill a command buffer and report success. So each submit ends by advancing a counter on the device, and
    each read compares that with the host's count.
    """

    timeout = math.inf
    _package: Any
    _ffi: Any
    _lib: Any
    _checked: Any
    """`_lib`, with errors raised."""

    def __init__(self, adapter: Adapter, features: Sequence[str]) -> None:
        try:
            self._device = self._open(adapter, features)
        except (RuntimeError, self._package.GPUError) as error:
            raise DeviceError(f"cannot open the adapter {adapter.description}: {error}") from error
        self.immediates = "immediates" in features
        self._usage = self._package.BufferUsage
        self._handle = self._device._internal
        self._queue = self._device.queue._internal
        self._submitted: deque[Any] = deque()
        self._staging: Buffer = None
        self._uniforms: Buffer = None
        self._uniform_group: Any = None
        self._offsets: list[Any] = []  # of each slot, as cffi is slow to convert a list at every launch
        uniform = {"type": "uniform", "has_dynamic_offset": True}
        self._uniform_layout = self._device.create_bind_group_layout(
            entries=[{"binding": 0, "visibility": _COMPUTE, "buffer": uniform}]
        )
        self._mapped: list[int] = []
        # Python code in a callback would swallow a Ctrl-C. This one ignores all arguments but the status.
        self._note_mapped = self._ffi.callback("void(WGPUMapAsyncStatus)", self._mapped.append)
        self._on_mapped = self._ffi.cast("WGPUBufferMapCallback", self._note_mapped)
        self._numbers = itertools.count(1)
        self._sent = [0]  # the number of the last counted submit
        self._confirmed = 0
        self._counter = self.create_buffer(4)
        stage = {"module": self._device.create_shader_module(code=_COUNTER), "entry_point": "main"}
        self._counting = self._device.create_compute_pipeline(layout="auto", compute=stage)
        self._counting_group = self._device.create_bind_group(
            layout=self._counting.get_bind_group_layout(0),
            entries=[{"binding": 0, "resource": {"buffer": self._counter, "offset": 0, "size": 4}}],
        )

    @abc.abstractmethod
    def _open(self, adapter: Adapter, features: Sequence[str]) -> Any: ...

    @abc.abstractmethod
    def _unless_lost(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Call it, and raise DeviceError if the device is lost before or during the call."""

    @abc.abstractmethod
    def _submitting(self, buffer: Any) -> Iterator[Any]:
        """Submits when it is iterated, with no Python code, and gives something that `_wait_for` takes."""

    @abc.abstractmethod
    def _wait_for(self, submit: Any) -> None: ...

    @abc.abstractmethod
    def _map(self, staging: Buffer, size: int) -> None:
        """Ask to read the buffer, and wait until `_mapped` holds the answer, and nothing else."""

    @abc.abstractmethod
    def _start_pipeline(self, label: str, layout: Any, module: Any) -> Callable[[], Any] | None:
        """Compile in the background, if that is possible now. Returns `Pipeline.finish`."""

    def _tick_nanoseconds(self) -> float:
        return 1.0

    def _give_up_after(self, waited: float) -> None:
        """Callers add up their own waits, since the clock also runs while a laptop sleeps or a process is stopped."""
        if waited > self.timeout:
            raise DeviceError(
                f"the device has not answered for {self.timeout:g} seconds, and has probably hung; restart the "
                "program. If one launch really takes that long, set OPWRIGHT_TIMEOUT to more seconds"
            )

    def create_buffer(self, size: int) -> Buffer:
        try:
            usage = self._usage.STORAGE | self._usage.COPY_SRC | self._usage.COPY_DST
            return self._unless_lost(self._device.create_buffer, size=size, usage=usage)
        except self._package.GPUError as error:
            raise OutOfMemoryError(str(error)) from error

    def destroy_buffer(self, buffer: Buffer) -> None:
        self._unless_lost(buffer.destroy)

    def create_pipeline(self, label: str, source: str, writable: Sequence[bool], later: bool = False) -> Pipeline:
        try:
            pipeline: Pipeline = self._unless_lost(self._compile, label, source, writable, later)
        except self._package.GPUError as error:
            raise KernelError(str(error.message)) from None
        return pipeline

    def _compile(self, label: str, source: str, writable: Sequence[bool], later: bool) -> Pipeline:
        device = self._device
        entries = [
            {
                "binding": index,
                "visibility": _COMPUTE,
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
        if later and (finish := self._start_pipeline(label, layout, module)):
            return Pipeline(group, finish=finish)
        pipeline = self._pipeline(label, layout, module)
        return Pipeline(group, pipeline._internal, owner=pipeline)

    def _pipeline(self, label: str, layout: Any, module: Any) -> Any:
        stage = {"module": module, "entry_point": "entry_point"}
        return self._device.create_compute_pipeline(label=label, layout=layout, compute=stage)

    def create_bind_group(self, pipeline: Pipeline, ranges: Sequence[Range]) -> Any:
        ffi, lib = self._ffi, self._lib
        entries = ffi.new("WGPUBindGroupEntry[]", len(ranges))
        for index, (buffer, offset, size) in enumerate(ranges):
            entry = entries[index]
            entry.binding, entry.buffer, entry.offset, entry.size = index, buffer._internal, offset, size
        descriptor = ffi.new("WGPUBindGroupDescriptor *")
        descriptor.layout, descriptor.entryCount, descriptor.entries = pipeline.layout._internal, len(ranges), entries
        try:
            group = self._unless_lost(self._checked.wgpuDeviceCreateBindGroup, self._handle, descriptor)
            return ffi.gc(group, lib.wgpuBindGroupRelease)
        except self._package.GPUError as error:
            raise DeviceError(f"the device refused a bind group: {error}") from error

    def submit(self, commands: Sequence[Command], claim: Claim) -> None:
        self._stage_uniforms(commands)
        encoder = self._encoder()
        self._encode(encoder, commands, self._ffi.NULL)
        self._finish(encoder, claim)

    def submit_timed(self, commands: Sequence[Command], claim: Claim) -> list[tuple[float, float]]:
        ffi, lib = self._ffi, self._lib
        self._stage_uniforms(commands)
        count = 2 * len(commands)
        queries = self._unless_lost(self._device.create_query_set, type="timestamp", count=count)
        usage = self._usage.QUERY_RESOLVE | self._usage.COPY_SRC
        resolved = self._unless_lost(self._device.create_buffer, size=8 * count, usage=usage)
        encoder = self._encoder()
        for index, command in enumerate(commands):
            writes = ffi.new("WGPUPassTimestampWrites *")
            writes.querySet = queries._internal
            writes.beginningOfPassWriteIndex, writes.endOfPassWriteIndex = 2 * index, 2 * index + 1
            timed = ffi.new("WGPUComputePassDescriptor *", {"timestampWrites": writes})
            self._encode(encoder, [command], timed, index, counted=False)
        lib.wgpuCommandEncoderResolveQuerySet(encoder, queries._internal, 0, count, resolved._internal, 0)
        self._encode(encoder, (), ffi.NULL)
        self._finish(encoder, claim)
        ticks = memoryview(self.read([(resolved, 0, 8 * count)])).cast("Q")
        period = self._tick_nanoseconds()
        return [(ticks[i] * period, ticks[i + 1] * period) for i in range(0, count, 2)]

    def write(self, buffer: Buffer, data: memoryview) -> None:
        for start in range(0, len(data), _STAGING_BYTES):
            piece = data[start : start + _STAGING_BYTES]
            with self._ffi.from_buffer(piece) as source:
                write = self._checked.wgpuQueueWriteBuffer
                self._unless_lost(write, self._queue, buffer._internal, start, source, len(piece))
            if len(data) > _STAGING_BYTES:  # the queue holds a copy of each piece until it has run
                self.wait()

    def read(self, ranges: Sequence[Range]) -> bytearray:
        result = bytearray(sum(size for _, _, size in ranges))
        view, held = memoryview(result), 0
        pieces: list[Range] = []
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
        self.submit((), (True,))  # pending writes travel with a submit
        self._wait_for_submits()

    def _wait_for_submits(self, all_but: int = 0) -> None:
        while len(self._submitted) > all_but:
            try:
                oldest = self._submitted.popleft()
            except IndexError:  # a signal handler has waited for them since the test
                return
            self._wait_for(oldest)

    def _encoder(self) -> Any:
        ffi, lib = self._ffi, self._lib
        encoder = self._unless_lost(lib.wgpuDeviceCreateCommandEncoder, self._handle, ffi.NULL)
        return ffi.gc(encoder, lib.wgpuCommandEncoderRelease)

    def _stage_uniforms(self, commands: Sequence[Command]) -> None:
        """Without push constants, each dispatch reads its block from a slot of one uniform buffer."""
        if self.immediates or not commands:
            return
        data = struct.pack(f"{_UNIFORM_STRIDE}s" * len(commands), *[command[1] for command in commands])
        if self._uniforms is None or self._uniforms.size < len(data):
            usage = self._usage.UNIFORM | self._usage.COPY_DST
            uniforms = self._unless_lost(self._device.create_buffer, size=2 * len(data), usage=usage)
            entry = {"binding": 0, "resource": {"buffer": uniforms, "offset": 0, "size": PUSH_BYTES}}
            group = self._unless_lost(self._device.create_bind_group, layout=self._uniform_layout, entries=[entry])
            offsets = [self._ffi.new("uint32_t *", at) for at in range(0, uniforms.size, _UNIFORM_STRIDE)]
            self._uniforms, self._uniform_group, self._offsets = uniforms, group, offsets
        self.write(self._uniforms, memoryview(data))

    def _encode(
        self, encoder: Any, commands: Sequence[Command], descriptor: Any, first_slot: int = 0, counted: bool = True
    ) -> None:
        ffi, lib = self._ffi, self._lib
        set_pipeline, set_group = lib.wgpuComputePassEncoderSetPipeline, lib.wgpuComputePassEncoderSetBindGroup
        set_push, dispatch = lib.wgpuComputePassEncoderSetImmediates, lib.wgpuComputePassEncoderDispatchWorkgroups
        null, immediates, current = ffi.NULL, self.immediates, None
        uniforms, offsets = self._uniform_group and self._uniform_group._internal, self._offsets
        compute = lib.wgpuCommandEncoderBeginComputePass(encoder, descriptor)
        try:
            for slot, (bound, push, x, y) in enumerate(commands, first_slot):
                if bound.pipeline is not current:
                    current = bound.pipeline
                    set_pipeline(compute, current.handle or _finished(current))
                set_group(compute, 0, bound.group, 0, null)
                if immediates:
                    set_push(compute, 0, push, len(push))
                else:
                    set_group(compute, 1, uniforms, 1, offsets[slot])
                dispatch(compute, x, y, 1)
            if counted:
                set_pipeline(compute, self._counting._internal)
                set_group(compute, 0, self._counting_group._internal, 0, null)
                dispatch(compute, 1, 1, 1)
        finally:
            lib.wgpuComputePassEncoderEnd(compute)
            lib.wgpuComputePassEncoderRelease(compute)

    def _finish(self, encoder: Any, claim: Claim = (True,), counted: bool = True) -> int:
        """Submit, and return what the device's counter will then be. `counted` says whether this advances it."""
        ffi, lib = self._ffi, self._lib
        try:  # validation errors surface here; submitting an invalid buffer would abort
            finished = self._unless_lost(self._checked.wgpuCommandEncoderFinish, encoder, ffi.NULL)
        except self._package.GPUError as error:
            raise DeviceError(f"the device refused a batch of launches: {error}") from error
        buffer = ffi.gc(finished, lib.wgpuCommandBufferRelease)
        # No Python code, and so no signal handler, runs between the claim, the submit and its count.
        submitting = map(self._submitted.append, self._submitting(buffer))
        counting = map(self._sent.__setitem__, [0], self._numbers) if counted else [None]
        done = self._unless_lost(list, zip(claim, submitting, counting, self._sent, strict=False))
        self._wait_for_submits(all_but=_IN_FLIGHT)
        return done[0][-1] if done else 0

    def _read_staged(self, pieces: Sequence[Range], into: memoryview) -> None:
        ffi, lib = self._ffi, self._lib
        # Taken out while it is mapped, so that an interrupted read cannot leave a mapped buffer for the next.
        staging, self._staging = self._staging, None
        if staging is None:
            usage = self._usage.MAP_READ | self._usage.COPY_DST
            staging = self._unless_lost(self._device.create_buffer, size=_HEADER + _STAGING_BYTES, usage=usage)
        encoder, size, copy = self._encoder(), _HEADER, lib.wgpuCommandEncoderCopyBufferToBuffer
        # If this submit is lost, the count that an earlier read left in the buffer must not pass for the right one.
        if counted := self._sent[0] == self._confirmed:
            self._encode(encoder, (), ffi.NULL)
        for buffer, offset, length in pieces:
            copy(encoder, buffer._internal, offset, staging._internal, size, length)
            size += length
        copy(encoder, self._counter._internal, 0, staging._internal, 0, 4)
        sent = self._finish(encoder, counted=counted)
        self._map(staging, size)
        if self._mapped != [lib.WGPUMapAsyncStatus_Success]:
            raise DeviceError("the device was lost: its memory can no longer be read")
        mapped = ffi.cast("uint32_t *", lib.wgpuBufferGetConstMappedRange(staging._internal, 0, size))
        ran = mapped[0]
        ffi.memmove(into, mapped + _HEADER // 4, size - _HEADER)
        lib.wgpuBufferUnmap(staging._internal)
        if ran != sent % 2**32:
            raise DeviceError(
                "the device did not run all that it was given, so its tensors cannot be trusted; restart the program. "
                "Running out of memory, or a launch that ran past the system's time limit, can cause this"
            )
        self._confirmed, self._staging = sent, staging


def _finished(pipeline: Pipeline) -> Any:
    assert pipeline.finish
    pipeline.handle = pipeline.finish()
    return pipeline.handle


def refused(label: str, message: object) -> DeviceError:
    return DeviceError(f"the driver could not compile the kernel {label}, so its batch did not run: {message}")
