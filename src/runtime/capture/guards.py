"""The Python values that a recording depends on, and the check that they are still what they were."""

from __future__ import annotations

import dataclasses
import types
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping
from itertools import compress
from operator import call, is_, is_not
from typing import Any

import numpy as np

from opwright.runtime.attributes import listeners

_SIGNED = (float, complex, np.generic)  # 0.0 equals -0.0 and NaN equals nothing, so these go by their text
PLAIN = (int, str, bytes, range, types.NoneType, *_SIGNED)
_BY_VALUE = (*PLAIN, types.MethodType, types.BuiltinMethodType)
_FEW = 64


def same(a: Any, b: Any) -> bool:
    """Whether code that is given one in place of the other must do the same."""
    if a is b:
        return True
    kind = type(a)
    if kind is not type(b):
        return False
    if issubclass(kind, tuple):
        return len(a) == len(b) and (all(map(is_, a, b)) or all(map(same, a, b)))
    if issubclass(kind, _SIGNED):
        return repr(a) == repr(b)
    return issubclass(kind, _BY_VALUE) and bool(a == b)


def fingerprint(value: Any) -> Hashable:
    """A key that tells apart values that are equal but compute differently, such as 1, 1.0 and True."""
    if isinstance(value, _SIGNED):
        return type(value), repr(value)
    if isinstance(value, tuple | frozenset):
        return type(value), tuple(map(fingerprint, value))
    if dataclasses.is_dataclass(value) and type(value).__eq__ is not object.__eq__:
        return type(value), tuple([fingerprint(getattr(value, field.name)) for field in dataclasses.fields(value)])
    return type(value), value


@dataclasses.dataclass(eq=False, slots=True)
class Guard:
    name: str
    read: Callable[[], object]
    value: Any
    weak: bool = False
    """`value` is a weak reference, so that a layer or a weight that is replaced can be freed."""
    used: bool = True
    """False for what the function only counts up, appends to or prints."""

    def holds(self) -> bool:
        if self.weak:
            return (value := self.value()) is not None and self.read() is value
        return same(self.read(), self.value)

    @property
    def keeps_objects(self) -> bool:
        values = self.value if isinstance(self.value, tuple) else [self.value]
        return not self.weak and not all(isinstance(value, PLAIN) for value in values)


class Guards:
    """Most guards are read at every call. Those on tracked objects, a model's thousands, only after an assignment."""

    def __init__(self, polled: Iterable[Guard], tracked: Mapping[tuple[int, str], Guard]) -> None:
        self._polled, self._tracked = list(polled), tracked
        self._reads, self._values = [g.read for g in self._polled], [g.value for g in self._polled]
        self._few = list(tracked.values()) if len(tracked) <= _FEW else []  # this sees writes through vars() too
        self._written: set[tuple[int, str]] = set()
        if len(tracked) > _FEW:
            listeners.add(weakref.ref(self, listeners.discard))

    def written(self, owner: object, name: str) -> None:
        self._written.update(self._tracked.keys() & {(id(owner), name), (id(owner), "__dict__")})

    def broken(self) -> Guard | None:
        """The first guard whose value has changed."""
        for guard in compress(self._polled, map(is_not, map(call, self._reads), self._values)):
            if not guard.holds():
                return guard
        for guard in self._few:
            if not guard.holds():
                return guard
        for key in tuple(self._written):
            if not self._tracked[key].holds():
                return self._tracked[key]
            self._written.discard(key)
        return None
