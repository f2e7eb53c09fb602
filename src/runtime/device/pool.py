"""The buffer pool."""

from __future__ import annotations

import contextlib
import gc
import itertools
import math
import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from heapq import heappop, heappush
from typing import Protocol

from opwright.errors import LimitError, OutOfMemoryError
from opwright.runtime.backends.protocol import Backend, Buffer

_SMALLEST = 512
_SLACK = 256 << 20
_serials = itertools.count()
clock = itertools.count()
"""Orders storages and autograd records by when they were made."""


class Home(Protocol):
    """Where a block goes when its last tensor lets go."""

    def release(self, block: Block) -> None: ...


class Block:
    """One device buffer."""

    __slots__ = ("_take", "home", "serial", "size", "taken")

    def __init__(self, size: int, home: Home, take: Callable[[Block], Buffer]) -> None:
        self.size, self.home, self._take = size, home, take
        self.serial = next(_serials)
        self.taken: Buffer | None = None

    @property
    def buffer(self) -> Buffer:
        return self.taken or self._take(self)


class Storage:
    """One use of a block, shared by a tensor and its views. `version` counts in-place writes."""

    __slots__ = ("__weakref__", "block", "born", "version")

    def __init__(self, block: Block) -> None:
        self.block = block
        self.version = 0
        self.born = next(clock)

    def __del__(self) -> None:
        self.block.home.release(self.block)


class _Nowhere:
    def release(self, block: Block) -> None:
        pass


IMMEDIATE = Block(0, _Nowhere(), lambda _: None)
"""The block of a Python scalar that stands in for a tensor. Its value travels in the push constants."""


@dataclass(frozen=True)
class MemoryStats:
    """Device memory, in bytes."""

    allocated: int
    """Held by live tensors and recordings."""
    peak: int
    """The most that `allocated` has been."""
    reserved: int
    """Taken from the device: `allocated`, and what the pool keeps for reuse."""


def size_class(nbytes: int) -> int:
    """Round up to one of 32 sizes per doubling, which wastes at most 3%."""
    if nbytes <= _SMALLEST:
        return _SMALLEST
    step = max(_SMALLEST, 1 << (nbytes.bit_length() - 6))
    return -(-nbytes // step) * step


class Pool:
    """Keeps released blocks for reuse.

    The oldest free block of a size goes out first, so a loop gets the same blocks on every turn
    and its cached bind groups stay valid. One that is larger than a binding takes its memory, and counts,
    only at its first use, so a launch that is refused for its number of windows has taken none.
    """

    def __init__(self, backend: Backend, max_buffer: int, max_binding: int, on_trim: Callable[[], None]) -> None:
        self._backend = backend
        self._max_buffer = max_buffer // 16 * 16
        self._max_binding = max_binding
        self._on_trim = on_trim
        self._free: defaultdict[int, list[tuple[int, Block]]] = defaultdict(list)
        # Without this, the garbage collector would close a buffer in a cycle while its block came back for reuse.
        self._all: set[Block] = set()
        self.allocated = self.peak = self.reserved = 0
        self.limit: float = math.inf
        """The most that `reserved` may be."""
        self._lock = threading.RLock()

    def size_for(self, nbytes: int) -> int:
        if nbytes > self._max_buffer:
            raise LimitError(f"a tensor of {nbytes} bytes is past the adapter's max-buffer-size of {self._max_buffer}")
        return min(size_class(nbytes), self._max_buffer)

    def acquire(self, size: int) -> Block:
        """Return a block of `size` bytes, which came from `size_for`."""
        try:
            block = heappop(self._free[size])[1]
        except IndexError:
            block = Block(size, self, self._take)
            if size <= self._max_binding:
                self._take(block)
            return block
        if block.taken:
            self._count(size)
        return block

    def _count(self, size: int) -> None:
        self.allocated += size
        if self.allocated > self.peak:
            self.peak = self.allocated

    def release(self, block: Block) -> None:
        if block.taken:
            self.allocated -= block.size
        heappush(self._free[block.size], (block.serial, block))

    def trim(self) -> None:
        """Give every free block back to the device."""
        with self._lock:
            for size, blocks in list(self._free.items()):
                with contextlib.suppress(IndexError):  # other threads take blocks too
                    while True:
                        block = blocks.pop()[1]
                        if block.taken:
                            self._all.remove(block)
                            self.reserved -= size
            self._on_trim()

    def _take(self, block: Block) -> Buffer:
        size = block.size
        with self._lock:
            if self.reserved > 2 * self.peak + _SLACK:  # changing shapes have left sizes that nothing asks for
                self.trim()
            buffer = self._buffer(size)
            if buffer is None:
                self.trim()
                buffer = self._buffer(size)
            if buffer is None:
                gc.collect()
                self.trim()
                buffer = self._buffer(size)
            if buffer is None:
                figures = f"requested={size}, live={self.allocated}, reserved={self.reserved} bytes"
                capped = f"; the limit is {self.limit}, from OPWRIGHT_MEMORY_LIMIT or set_memory_limit"
                raise OutOfMemoryError(
                    f"out of device memory ({figures}){capped * (self.reserved + size > self.limit)}"
                )
            block.taken = buffer
            self._all.add(block)
            self.reserved += size
            self._count(size)
            return buffer

    def _buffer(self, size: int) -> Buffer | None:
        try:
            return self._backend.create_buffer(size) if self.reserved + size <= self.limit else None
        except OutOfMemoryError:
            return None
