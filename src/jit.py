"""TorchScript's marks, which leave Python code as it is. `opwright.capture` is what takes the host's time out."""

from __future__ import annotations

from typing import Final, TypeVar

from opwright import _missing

__all__ = ["Final", "export", "ignore", "is_scripting", "is_tracing", "script", "unused"]
T = TypeVar("T")


def script(obj: T) -> T:
    return obj


def is_scripting() -> bool:
    return False


export = ignore = unused = script
is_tracing = is_scripting

_missing.explain(globals(), "nothing is compiled or exported; use opwright.capture for speed")
