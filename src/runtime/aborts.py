"""Gives a Python error the last word where a C library would abort.

Nothing can return or raise through a call that has begun to abort, so the process still ends. Making such calls on a
thread that could be left behind would avoid that, but waking it costs about as much as a submit.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import sys
import threading
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Any

_ACTION_BYTES = 256  # more than any system's struct sigaction, whose fields only the C library reads


class AbortTrap:
    """SIGABRT is handled only during `call`, and calls must not overlap. Windows aborts without a signal."""

    def __init__(self, explain: Callable[[], BaseException]) -> None:
        self._explain = explain
        self._caller = 0
        self._handler = ctypes.CFUNCTYPE(None, ctypes.c_int)(self._on_abort)
        self._ours, self._theirs = (ctypes.create_string_buffer(_ACTION_BYTES) for _ in range(2))
        self._sigaction: Callable[..., object] = lambda *_: None
        if os.name == "posix":
            libc = ctypes.PyDLL(None)  # keeps the GIL, which a busy thread would be slow to give back
            self._sigaction = libc.sigaction
            self._sigaction(signal.SIGABRT, None, self._theirs)
            try:
                libc.signal(signal.SIGABRT, self._handler)
            finally:
                self._sigaction(signal.SIGABRT, self._theirs, self._ours)

    def call(self, function: Callable[..., Any], *args: Any) -> None:
        self._caller = threading.get_ident()
        try:
            self._sigaction(signal.SIGABRT, self._ours, self._theirs)
            function(*args)
        finally:
            self._sigaction(signal.SIGABRT, self._theirs, None)

    def _on_abort(self, number: int) -> None:
        self._sigaction(signal.SIGABRT, self._theirs, None)
        if threading.get_ident() != self._caller:
            signal.raise_signal(number)
            return
        try:
            error = self._explain().with_traceback(_traceback_to(sys._getframe(1)))
            sys.excepthook(type(error), error, error.__traceback__)
        finally:
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(Exception):
                    stream.flush()
            os._exit(1)


def _traceback_to(frame: FrameType | None) -> TracebackType | None:
    trace = None
    while frame is not None:
        trace, frame = TracebackType(trace, frame, frame.f_lasti, frame.f_lineno), frame.f_back
    return trace
