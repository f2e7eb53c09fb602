"""The wgpu runtime, which is always installed.

wgpu-native panics at any error in a submit or a wait, which ends the process. So buffers are released and
never destroyed, since a submit that uses a destroyed buffer is such an error.
"""

from __future__ import annotations

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any

import wgpu
from wgpu.backends.wgpu_native._api import libf
from wgpu.backends.wgpu_native._ffi import ffi, lib

from opwright.errors import DeviceError
from opwright.runtime.backends import forks
from opwright.runtime.backends.native import LOST, NativeBackend, describe, refused
from opwright.runtime.backends.protocol import Adapter, Buffer


def list_adapters() -> list[Adapter]:
    forks.before_loading_drivers(wgpu)
    return [describe("wgpu", handle) for handle in wgpu.gpu.enumerate_adapters_sync()]


class Backend(NativeBackend):
    """wgpu reports a lost device in its log, or as a validation error, during the call that meets it."""

    _package, _ffi, _lib, _checked = wgpu, ffi, lib, libf
    directives = ""

    def _open(self, adapter: Adapter, features: Sequence[str]) -> Any:
        self._thread, self._lost = threading.local(), False
        self._polls = adapter.api == "Metal"  # where a wait for a killed command buffer never ends
        self._compilers = None if adapter.api == "OpenGL" else threading.Semaphore(os.cpu_count() or 1)
        logging.getLogger("wgpu").addFilter(self._is_news)
        return adapter.handle.request_device_sync(required_features=list(features), required_limits=adapter.limits)

    def _is_news(self, record: logging.LogRecord) -> bool:
        of_a_loss = str(record.msg).startswith(("DEVICE LOST", "The WGPU device was lost"))
        if of_a_loss and getattr(self._thread, "calling", False):
            self._lost = True
            return False
        return True

    def _unless_lost(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            self._thread.calling = True
            result = None if self._lost else function(*args, **kwargs)
        except wgpu.GPUError as error:
            self._lost |= str(error.message).rstrip().endswith("Parent device is lost")
            if not self._lost:
                raise
        finally:
            self._thread.calling = False
        if self._lost:
            forks.never_close(wgpu)
            raise DeviceError(LOST)
        return result

    def _start_pipeline(self, label: str, layout: Any, module: Any) -> Callable[[], Any] | None:
        """In a thread. It is waited for without a lock, since a signal handler may interrupt the wait with its own."""
        if (compilers := self._compilers) is None or not threading.main_thread().is_alive():
            return None
        outcome: list[Any] = []

        def compile() -> None:
            with compilers:
                try:
                    outcome.append(self._unless_lost(self._pipeline, label, layout, module))
                except Exception as error:
                    outcome.append(error)

        def finish() -> Any:
            while not outcome:
                time.sleep(0.0005)
            if isinstance(found := outcome[0], Exception):
                raise found if isinstance(found, DeviceError) else refused(label, found)
            return found._internal

        try:
            threading.Thread(target=compile, name="opwright compiler", daemon=False).start()
        except RuntimeError:  # there is no thread to be had
            return None
        return finish

    def _submitting(self, buffer: Any) -> Iterator[Any]:
        return map(lib.wgpuQueueSubmitForIndex, [self._queue], [1], [[buffer]])

    def _wait_for(self, submit: Any) -> None:
        if self._polls:
            self._poll(bool)
            self._submitted.clear()
        else:
            self._unless_lost(lib.wgpuDevicePoll, self._handle, True, [submit])

    def _poll(self, done: Callable[[bool], bool]) -> None:
        """Until `done`, which is told whether the queue is empty. wgpu's own wait takes no time limit."""
        waited = 0.0
        while not done(self._unless_lost(lib.wgpuDevicePoll, self._handle, False, ffi.NULL)):
            self._give_up_after(waited)
            time.sleep(pause := min(max(waited / 50, 2e-5), 0.005))
            waited += pause

    def _map(self, staging: Buffer, size: int) -> None:
        request = {"mode": lib.WGPUCallbackMode_AllowProcessEvents, "callback": self._on_mapped}
        mapping = map(lib.wgpuBufferMapAsync, [staging._internal], [wgpu.MapMode.READ], [0], [size], [request])
        polling = map(lib.wgpuDevicePoll, [self._handle], [not self._polls], [ffi.NULL])
        self._unless_lost(deque, chain(map(list.clear, [self._mapped]), mapping, polling), 0)  # a Ctrl-C waits for all
        if self._polls:
            self._poll(lambda _: bool(self._mapped))
        while not self._mapped:
            self._unless_lost(lib.wgpuDevicePoll, self._handle, True, ffi.NULL)
        self._submitted.clear()

    def _tick_nanoseconds(self) -> float:
        return float(lib.wgpuQueueGetTimestampPeriod(self._queue))
