"""Signals that stop a run, which wait until it is saved."""

from __future__ import annotations

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from typing import NoReturn

SIGPIPE = 13
"""Also for a closed standard output on Windows, which has no such signal."""


class Stopped(BaseException):
    """The signal with this number ended the run, on every rank, and it is saved."""

    def pass_on(self) -> NoReturn:
        [number] = self.args
        if number != SIGPIPE and callable(signal.getsignal(number)):
            signal.raise_signal(number)
        raise SystemExit(128 + number) from None


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Signals to stop are noted, for the loop to act on between steps. A second Ctrl-C interrupts at once."""
    caught: list[int] = []

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and number in caught:
            raise KeyboardInterrupt
        caught.append(number)

    numbers = [signal.SIGINT, signal.SIGTERM]
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        numbers.append(signal.SIGHUP)
    in_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, note) for number in numbers if in_main}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
