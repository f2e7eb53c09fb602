"""A fork copies the drivers' state but not their threads, so the child can neither use nor close anything."""

from __future__ import annotations

import ctypes
import os
from typing import Any

from opwright.errors import DeviceError

_loaded: set[Any] = set()
_forked = False


def before_loading_drivers(package: Any) -> None:
    if _forked:
        raise DeviceError(
            "a forked process cannot use the GPU once its parent has; "
            "start it with multiprocessing.get_context('spawn'), or fork before the first op"
        )
    _loaded.add(package)


def never_close(package: Any) -> None:
    """For a driver that cannot be waited for."""
    for owner in (package.GPUObjectBase, package.GPUAdapter, package.GPUBuffer):
        owner.__del__ = lambda _: None


def _abandon() -> None:
    global _forked
    _forked = bool(_loaded)
    for package in _loaded:
        never_close(package)
    # The drivers' exit handlers would join their threads. These, added last, run first: they flush C's files and exit.
    if _forked and hasattr(libc := ctypes.CDLL(None), "on_exit"):
        libc.on_exit(libc._exit, None)
        libc.__cxa_atexit(libc.fflush, None, None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon)
