"""The Python values that a recording depends on, and the check that they are still what they were."""

from __future__ import annotations

import dataclasses
import functools
import types
import weakref
from collections.abc import Callable, Iterable
from itertools import compress
from operator import call, is_, is_not
from typing import Any

import numpy as np

from opwright.runtime.attributes import ABSENT, Tracked, listeners, own_attributes
from opwright.runtime.tensor import TensorBase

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


def fingerprint(value: Any) -> object:
    """A key that tells apart values that are equal but compute differently, such as 1, 1.0 and True."""
    if isinstance(value, _SIGNED):
        return type(value), repr(value)
    if isinstance(value, TensorBase):
        return id(value), value  # the id first, since `==` on tensors is an op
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


class Attributes:
    """The attributes of tracked objects that a run read. A model has thousands, so each gets its guard only when it
    is about to be assigned.
    """

    def __init__(self) -> None:
        self._read: dict[int, tuple[weakref.ref[Tracked], set[str]]] = {}
        self.guards: dict[tuple[int, str], Guard] = {}

    def names(self, owner: Tracked) -> set[str]:
        """Those that were read. `__dict__` stands for a walk through the owner's members."""
        found = self._read.get(id(owner))
        if found is None or found[0]() is not owner:
            found = self._read[id(owner)] = weakref.ref(owner), set()
        return found[1]

    def guard(self, owner: Tracked, name: str) -> None:
        """Keep the attribute's present value, unless an earlier one is kept."""
        if (id(owner), name) not in self.guards:
            read = functools.partial(_attribute, weakref.ref(owner), name)
            value = read()
            weak = issubclass(type(value), (TensorBase, Tracked))
            label = f"{type(owner).__name__}.{name}"
            self.guards[id(owner), name] = Guard(label, read, weakref.ref(value) if weak else value, weak)

    def before_write(self, owner: Tracked, name: str) -> None:
        if (found := self._read.get(id(owner))) is not None and found[0]() is owner:
            names = found[1]
            if name in type(owner)._unreported_names:
                names.add(name)
            for changing in {name, "__dict__"}.intersection(names):
                if changing == "__dict__" or not isinstance(getattr(type(owner), name, None), property):
                    self.guard(owner, changing)

    def finish(self) -> list[Guard]:
        """End the run, and return what it changed in the objects that outlive it."""
        changed = []
        for key, guard in list(self.guards.items()):
            owner, names = self._read[key[0]]
            guard.used = key[1] in names
            if owner() is not None and not guard.holds():
                changed.append(guard)
                names.discard(key[1])
            del self.guards[key]
        if sum(len(names) for _, names in self._read.values()) <= _FEW:  # these see a write through vars() too
            for reference, names in self._read.values():
                for name in names if (alive := reference()) is not None else ():
                    self.guard(alive, name)  # type: ignore[arg-type]
        listeners.add(weakref.ref(self, listeners.discard))
        return changed


def _attribute(reference: weakref.ref[Tracked], name: str) -> object:
    if (owner := reference()) is None:
        return ABSENT
    own = own_attributes(owner)
    if name == "__dict__":
        return tuple([member for member, value in own.items() if owner._is_member(member, value)])
    return own.get(name, ABSENT)


class Guards:
    def __init__(self, guards: Iterable[Guard], attributes: Attributes) -> None:
        self._guards, self._attributes = list(guards), attributes
        self._reads, self._values = [g.read for g in self._guards], [g.value for g in self._guards]

    def broken(self) -> Guard | None:
        """The first guard whose value has changed. Most still have the same object, which takes no Python to see."""
        moved = compress(self._guards, map(is_not, map(call, self._reads), self._values))
        for guard in (*moved, *self._attributes.guards.values()):
            if not guard.holds():
                return guard
        return None
