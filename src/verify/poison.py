"""Fills new memory with NaNs, so that an unwritten element shows, and so does a write past a tensor's end."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from unittest import mock

import numpy as np

from opwright.runtime.device import current
from opwright.runtime.device.pool import Block, Storage
from opwright.runtime.observe import Launched, observing

_GUARD_BYTES = 8192


class Poison:
    def __init__(self) -> None:
        self._patterns = itertools.cycle(range(0x7FC1, 0x8000))  # NaN as a half of any float
        self._filled: dict[Block, int] = {}
        self._written: dict[Storage, tuple[int, str]] = {}

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        device = current()
        acquire = device.pool.acquire

        def poisoned(size: int) -> Block:
            block = acquire(device.pool.size_for(size + _GUARD_BYTES))
            # Each block has its own pattern, since arithmetic on one NaN can return the same bits.
            self._filled[block] = next(self._patterns)
            device.stream.write(
                block.buffer, np.full(block.size // 2, self._filled[block], np.uint16).view(np.uint8).data
            )
            return block

        with mock.patch.object(device.pool, "acquire", poisoned), observing(on_launch=self._note):
            yield

    def _note(self, launched: Launched) -> None:
        for tensor in launched.written():
            if tensor._storage.block in self._filled:
                last = tensor._offset + sum(
                    (n - 1) * step for n, step in zip(tensor.shape, tensor.strides, strict=True)
                )
                end = (last + 1) * tensor.dtype.itemsize, launched.work.kernel.name
                self._written[tensor._storage] = max(end, self._written.get(tensor._storage, end))

    def overrun(self) -> str:
        """Describe a write past the end of a tensor that was made while the poison was active, if there was one."""
        for storage, (end, kernel) in self._written.items():
            block = storage.block
            halves = np.frombuffer(current().stream.read(block.buffer, 0, block.size), np.uint16)[end // 2 :]
            touched = np.flatnonzero(halves != self._filled[block])
            if touched.size:
                return f"kernel '{kernel}' wrote up to {2 * touched[-1] + 2} bytes past the end of a tensor"
        return ""
