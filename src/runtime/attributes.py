"""Objects whose attributes capture and checkpointing can follow, such as modules and their caches."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from opwright.runtime.state import local

ABSENT: Any = object()
"""The value of an attribute, an item or a variable that is not there."""

listeners: set[weakref.ref[Any]] = set()
"""Each has its `before_write(owner, name)` called at every assignment, so that it need not poll a whole model."""

names_on_tensors: set[str] = set()
"""The attributes that the program has given to parameters. Reads of a name are reported only once it is here."""

_lock = threading.RLock()  # a signal handler, or the finalizer of an interrupted block, may ask for it again
_readers = 0


class Tracked:
    """Reading an attribute costs nothing extra, except while a function is being recorded."""

    _unreported_names: tuple[str, ...] = ()
    """Attributes that the library reads past the report. A run that read any other counts as having read these."""

    def __setattr__(self, name: str, value: Any) -> None:
        _before_write(self, name)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        _before_write(self, name)
        super().__delattr__(name)

    def _is_member(self, name: str, value: object) -> bool:
        """Whether the library's own walks through `vars(self)` look at this attribute."""
        return True


def own_attributes(owner: object) -> dict[str, Any]:
    """`vars(owner)`, without counting as a read."""
    found: dict[str, Any] = object.__getattribute__(owner, "__dict__")
    return found


def _before_write(owner: Tracked, name: str) -> None:
    if local.recorder is not None and local.recorder.reads is not None:
        local.recorder.reads.before_write(owner, name)
    if local.overwritten is not None:
        local.overwritten.append((owner, name, own_attributes(owner).get(name, ABSENT)))
    for reference in tuple(listeners):
        if (listener := reference()) is not None:
            listener.before_write(owner, name)


def _reported_read(owner: Tracked, name: str) -> Any:
    recorder = local.recorder
    try:
        return super(Tracked, owner).__getattribute__(name)
    finally:  # afterwards, so that a cached property has its value; and for an absent attribute too
        if recorder is not None and recorder.reads is not None and not recorder.repeating:
            recorder.reads.after_read(owner, name)


@contextlib.contextmanager
def reporting_reads() -> Iterator[None]:
    """In the block, this thread's recorder hears of every read of a tracked object's attribute."""
    global _readers
    with _lock:
        _readers += 1
        Tracked.__getattribute__ = _reported_read  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        with _lock:
            _readers -= 1
            if not _readers:
                del Tracked.__getattribute__


@contextlib.contextmanager
def undoing_writes() -> Iterator[None]:
    """What this thread assigns to tracked objects in the block is put back at its end."""
    outer = local.overwritten
    overwritten: list[tuple[Tracked, str, object]] = []
    try:
        local.overwritten = overwritten
        yield
    finally:
        local.overwritten = outer
        for owner, name, value in reversed(overwritten):
            if value is ABSENT:
                own_attributes(owner).pop(name, None)
            else:
                own_attributes(owner)[name] = value
