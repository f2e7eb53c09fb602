"""The command stream: launches queue here, go to the device in batches, and are waited for only by a read."""

from __future__ import annotations

import struct
import threading
from collections.abc import Callable, Iterable, Sequence
from itertools import compress

from opwright.errors import DeviceError, OpwrightError
from opwright.runtime.backends.protocol import MAX_DISPATCHES, Backend, Buffer, Claim, Command

STATUS_BYTES = 16
_FIRST_BATCH = 16
_STEADY_BATCH, _LARGEST_BATCH = 128, 256
_WHILE_COMPILING = 1024
WORK_PER_CORE = 4 * 10**9  # in a submit: 12 ms of an H100's, and half a second of the slowest integrated GPU's
BYTE_WORK = 16  # the floating-point operations that take as long as moving a byte

Fault = Callable[[int, int], OpwrightError]
"""Builds the error for a kernel's report, from the value that it saw and the bound that it broke."""


class Stream:
    """Batches start small after a wait, so that an idle device gets work early, and then double. The last steps up
    are slow, since a large batch delays the next read.

    A batch also ends once its estimated work passes `most_work`, since the system kills one that runs too long: after
    2 s on Windows, and sooner on macOS.
    """

    def __init__(self, backend: Backend, most_work: int) -> None:
        self._backend = backend
        self._lock = threading.RLock()
        self._faults: list[Fault] = []
        self._codes: dict[object, int] = {}
        self.pending: list[Command] = []
        self._wanted: list[bool] = []
        self.batch = _FIRST_BATCH
        self.work, self.most_work = 0, most_work
        self.status = backend.create_buffer(STATUS_BYTES)
        self.submit: Callable[[Sequence[Command], Claim], None] = backend.submit

    def register_fault(self, key: object, fault: Fault) -> int:
        """Return the code under which a kernel reports this fault in the status buffer."""
        with self._lock:
            if key not in self._codes:
                self._faults.append(fault)
                self._codes[key] = len(self._faults) - 1
            return self._codes[key]

    def hold_back(self) -> None:
        """A kernel is being compiled. A submit would wait for it, so let the next ones start theirs first."""
        self.batch = _WHILE_COMPILING

    def cuts(self, work: Iterable[int]) -> list[int]:
        """Where a list of commands, with this much work in each, must be cut into submits."""
        found, total = [], 0
        for index, amount in enumerate(work):
            if total and total + amount > self.most_work:
                found.append(index)
                total = 0
            total += amount
        return found

    def extend(self, commands: Sequence[Command]) -> None:
        """Queue a long list of commands, submitting as the batches fill."""
        start = 0
        while start < len(commands):
            end = start + self.batch
            self.pending += commands[start:end]
            self.flush()
            start = end

    def flush(self) -> None:
        with self._lock:
            for _ in range(0, len(self.pending), MAX_DISPATCHES):
                self._submit_batch()

    def _submit_batch(self) -> None:
        """Each launch runs exactly once, even if a signal handler raises, or flushes, at any point."""
        self._wanted.clear()  # this takes over from a call that it has interrupted
        wanted = self._wanted = [True]
        commands, self.work = self.pending[:MAX_DISPATCHES], 0
        claim = map(self.pending.__delitem__, compress([slice(len(commands))], wanted))
        try:
            self.submit(commands, claim)
        except DeviceError:
            next(claim, None)  # it would refuse the same batch at every later flush
            raise
        self.batch = min(2 * self.batch, max(self.batch + 8, _STEADY_BATCH), _LARGEST_BATCH)

    def write(self, buffer: Buffer, data: memoryview) -> None:
        with self._lock:
            self.flush()  # queued launches may still use the buffer's last contents
            self._backend.write(buffer, data)

    def read(self, buffer: Buffer, offset: int, size: int) -> memoryview:
        """Wait for all queued work, raise any fault that a kernel reported, and return the bytes."""
        with self._lock:
            self.flush()
            data = self._backend.read([(self.status, 0, STATUS_BYTES), (buffer, offset, size)])
            self.batch = _FIRST_BATCH
            reported, code, value, bound = struct.unpack_from("<IIii", data)
            if reported:
                self._backend.write(self.status, memoryview(bytes(STATUS_BYTES)))
                raise self._faults[code](value, bound)
        return memoryview(data)[STATUS_BYTES:]

    def synchronize(self) -> None:
        self.read(self.status, 0, 0)

    def drain(self) -> None:
        """Wait for all queued work, and leave any fault for the next read."""
        with self._lock:
            self.flush()
            self._backend.wait()
