"""The process's device: opened at first use, with its pool, stream and caches."""

from __future__ import annotations

import logging
import os
import threading
from typing import TYPE_CHECKING

from opwright.errors import DeviceError
from opwright.runtime import adapters
from opwright.runtime.backend import PUSH_BYTES, Adapter, Backend, list_adapters
from opwright.runtime.memory import MemoryStats, Pool
from opwright.runtime.stream import Stream

if TYPE_CHECKING:
    from opwright.runtime.program import Bound, Program

FEATURES = ("immediates", "subgroup", "timestamp-query")


class Device:
    """An open adapter. A schema may read `software`, `subgroups`, `cores`, `shared_bytes` and `max_threads`."""

    def __init__(self, adapter: Adapter) -> None:
        limits = adapter.limits
        disabled = set(os.environ.get("OPWRIGHT_DISABLE", "").replace(",", " ").split())
        if unknown := sorted(disabled - set(FEATURES)):
            raise DeviceError(f"OPWRIGHT_DISABLE names {unknown[0]!r}; it takes {', '.join(FEATURES)}")
        if limits.get("max-immediate-size", 0) < PUSH_BYTES:
            disabled.add("immediates")
        self.adapter = adapter
        self.features = [name for name in FEATURES if name in adapter.features and name not in disabled]
        self.software = adapters.is_software(adapter)
        self.subgroups = "subgroup" in self.features
        self.cores = _setting("OPWRIGHT_CORES", adapters.estimate_cores(adapter))
        self.shared_bytes = limits["max-compute-workgroup-storage-size"]
        self.max_threads = min(limits["max-compute-invocations-per-workgroup"], limits["max-compute-workgroup-size-x"])
        self.max_bindings = limits["max-storage-buffers-per-shader-stage"]
        self.max_binding_bytes = limits["max-storage-buffer-binding-size"]
        self.backend = Backend(adapter, self.features)
        self.stream = Stream(self.backend)
        self.pool = Pool(self.backend, limits["max-buffer-size"], self._forget_blocks)
        self.programs: dict[tuple[object, ...], Program] = {}
        self.bound: dict[tuple[object, ...], Bound] = {}

    def _forget_blocks(self) -> None:
        self.bound.clear()  # a bind group keeps its buffers alive
        self.stream.drain()


def _setting(name: str, default: int, least: int = 1) -> int:
    text = os.environ.get(name) or str(default)
    if not text.isdecimal() or int(text) < least:
        raise DeviceError(f"{name} must be {'a positive integer' if least else 'an integer, 0 or more'} (got {text!r})")
    return int(text)


_lock = threading.Lock()
_device: Device | None = None


def current() -> Device:
    return _device or _open()


def _open() -> Device:
    global _device
    with _lock:
        if _device is None:
            wanted = os.environ.get("OPWRIGHT_ADAPTER", "")
            _device = Device(adapters.choose(list_adapters(), wanted, _setting("OPWRIGHT_GPU", 0, least=0)))
            if _device.software and not wanted:
                logging.getLogger("opwright").warning(
                    "opwright: no GPU found; running on the software adapter %s, which is slow", _device.adapter.name
                )
        return _device


def memory_stats() -> MemoryStats:
    """Return the device memory that tensors hold, its peak, and what the pool has reserved."""
    pool = current().pool
    return MemoryStats(pool.allocated, pool.peak, pool.reserved)


def reset_peak_memory() -> None:
    """Start `memory_stats().peak` again from what is allocated now."""
    pool = current().pool
    pool.peak = pool.allocated


def empty_cache() -> None:
    """Give the memory that the pool keeps for reuse back to the device."""
    current().pool.trim()
