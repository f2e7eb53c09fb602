"""The places outside a captured function that its run reads: variables, attributes, items and contents.

Only what the program can reach from before the run is guarded. So a value is *known* once it has been read from a
known place, and a list that the run makes for itself never is.
"""

from __future__ import annotations

import functools
import os
import types
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from opwright.runtime.attributes import ABSENT, Tracked, own_attributes
from opwright.runtime.capture.guards import PLAIN, Attributes, Guard
from opwright.runtime.dynamic import Settings
from opwright.runtime.tensor import TensorBase

MAPPINGS = (dict, types.MappingProxyType, UserDict, ChainMap, type(os.environ))
SEQUENCES = (tuple, list, deque, UserList, bytearray)
CONTAINERS = (*MAPPINGS, *SEQUENCES, set, frozenset)
LEAVES = (*PLAIN, TensorBase)
"""Nothing inside these needs a guard."""
MAX_ARRAY_BYTES = 1 << 16


def is_a(value: object, kinds: Any) -> bool:
    """`isinstance`, which would ask a proxy for its `__class__`."""
    return issubclass(type(value), kinds)


@dataclass
class Outcome:
    polled: list[Guard]
    attributes: Attributes
    changed: list[Guard]
    """What the run itself changed. These are not among the others."""


class Places:
    def __init__(self) -> None:
        self._known: dict[int, object] = {}
        self._polled: dict[Hashable, Guard] = {}
        self.attributes = Attributes()

    def knows(self, value: object) -> bool:
        return id(value) in self._known

    def learn(self, value: Any) -> Any:
        if not is_a(value, LEAVES):
            self._known[id(value)] = value
        return value

    def note(self, owner: object, key: Hashable, read: Callable[[], Any], name: str, used: bool = True) -> Any:
        """Read a place, and guard its first value if its owner is known."""
        value = read()
        if id(owner) in self._known:
            guard = self._polled.get((id(owner), key))
            if guard is None:
                guard = self._polled[id(owner), key] = Guard(name, read, value, used=used)
            guard.used |= used
            if value is guard.value:  # else the run has put it there
                self.learn(value)
        return value

    def is_used(self, container: object) -> bool:
        guard = self._polled.get((id(container), "contents"))
        return guard is None or guard.used

    def tracked(self, owner: Tracked, attribute: str, used: bool = True) -> Any:
        value = own_attributes(owner).get(attribute, ABSENT)
        if used:
            self.attributes.names(owner).add(attribute)
        first = self.attributes.guards.get((id(owner), attribute))
        return self.learn(value) if first is None or value is first.value else value

    def before_write(self, owner: Tracked, attribute: str) -> None:
        self.attributes.names(self.learn(owner))  # it lives to the end of the run, so that its id is its own
        self.attributes.guard(owner, attribute)
        self.attributes.before_write(owner, attribute)

    def item(self, owner: Any, key: Any, name: str, used: bool) -> Any:
        """One item of a mapping or a sequence. A `defaultdict` gains none by this."""
        if is_a(owner, (tuple, Settings)):  # the first cannot change, and the second guards itself
            value = dict.get(owner, key, ABSENT) if is_a(owner, dict) else _item(owner, key)
            return self.learn(value) if self.knows(owner) else value
        if is_a(owner, MAPPINGS):
            read = functools.partial(dict.get if is_a(owner, dict) else type(owner).get, owner, key, ABSENT)
        else:
            read = functools.partial(_item, owner, key)
        return self.note(owner, ("item", key), read, name, used)

    def contents(self, owner: Any, name: str, used: bool = True) -> Iterable[Any]:
        """All that a container holds, with a mapping's keys."""
        read = functools.partial(_pairs if is_a(owner, MAPPINGS) else _items, owner)
        if is_a(owner, (tuple, frozenset, Settings)):
            items, first = read(), self.knows(owner)
        else:
            first = self.knows(owner) and (id(owner), "contents") not in self._polled
            items = self.note(owner, "contents", read, f"the contents of {name}", used)
        return [self.learn(item) for item in items] if first else items

    def array(self, owner: Any, key: Any, name: str, used: bool) -> bool:
        """Guard part of a NumPy array. False if that is too large to read at every call."""
        try:
            part = np.asarray(owner[key])
        except (IndexError, ValueError):
            return False
        if part.nbytes > MAX_ARRAY_BYTES or part.dtype.hasobject:
            return False
        self.note(owner, ("item", key), lambda: np.asarray(owner[key]).tobytes(), name, used)
        return True

    def finish(self) -> Outcome:
        """Forget the modules that the run made and dropped, and set apart what it changed."""
        self._known.clear()
        changed = [guard for guard in self._polled.values() if not guard.holds()]
        kept = [guard for guard in self._polled.values() if guard.used and guard not in changed]
        return Outcome(kept, self.attributes, changed + self.attributes.finish())


def _item(owner: Any, index: int) -> object:
    return owner[index] if -len(owner) <= index < len(owner) else ABSENT


def _items(owner: Any) -> tuple[Any, ...]:
    return tuple(owner)


def _pairs(owner: Any) -> tuple[Any, ...]:
    return (*dict.keys(owner), *dict.values(owner)) if is_a(owner, dict) else (*owner, *owner.values())
