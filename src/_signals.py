"""Keeps a signal handler's exception, such as a watchdog's `TimeoutError`, from being taken for another fault."""

from __future__ import annotations

import contextlib
import functools
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any


@contextlib.contextmanager
def passing_on_signals() -> Iterator[None]:
    """What a signal handler raises inside this block leaves it, whatever caught it on the way.

    A handler runs between any two lines, so `except OSError` catches its `TimeoutError`, and Jinja drops or rewords
    any `Exception` while it compiles. Entering takes about 0.1 ms, so this is for slow work.
    """
    raised: list[BaseException] = []

    def noting(handler: Callable[..., Any], *arguments: Any) -> None:
        try:
            handler(*arguments)
        except BaseException as error:
            raised.append(error)
            raise

    wrapped = {}
    try:
        for number in signal.valid_signals() if threading.current_thread() is threading.main_thread() else ():
            handler = signal.getsignal(number)
            if callable(handler) and handler is not signal.default_int_handler:  # nothing catches KeyboardInterrupt
                wrapped[number] = handler, functools.partial(noting, handler)
                signal.signal(number, wrapped[number][1])
        yield
    finally:
        for number, (handler, wrapper) in wrapped.items():
            if signal.getsignal(number) is wrapper:
                signal.signal(number, handler)
        if raised:
            raise raised[-1] from raised[-1].__cause__
