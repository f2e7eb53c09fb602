"""The process's device: opened at first use, with its pool, stream and caches."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import math
import os
import re
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from opwright._signals import passing_on_signals
from opwright.errors import ArgumentError, DeviceError
from opwright.plans import DeviceFacts, MatrixUnits
from opwright.runtime.backends import adapters, runtimes
from opwright.runtime.backends.protocol import PUSH_BYTES, WEBGPU_LIMITS, Adapter
from opwright.runtime.device import tuning
from opwright.runtime.device.pool import MemoryStats, Pool
from opwright.runtime.device.program import Programs
from opwright.runtime.device.stream import WORK_PER_CORE, Stream
from opwright.runtime.state import local

T = TypeVar("T")
FEATURES = ("immediates", "subgroup", "matrix", "timestamp-query")
_TIMEOUT = 120
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class Device:
    """An open adapter."""

    def __init__(self, adapter: Adapter) -> None:
        adapter = _within_limits(adapter)
        limits = adapter.limits
        disabled = set(os.environ.get("OPWRIGHT_DISABLE", "").replace(",", " ").split())
        if unknown := sorted(disabled - set(FEATURES)):
            raise DeviceError(f"OPWRIGHT_DISABLE names {unknown[0]!r}; it takes {', '.join(FEATURES)}")
        if limits.get("max-immediate-size", 0) < PUSH_BYTES:
            disabled.add("immediates")
        self.adapter = adapter
        self.features = [name for name in FEATURES if name in adapter.features and name not in disabled]
        self.facts = DeviceFacts(
            software=adapters.is_software(adapter),
            subgroups="subgroup" in self.features,
            cores=_setting("OPWRIGHT_CORES", adapters.estimate_cores(adapter)),
            shared_bytes=limits["max-compute-workgroup-storage-size"],
            max_threads=adapters.max_threads(adapter),
            max_bindings=limits["max-storage-buffers-per-shader-stage"],
            registers=adapters.known_registers(adapter),
        )
        self.untuned = tuning.Tuning(tuning.name_of(adapter), self.facts.cores)
        self.tuning_file = tuning.path_for(adapter, (self.features, self.facts.cores, self.facts.shared_bytes))
        self.use(tuning.load(self.tuning_file, adapter) or self.untuned)
        self.backend = runtimes.open_backend(adapter, self.features)
        self.backend.timeout = _setting("OPWRIGHT_TIMEOUT", 0 if self.facts.software else _TIMEOUT, least=0) or math.inf
        self.stream = Stream(self.backend, WORK_PER_CORE * min(self.facts.cores, 2 * self.untuned.cores))
        self.programs = Programs(adapter, self.backend, self.stream)
        self.pool = Pool(self.backend, limits["max-buffer-size"], self.programs.max_binding_bytes, self._forget_blocks)
        self.pool.limit = _memory_limit(adapter)

    def use(self, choices: tuning.Tuning) -> None:
        """Plan by this tuning from now on. Planners' caches know the facts by identity, so these are new."""
        self.tuning, self.facts = choices, dataclasses.replace(self.facts, cores=choices.cores)
        matrix = self.adapter.matrix if "matrix" in self.features else None
        self.autocast_facts = dataclasses.replace(self.facts, matrix=matrix)

    def _forget_blocks(self) -> None:
        self.programs.bound.clear()  # a bind group keeps its buffers alive
        self.stream.drain()


def _within_limits(adapter: Adapter) -> Adapter:
    if not (named := os.environ.get("OPWRIGHT_LIMITS")):
        return adapter
    if named.lower() != "webgpu":
        raise DeviceError(f"OPWRIGHT_LIMITS must be webgpu, or empty (got {named!r})")
    lowered = {name: min(limit, WEBGPU_LIMITS.get(name, limit)) for name, limit in adapter.limits.items()}
    return dataclasses.replace(adapter, limits=lowered)


def _setting(name: str, default: int, least: int = 1) -> int:
    text = os.environ.get(name) or str(default)
    if not text.isdecimal() or int(text) < least:
        raise DeviceError(f"{name} must be {'a positive integer' if least else 'an integer, 0 or more'} (got {text!r})")
    return int(text)


def _memory_limit(adapter: Adapter) -> float:
    """Out of memory, a software adapter crashes and Metal drops work, so these get a share of the host's."""
    if text := os.environ.get("OPWRIGHT_MEMORY_LIMIT"):
        match = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([KMGT])I?)?B?", text.strip().upper())
        if not match:
            raise DeviceError(f"OPWRIGHT_MEMORY_LIMIT must be a size in bytes, or such as 512M or 6G (got {text!r})")
        return int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " "))
    if not (software := adapters.is_software(adapter)) and adapter.api != "Metal":
        return math.inf
    sizes = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 8 << 30]
    for file in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            sizes.append(int(Path(file).read_text("ascii")))
    return min(sizes) * 3 // 4 if software else min(sizes) * 2 // 3


_lock = threading.Lock()
_device: Device | None = None


def current() -> Device:
    return _device or _open()


def facts() -> DeviceFacts:
    """What planners and schemas see. Only under autocast does it include the matrix units."""
    device = _device or _open()
    return device.autocast_facts if local.autocast else device.facts


def matrix_units() -> MatrixUnits:
    if (units := facts().matrix) is None:
        raise DeviceError("this needs matrix units, which are used under autocast where `opwright info` shows them")
    return units


def open_adapter(opener: Callable[[Adapter], T]) -> T:
    """Call `opener` with the adapter that the environment's settings pick."""
    return runtimes.open_best(opener, os.environ.get("OPWRIGHT_ADAPTER", ""), _setting("OPWRIGHT_GPU", 0, least=0))


@passing_on_signals()
def _open() -> Device:
    global _device
    with _lock:
        if _device is None:
            _device = open_adapter(Device)
            if _device.facts.software and not os.environ.get("OPWRIGHT_ADAPTER"):
                logging.getLogger("opwright").warning(
                    "opwright: no GPU found; running on the software adapter %s, which is slow", _device.adapter.name
                )
        return _device


def _leave_to_the_parent() -> None:
    """In a forked child. The next use tries to open a device, which is refused."""
    global _device, _lock
    _inherited.append(_device)
    _device, _lock = None, threading.Lock()


_inherited: list[Device | None] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_the_parent)


def set_memory_limit(nbytes: int | None) -> None:
    """Raise `MemoryError` rather than take more than this from the device. None goes back to the default."""
    if nbytes is not None and (type(nbytes) is not int or nbytes < 0):
        raise ArgumentError(f"set_memory_limit: the limit is a number of bytes, or None (got {nbytes!r})")
    device = current()
    device.pool.limit = _memory_limit(device.adapter) if nbytes is None else nbytes
    if device.pool.reserved > device.pool.limit:
        device.pool.trim()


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
    current().pool.empty()
