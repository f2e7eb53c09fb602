"""Lets a tool take tensors out of running code, eager or replayed."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any, Self

from opwright.errors import ArgumentError
from opwright.runtime.state import local, refuse_in_capture

Finding = tuple[Any, Sequence[Any]]
"""What the host knew when the code ran, and the tensors that go with it."""


class Watcher:
    """Active in this thread inside its `with` block. A captured function keeps a recording for each set of watchers."""

    def __enter__(self) -> Self:
        refuse_in_capture("starting a probe or a trace", "put the with block around the captured call")
        if self in local.watchers:
            raise ArgumentError(f"{type(self).__name__}: it is active already")
        local.watchers = (*local.watchers, self)
        return self

    def __exit__(self, *_: object) -> None:
        local.watchers = tuple(watcher for watcher in local.watchers if watcher is not self)

    def wants(self, module: object) -> bool:
        """Whether it looks at this module's own output, which must then come without a fused residual."""
        return False

    def see(self, module: object, point: str, value: Any) -> None:
        """Called with each module's output, whose `point` is empty, and with the values that a module names."""

    def receive(self, findings: Sequence[Finding]) -> None:
        """Takes what `emit` was given: at once, or after the captured call, and again after each replay."""
        raise NotImplementedError

    def emit(self, facts: Any, tensors: Sequence[Any]) -> None:
        """The tensors may be nested as a captured function's results may."""
        if local.recorder is None:
            self.receive([(facts, tensors)])
        else:
            local.recorder.emitted.append((weakref.ref(self), facts, tensors))


def show(module: object, point: str, value: Any) -> None:
    """Callers test `local.watchers` first, so that this costs nothing when nobody watches."""
    if local.record is None:  # else it is a checkpoint's second run
        for watcher in local.watchers:
            watcher.see(module, point, value)
