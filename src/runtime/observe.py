"""Lets tools watch op calls and steer variants. With no tool attached, each costs a wrapper one test."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from opwright.runtime.state import local

R = TypeVar("R")
Observer = Callable[[str, Mapping[str, Any], Any], None]
"""Called after each op with its name, its arguments and its result."""

observers: list[Observer] = []
_forced: dict[str, str] = {}
_taken: set[tuple[str, str]] = set()


@contextlib.contextmanager
def observing(observer: Observer) -> Iterator[None]:
    observers.append(observer)
    try:
        yield
    finally:
        observers.remove(observer)


def unobserved() -> bool:
    """False when a wrapper is being called back by `observe`."""
    reentering, local.reentering = local.reentering, False
    return not reentering


def observe(name: str, op: Callable[..., R], arguments: Mapping[str, Any], variadic: str = "") -> R:
    """Run a wrapper again from the top, with the observers told of it. `variadic` names its `*` parameter."""
    keywords = dict(arguments)
    leading: list[Any] = []
    if variadic:
        names = op.__code__.co_varnames[: op.__code__.co_argcount]
        leading = [*(keywords.pop(parameter) for parameter in names), *keywords.pop(variadic)]
    outer = local.calls
    try:
        local.calls, local.reentering = (*outer, name), True
        result = op(*leading, **keywords)
    finally:
        local.calls, local.reentering, local.flops = outer, False, 0
    for observer in tuple(observers):
        observer(name, arguments, result)
    return result


def count_flops(flops: int) -> None:
    """Declare the arithmetic in the next launch, for the profiler's rates."""
    local.flops = flops


def choose(op: str, variant: str, preferred: bool) -> bool:
    """Whether to take a variant whose needs are met: its `when`, unless a variant of the op is forced."""
    if not _forced or op not in _forced:
        return preferred
    if _forced[op] == variant:
        _taken.add((op, variant))
    return _forced[op] == variant


@contextlib.contextmanager
def forcing(op: str, variant: str) -> Iterator[Callable[[], bool]]:
    """Take one variant of an op wherever its needs allow, else the last. Yields a test of whether it was taken."""
    _forced[op] = variant
    _taken.discard((op, variant))
    try:
        yield lambda: (op, variant) in _taken
    finally:
        del _forced[op]
