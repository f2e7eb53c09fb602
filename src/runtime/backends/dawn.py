"""The Dawn runtime, from the `dawn` extra. It reaches the matrix units, which wgpu does not."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import functools
import itertools
import os
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any

import wgpudawn
from wgpudawn.backends.dawn import extras, ffi, gpu, lib
from wgpudawn.backends.dawn._api import get_wgpu_instance, libf

from opwright.errors import DeviceError
from opwright.plans import MatrixUnits
from opwright.runtime.backends import adapters, forks
from opwright.runtime.backends.native import LOST, NativeBackend, describe, refused
from opwright.runtime.backends.protocol import Adapter, Buffer

_MATRIX = "chromium-experimental-subgroup-matrix"
_SIZE_CONTROL = "subgroup-size-control"
_FEATURES = {"subgroup": ["subgroups"], "matrix": [_MATRIX, "shader-f16", "subgroups", _SIZE_CONTROL]}
_EXTENSIONS = {
    "subgroups": "enable subgroups; diagnostic(off, subgroup_uniformity);",
    "shader-f16": "enable f16;",
    _SIZE_CONTROL: "enable subgroup_size_control;",
    _MATRIX: "enable chromium_experimental_subgroup_matrix; diagnostic(off, chromium.subgroup_matrix_uniformity);",
}
_WAIT_NANOSECONDS = 100_000_000  # at a time, so that Ctrl-C is seen


@functools.cache
def _set_up() -> None:
    toggles = ["allow_unsafe_apis", "vulkan_enable_f16_on_nvidia", "use_vulkan_memory_model"]
    extras.set_instance_extras(enable_toggles=toggles, disable_toggles=["timestamp_quantization"])


def all_adapters() -> list[Adapter]:
    forks.before_loading_drivers(wgpudawn)
    _set_up()
    # The public listing keeps only one of several equal cards.
    return [describe("dawn", handle) for handle in gpu._enumerate_all_adapters()]


def list_adapters() -> list[Adapter]:
    return [_with_our_features(adapter) for adapter in all_adapters() if adapter.api in ("Vulkan", "Metal", "D3D12")]


def native_features(features: Iterable[str]) -> set[str]:
    """Dawn's names for what ours ask for."""
    return {"implicit-device-synchronization", *(x for name in features for x in _FEATURES.get(name, [name]))}


def directives(enabled: Container[str]) -> str:
    return " ".join(text for name, text in _EXTENSIONS.items() if name in enabled)


def _with_our_features(adapter: Adapter) -> Adapter:
    units = None
    if {_MATRIX, "shader-f16", "subgroups"} <= adapter.features:
        offered = extras.get_adapter_properties(adapter.handle).get("subgroup_matrix_configs", [])
        units = matrix_units(offered, _SIZE_CONTROL in adapter.features)
    ours = {name for name, found in (("subgroup", "subgroups" in adapter.features), ("matrix", units)) if found}
    return dataclasses.replace(adapter, features=adapter.features | ours, matrix=units, memory=_memory(adapter))


def _memory(adapter: Adapter) -> int:
    """Except on Metal, an integrated GPU's own heap is only a part of what it can use."""
    if adapter.kind != "DiscreteGPU" and adapter.api != "Metal":
        return 0
    heaps = extras.get_adapter_properties(adapter.handle).get("memory_heaps", [])
    return max((int(heap["size"]) for heap in heaps if "device-local" in heap["properties"]), default=0)


def matrix_units(offered: Sequence[dict[str, Any]], size_control: bool) -> MatrixUnits | None:
    """The largest shape with float16 operands and float32 sums whose subgroup size is known, or can be set."""
    suitable = [
        MatrixUnits(one["m"], one["n"], one["k"], one["max_subgroup_size"])
        for one in offered
        if (one["component_type"], one["result_component_type"]) == ("f16", "f32")
        and {one["m"], one["n"], one["k"]} <= {8, 16}
        and (size_control or one["min_subgroup_size"] == one["max_subgroup_size"])
    ]
    return max(suitable, key=lambda units: units.m * units.n * units.k, default=None)


def _request(struct: str, callback: Any) -> Any:
    """The callback runs only inside a wait for its own future."""
    return ffi.new(f"{struct} *", {"mode": lib.WGPUCallbackMode_WaitAnyOnly, "callback": callback})[0]


class Backend(NativeBackend):
    """Dawn's 64 bytes of push constants are too few, so they go through a uniform buffer."""

    _package, _ffi, _lib, _checked = wgpudawn, ffi, lib, libf

    def _open(self, adapter: Adapter, features: Sequence[str]) -> Any:
        enabled = adapter.features & native_features(features)
        self.directives = directives(enabled)
        # Dawn's bounds checks and its zeroing of workgroup memory make a product on matrix units three times slower.
        unchecked = [] if adapters.is_software(adapter) else ["disable_robustness", "disable_workgroup_init"]
        device = extras.request_device_sync(
            adapter.handle, required_features=list(enabled), required_limits=adapter.limits, enable_toggles=unchecked
        )
        self._instance = get_wgpu_instance()
        self._loss = ffi.new("WGPUFutureWaitInfo *", {"future": lib.wgpuDeviceGetLostFuture(device._internal)})
        self._ignore = ffi.callback("void(WGPUQueueWorkDoneStatus)", deque(maxlen=0).append)
        callback = ffi.cast("WGPUQueueWorkDoneCallback", self._ignore)
        self._when_done = _request("WGPUQueueWorkDoneCallbackInfo", callback)
        self._compiling: dict[object, Any] = {}  # each future, and the callback that it needs
        atexit.register(self._finish_compiling, os.getpid())
        return device

    def _start_pipeline(self, label: str, layout: Any, module: Any) -> Callable[[], Any]:
        descriptor = ffi.new("WGPUComputePipelineDescriptor *", {"layout": layout._internal})
        descriptor.compute.module = module._internal
        descriptor.compute.entryPoint.length = lib.WGPU_STRLEN  # with no text: the module's only one
        outcome: dict[int, Any] = {}
        note = ffi.callback("void(WGPUCreatePipelineAsyncStatus, WGPUComputePipeline)", outcome.__setitem__)
        callback = ffi.cast("WGPUCreateComputePipelineAsyncCallback", note)
        request = _request("WGPUCreateComputePipelineAsyncCallbackInfo", callback)
        future = lib.wgpuDeviceCreateComputePipelineAsync(self._handle, descriptor, request)
        self._compiling[note] = future

        @functools.cache
        def finish() -> Any:
            self._wait_for(future, bounded=False)
            self._compiling.pop(note, None)
            if handle := outcome.pop(lib.WGPUCreatePipelineAsyncStatus_Success, None):
                return ffi.gc(handle, lib.wgpuComputePipelineRelease)
            try:  # again, for the message
                owner = self._unless_lost(self._pipeline, label, layout, module)
            except wgpudawn.GPUError as error:
                raise refused(label, error.message) from None
            return ffi.gc(owner._internal, lambda _: owner)

        return finish

    def _finish_compiling(self, owner: int) -> None:
        """Dawn's threads must not outlive the driver."""
        with contextlib.suppress(DeviceError):
            for future in list(self._compiling.values()) if os.getpid() == owner else ():
                self._wait_for(future, bounded=False)

    def _unless_lost(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        finally:
            if lib.wgpuInstanceWaitAny(self._instance, 1, self._loss, 0) == lib.WGPUWaitStatus_Success:
                raise DeviceError(LOST)

    def _submitting(self, buffer: Any) -> Iterator[Any]:
        submit = map(lib.wgpuQueueSubmit, [self._queue], [1], [[buffer]])
        done = map(lib.wgpuQueueOnSubmittedWorkDone, [self._queue], [self._when_done])
        return itertools.islice(itertools.chain(submit, done), 1, None)

    def _wait_for(self, submit: Any, bounded: bool = True) -> None:
        waiting, waited = ffi.new("WGPUFutureWaitInfo *", {"future": submit}), 0.0
        while not waiting.completed:
            self._give_up_after(waited * bounded)
            waited += _WAIT_NANOSECONDS / 1e9
            status = self._unless_lost(lib.wgpuInstanceWaitAny, self._instance, 1, waiting, _WAIT_NANOSECONDS)
            if status == lib.WGPUWaitStatus_Error:
                raise DeviceError("the driver failed in a wait; restart the program")

    def _map(self, staging: Buffer, size: int) -> None:
        request = _request("WGPUBufferMapCallbackInfo", self._on_mapped)
        mapping = lib.wgpuBufferMapAsync(staging._internal, wgpudawn.MapMode.READ, 0, size, request)
        self._wait_for_submits()  # Dawn keeps each until it is waited for, and the time limit is for one
        self._wait_for(mapping)
        del self._mapped[:-1]  # a signal handler may have read meanwhile
