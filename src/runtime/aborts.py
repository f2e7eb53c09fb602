"""Comes back from a call into a Rust library that panics, which would otherwise end the process.

The calls are given as an iterator built from `map` and `itertools`. While it runs there is no Python frame of its own,
so it can be abandoned without harm to the interpreter, and no signal handler can run in the middle of it. It runs on a
side stack, which the panic's handler leaves.

Making the calls on a thread that could be left behind would be simpler, but waking one for each can halve the speed of
decoding.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import repeat
from operator import call

_STACK_BYTES = 8 << 20
_ACTION_BYTES = 256  # more than a struct sigaction, whose fields only the C library reads
_STATE_BYTES = 864  # of a thread state in Python 3.14.0, to just past its stack limits
_Entry = ctypes.CFUNCTYPE(None)


class _Pointer(ctypes.c_void_p):
    """As a result, it stays a pointer rather than becoming an int."""


class _Context(ctypes.Structure):
    """glibc's ucontext_t, which starts alike on x86-64 and Arm, and has under 5 KiB on both."""

    _fields_ = (
        ("flags", ctypes.c_ulong),
        ("link", ctypes.c_void_p),
        ("stack_bottom", ctypes.c_void_p),
        ("stack_flags", ctypes.c_int),
        ("stack_size", ctypes.c_size_t),
        ("rest", ctypes.c_char * 8192),
    )


def _handler(response: Callable[[], Callable[[], object]]) -> Callable[..., object]:
    """A handler that asks what to do, and does it once the frame that answered has ended."""
    return partial(next, map(call, map(call, repeat(response))))


class _LinuxStack:
    """A panic ends in SIGABRT."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _STACK_BYTES, mmap.MAP_PRIVATE)
        self._bottom = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        self._side, self._home = (ctypes.pointer(_Context()) for _ in range(2))
        self._caller, self._aborted = 0, False
        # Calls through PyDLL keep the GIL. A jump is made without it, as the code at its other end expects.
        self._libc, self._jumps = ctypes.PyDLL(None), ctypes.CDLL(None)
        self._handler = _Entry(_handler(self._response))
        self._ours, self._theirs = (ctypes.create_string_buffer(_ACTION_BYTES) for _ in range(2))
        self._libc.sigaction(signal.SIGABRT, None, self._theirs)
        try:
            self._libc.signal(signal.SIGABRT, self._handler)
        finally:
            self._libc.sigaction(signal.SIGABRT, self._theirs, self._ours)

    def survives(self, run: Callable[[], object]) -> bool:
        self._caller, self._aborted, entry = threading.get_ident(), False, _Entry(run)
        self._libc.getcontext(self._side)
        side = self._side.contents
        side.link = ctypes.addressof(self._home.contents)
        side.stack_bottom, side.stack_size = self._bottom, _STACK_BYTES
        self._libc.makecontext(self._side, entry, 0)
        try:
            self._libc.sigaction(signal.SIGABRT, self._ours, self._theirs)
            self._jumps.swapcontext(self._home, self._side)
        finally:
            self._libc.sigaction(signal.SIGABRT, self._theirs, None)
        return not self._aborted

    def _response(self) -> Callable[[], object]:
        """Another thread's abort goes to the program's own handler."""
        if threading.get_ident() == self._caller:
            self._aborted = True
            return partial(self._jumps.setcontext, self._home)
        self._libc.sigaction(signal.SIGABRT, self._theirs, None)
        return partial(signal.raise_signal, signal.SIGABRT)


class _WindowsStack:
    """A panic is an exception that nothing may catch, since unwinding it aborts. The side stack is a fiber, which waits
    inside a callback between calls, and so belongs to one thread.
    """

    def __init__(self) -> None:
        self._kernel, self._jumps = ctypes.PyDLL("kernel32"), ctypes.CDLL("kernel32")
        for name in ("CreateFiber", "ConvertThreadToFiber", "SetUnhandledExceptionFilter"):
            getattr(self._kernel, name).restype = _Pointer
        self._work: deque[Callable[[], object]] = deque()
        self._entry = _Entry(partial(deque, map(call, iter(self._work.popleft, None)), 0))
        self._fiber = self._kernel.CreateFiber(ctypes.c_size_t(0), self._entry, None)
        self._handler = ctypes.CFUNCTYPE(ctypes.c_long)(_handler(self._response))
        self._caller, self._aborted = threading.get_ident(), False

    def __del__(self) -> None:
        self._kernel.DeleteFiber(self._fiber)

    def survives(self, run: Callable[[], object]) -> bool:
        home = self._kernel.ConvertThreadToFiber(None)
        if not home:  # it already is one
            run()
            return True
        try:
            self._leave = partial(self._jumps.SwitchToFiber, home)
            self._work.clear()
            self._work += run, self._leave
            theirs = self._kernel.SetUnhandledExceptionFilter(self._handler)
            try:
                self._jumps.SwitchToFiber(self._fiber)
            finally:
                self._kernel.SetUnhandledExceptionFilter(theirs)
        finally:
            self._kernel.ConvertFiberToThread()
        return not self._aborted

    def _response(self) -> Callable[[], object]:
        """Another thread's exception gets 0, and so ends the process."""
        if threading.get_ident() != self._caller:
            return int
        self._aborted = True
        return self._leave


def _overflow_mark() -> ctypes.c_size_t | None:
    """The word to clear while on a side stack, or None if it cannot be found.

    Python 3.14.0 takes any address below a mark for an overflow. Its thread state holds the stack's top, that mark and
    a hard limit in a row, the last two a fixed margin apart. Other versions get a word that nothing reads.
    """
    if sys.version_info[:3] != (3, 14, 0):
        return ctypes.c_size_t()
    state = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", ctypes.pythonapi))()
    size = ctypes.sizeof(ctypes.c_size_t)
    words = [ctypes.c_size_t.from_address(state + offset) for offset in range(0, _STATE_BYTES, size)]
    for top, mark, limit in zip(words, words[1:], words[2:], strict=False):
        if top.value > mark.value > limit.value >= 1 << 16 and mark.value - limit.value in (size << 11, size << 12):
            return mark
    return None


class _Spare(threading.local):
    """A signal handler that interrupts a call, and makes its own, needs a second stack."""

    def __init__(self) -> None:
        self.stacks: list[_LinuxStack | _WindowsStack] = []
        self.mark = _overflow_mark()


def _kind_of_stack() -> type[_LinuxStack | _WindowsStack] | None:
    """macOS needs none, as Metal reports no loss in a submit, nor in a wait while nothing else submits."""
    if os.name == "nt":
        return _WindowsStack
    return _LinuxStack if sys.platform == "linux" and hasattr(ctypes.CDLL(None), "makecontext") else None


_Stack, _spare = _kind_of_stack(), _Spare()


def survives(steps: Iterator[object]) -> bool:
    """Run an iterator to its end, and say whether it got there. Threads must take turns, and stop at the first no."""
    run: Callable[[], object] = partial(deque, steps, 0)
    stacks, mark = _spare.stacks, _spare.mark
    if _Stack is None or mark is None:
        run()
        return True
    stack, address = stacks.pop() if stacks else _Stack(), mark.value
    try:
        mark.value = 0
        return stack.survives(run)
    finally:
        mark.value = address
        stacks.append(stack)
