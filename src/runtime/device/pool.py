"""The buffer pool."""

from __future__ import annotations

import contextlib
import gc
import itertools
import math
import threading
import weakref
from bisect import bisect, insort
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from typing import Any, Protocol

from opwright.errors import LimitError, OutOfMemoryError
from opwright.runtime.backends.protocol import Backend, Buffer

_SMALLEST = 512
_SLACK = 256 << 20
_SPARE, _LEAST_SPARE = 1 / 10, 16 << 20  # past the peak, for blocks that fit their tensors exactly
_RECORDED_SPARE = 128 << 20  # at most, for a recorded run, which pays for a tight fit only once
_MAX_WASTE = 8  # a free block serves a request down to this fraction of its size
_serials = itertools.count()
clock = itertools.count()
"""Orders storages and autograd records by when they were made."""


class Home(Protocol):
    """Where a block goes when its last tensor lets go."""

    def release(self, block: Block) -> None: ...


class Holder(Protocol):
    """Keeps blocks between its uses, and can take others next time."""

    def let_go(self) -> None: ...

    def retire(self, storage: Storage) -> None: ...


class Block:
    """One device buffer. `asked` is the size that it was last handed out for, which may be less than its own."""

    __slots__ = ("_take", "asked", "home", "serial", "size", "taken")

    def __init__(self, size: int, home: Home, take: Callable[[Block], Buffer]) -> None:
        self.size, self.asked, self.home, self._take = size, size, home, take
        self.serial = next(_serials)
        self.taken: Buffer | None = None

    @property
    def buffer(self) -> Buffer:
        return self.taken or self._take(self)


class Storage:
    """One use of a block, shared by a tensor and its views. `version` counts in-place writes."""

    __slots__ = ("__weakref__", "block", "born", "movable", "preserving", "version")

    def __init__(self, block: Block) -> None:
        self.block = block
        self.version = 0
        self.movable = 0
        """How many elements it holds, if a write of them all may give it another block; otherwise 0."""
        self.preserving: list[weakref.ref[Any]] | None = None
        """What autograd has saved of it, and must copy before a write."""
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


def in_units(nbytes: float) -> str:
    """A size for people to read."""
    for unit, scale in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if nbytes >= scale:
            return f"{nbytes / scale:.2f} {unit}"
    return f"{nbytes:.0f} bytes"


class Pool:
    """Keeps released blocks for reuse.

    The oldest free block of a size goes out first, so a loop gets the same blocks on every turn
    and its cached bind groups stay valid. One that is larger than a binding takes its memory, and counts,
    only at its first use, so a launch that is refused for its number of windows has taken none.

    Once it has reserved a little more than the peak, larger blocks serve smaller requests, and free blocks make
    way for new ones. So a loop of changing shapes settles on the blocks of its largest.
    """

    def __init__(self, backend: Backend, max_buffer: int, max_binding: int, on_trim: Callable[[], None]) -> None:
        self._backend = backend
        self._max_buffer = max_buffer // 16 * 16
        self._max_binding = max_binding
        self._on_trim = on_trim
        self._free: defaultdict[int, list[tuple[int, Block]]] = defaultdict(list)
        self._sizes: list[int] = []  # of all blocks that there have been, in order
        self._outgrown: set[int] = set()
        self._released: set[int] = set()
        self._wasted = 0  # in blocks that are larger than what they were handed out for
        # Without this, the garbage collector would close a buffer in a cycle while its block came back for reuse.
        self._all: set[Block] = set()
        self.holders: weakref.WeakSet[Holder] = weakref.WeakSet()
        self.allocated = self.peak = self.reserved = 0
        self.limit: float = math.inf
        """The most that `reserved` may be."""
        self._lock = threading.RLock()

    def size_for(self, nbytes: int) -> int:
        if nbytes > self._max_buffer:
            raise LimitError(f"a tensor of {nbytes} bytes is past the adapter's max-buffer-size of {self._max_buffer}")
        return min(size_class(nbytes), self._max_buffer)

    def largest_for(self, size: int) -> int:
        """The largest block that may serve this size. One that is bound in more windows would take other programs."""
        return max(min(size * _MAX_WASTE, self._max_binding), size)

    def acquire(self, size: int) -> Block:
        """Return a block of at least `size` bytes, which came from `size_for`."""
        if block := self._reuse(size, size):
            return block
        if self._is_crowded(size, self._spare):
            # A weight would keep a larger block for good, so this is for sizes that come and go, away from the peak.
            room = self.peak + self._spare - self.allocated - self._wasted if size in self._released else 0
            if block := self._reuse_any(size, room):
                return block
            # Shapes have grown. Each size clears the pool only once, and then only smaller blocks, so a loop settles.
            below = size if size in self._outgrown or size < self._spare / 32 else math.inf
            if self._make_way(below, self._spare):
                self._outgrown.add(size)
        return self._new(size)

    def acquire_exactly(self, size: int) -> Block:
        """It takes no larger block. That is for a run that is being recorded, and for a replay's results."""
        if block := self._reuse(size, size):
            return block
        if self._is_crowded(size, spare := min(self._spare, _RECORDED_SPARE)):
            self._make_way(math.inf, spare)
        return self._new(size)

    def acquire_all(self, sizes: Sequence[int]) -> list[Storage]:
        """For a run whose needs are known. It takes larger blocks unless that leaves much to be made."""
        found = self._reuse_each(self._reuse_any, sizes)
        missing = sum(size for size, storage in zip(sizes, found, strict=True) if storage is None)
        is_largest = self.allocated + missing > self.peak - self._spare
        spare = min(self._spare, _RECORDED_SPARE) if is_largest else self._spare
        if missing < spare / 4 or not self._is_crowded(missing, spare):
            with contextlib.suppress(OutOfMemoryError):
                return [storage or Storage(self._new(size)) for size, storage in zip(sizes, found, strict=True)]
        del found
        found = self._reuse_each(lambda size: self._reuse(size, size), sizes)
        self.trim()
        return [storage or Storage(self._new(size)) for size, storage in zip(sizes, found, strict=True)]

    @staticmethod
    def _reuse_each(reuse: Callable[[int], Block | None], sizes: Sequence[int]) -> list[Storage | None]:
        return [Storage(block) if block else None for block in map(reuse, sizes)]

    def _reuse(self, size: int, asked: int) -> Block | None:
        try:
            block = heappop(self._free[size])[1]
        except IndexError:
            return None
        block.asked = asked
        self._wasted += size - asked
        if block.taken:
            self._count(asked)
        return block

    def _reuse_any(self, size: int, most: float = math.inf) -> Block | None:
        """The smallest that serves."""
        if block := self._reuse(size, size):
            return block
        most = min(most, self.largest_for(size))
        for larger in self._sizes[bisect(self._sizes, size) : bisect(self._sizes, most)]:
            if self._free[larger] and (block := self._reuse(larger, size)):
                return block
        return None

    def _new(self, size: int) -> Block:
        if size not in self._sizes:
            insort(self._sizes, size)
        block = Block(size, self, self._take)
        if size <= self._max_binding:
            self._take(block)
        return block

    @property
    def _spare(self) -> float:
        return max(self.peak * _SPARE, _LEAST_SPARE)

    def _is_crowded(self, more: int, spare: float) -> bool:
        return self.reserved + more > max(self.peak, self.allocated + more) + spare

    def _make_way(self, below: float, spare: float) -> bool:
        """Trim, if that frees enough to be worth a wait for the device."""
        enough = sum(size * len(blocks) for size, blocks in list(self._free.items()) if size < below) > spare / 4
        if enough:
            self.trim(below)
        return enough

    def _count(self, size: int) -> None:
        self.allocated += size
        if self.allocated > self.peak:
            self.peak = self.allocated

    def release(self, block: Block) -> None:
        if block.taken:
            self.allocated -= block.asked
        self._wasted -= block.size - block.asked
        self._released.add(block.asked)
        heappush(self._free[block.size], (block.serial, block))

    def retire(self, storage: Storage) -> None:
        """A tensor on this storage is moving or changing its shape, so no holder may go on using it as before."""
        for holder in list(self.holders):
            holder.retire(storage)

    def recall(self) -> None:
        """Have the holders give their blocks back, for other work to use."""
        for holder in list(self.holders):
            holder.let_go()

    def empty(self) -> None:
        """Trim, and forget which sizes come and go: the next model's weights may have the last one's."""
        self.trim()
        self._released.clear()

    def trim(self, below: float = math.inf) -> None:
        """Give every free block that is smaller than this back to the device."""
        with self._lock:
            buffers = []
            for size, blocks in list(self._free.items()):
                with contextlib.suppress(IndexError):  # other threads take blocks too
                    while size < below:
                        block = blocks.pop()[1]
                        if block.taken:
                            self._all.remove(block)
                            self.reserved -= size
                            buffers.append(block.taken)
            self._on_trim()
            for buffer in buffers:  # the commands of a recording that has let go still refer to them
                self._backend.destroy_buffer(buffer)

    def _take(self, block: Block) -> Buffer:
        size = block.size
        with self._lock:
            if self.reserved > 2 * self.peak + _SLACK:  # far larger blocks are left than anything asks for
                self.trim()
            buffer = self._buffer(size)
            if buffer is None:
                self.trim()
                buffer = self._buffer(size)
            if buffer is None:
                self.recall()
                gc.collect()
                self.trim()
                buffer = self._buffer(size)
            if buffer is None:
                raise OutOfMemoryError(self._shortage(size))
            block.taken = buffer
            self._all.add(block)
            self.reserved += size
            self._count(block.asked)
            return buffer

    def _shortage(self, size: int) -> str:
        figures = f"{in_units(size)} requested, {in_units(self.allocated)} live, {in_units(self.reserved)} reserved"
        if self.reserved + size <= self.limit:
            return f"out of device memory ({figures})"
        limit = f"the limit is {in_units(self.limit)}, which OPWRIGHT_MEMORY_LIMIT or set_memory_limit sets"
        return f"out of device memory ({figures}; {limit})"

    def _buffer(self, size: int) -> Buffer | None:
        try:
            return self._backend.create_buffer(size) if self.reserved + size <= self.limit else None
        except OutOfMemoryError:
            return None
