"""State that each thread has for itself."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from opwright.errors import CaptureError

if TYPE_CHECKING:
    from opwright.runtime.autograd import Record
    from opwright.runtime.dynamic import Dynamic
    from opwright.runtime.recorder import Recorder
    from opwright.runtime.watching import Watcher


class ThreadState(threading.local):
    grad_enabled = True
    recorder: Recorder | None = None
    calls: tuple[str, ...] = ()
    """The observed ops that are running, outermost first."""
    flops = 0
    """What the innermost observed op declared, until a launch claims it."""
    reentering = False
    record: Record | None = None
    """The one whose backward is running."""
    watchers: tuple[Watcher, ...] = ()
    modules: tuple[object, ...] = ()
    """While there are watchers: the modules that are running, outermost first."""
    next_key: Callable[[], int | Dynamic[int]] | None = None
    """Stands in for the random generator."""


local = ThreadState()


def refuse_in_capture(what: str, remedy: str) -> None:
    if local.recorder is not None:
        raise CaptureError(f"capture: {what} cannot be replayed; {remedy}. The function has run up to this point")
