"""State that each thread has for itself."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from opwright.errors import CaptureError


class ThreadState(threading.local):
    """Each layer of the runtime reads this, so it names none of their types."""

    grad_enabled = True
    autocast = False
    recorder: Any = None
    """Capture's `Recorder`, while a function is being recorded."""
    calls: tuple[str, ...] = ()
    """The observed ops that are running, outermost first."""
    flops = 0
    """What the innermost observed op declared, until a launch claims it."""
    reentering = False
    record: Any = None
    """The autograd `Record` whose backward is running."""
    watchers: tuple[Any, ...] = ()
    modules: tuple[object, ...] = ()
    """While there are watchers: the modules that are running, outermost first."""
    next_key: Callable[[], Any] | None = None
    """Stands in for the random generator."""
    generator: Any = None
    """The `Generator` that the running op was given."""
    passes: tuple[Any, ...] = ()
    """Those of the checkpointed functions that are running."""
    overwritten: list[Any] | None = None
    """While assignments to modules are to be undone: each owner, name and earlier value."""


local = ThreadState()


def refuse_in_capture(what: str, remedy: str) -> None:
    if local.recorder is not None:
        raise CaptureError(f"capture: {what} cannot be replayed; {remedy}. The function has run up to this point")
