"""The gradient modes as programs write them, with or without parentheses. Ops use the runtime's, which cost less."""

from __future__ import annotations

from typing import Any

from opwright.runtime.autograd import modes
from opwright.runtime.state import local

__all__ = ["enable_grad", "inference_mode", "is_autocast_enabled", "no_grad"]


class _Bare:
    """Lets the class itself decorate a function."""

    def __new__(cls, *given: Any, **options: Any) -> Any:
        if len(given) == 1 and callable(given[0]):
            mode: Any = cls()
            return mode(given[0])
        return super().__new__(cls)


class no_grad(_Bare, modes.no_grad):
    __doc__ = modes.no_grad.__doc__


class enable_grad(_Bare, modes.enable_grad):
    __doc__ = modes.enable_grad.__doc__


class inference_mode(_Bare, modes.inference_mode):
    __doc__ = modes.inference_mode.__doc__


def is_autocast_enabled(device_type: str | None = None) -> bool:
    return local.autocast
