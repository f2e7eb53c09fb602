"""Follows the paths that a function's code spells through the live objects, and guards each place on the way.

It runs none of the user's code. Where a property or a `__getitem__` stands in the way, the rest of the path is *loose*,
as are paths from loop variables and from the results of calls. Loose paths are tried on each value that reaches the
function in a way that its code does not spell: out of a container, or back from a call.
"""

from __future__ import annotations

import builtins
import contextvars
import functools
import importlib.util
import inspect
import io
import pickle
import sys
import types
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from opwright.runtime.attributes import ABSENT, Tracked, own_attributes
from opwright.runtime.capture.bytecode import UNKNOWN, Path, Read, Step, summarize
from opwright.runtime.capture.guards import PLAIN, Guard
from opwright.runtime.capture.packages import QUIET, hides_state, home, is_followed, package
from opwright.runtime.capture.places import CONTAINERS, LEAVES, MAPPINGS, SEQUENCES, Places, is_a

_Found = list[tuple[Any, str]]
"""Values, each with the way that the code spells it."""
_GROWING = ("append", "extend", "add")
_NUMPY_RANDOM = (np.random.Generator, np.random.RandomState)


@dataclass(eq=False)
class Scope:
    """One call of a user's function."""

    code: types.CodeType
    globals: dict[str, Any]
    locals: dict[str, Any]
    """As they were when the call began."""
    assigned: frozenset[str]
    loose: dict[Read, None] = field(default_factory=dict)
    attributes: dict[Any, bool] = field(default_factory=dict)
    """The attributes that its code names, and whether any of their values is used."""

    def loosen(self, read: Read, start: int) -> None:
        """Every tail counts, since the first steps may go through something that the run made."""
        for at in range(start, len(read.path.steps)):
            self.loose[replace(read, path=replace(UNKNOWN, steps=read.path.steps[at:]))] = None


class Walker:
    def __init__(self, places: Places, follow: Callable[[], None]) -> None:
        """`follow` is called on meeting code of the user's."""
        self._places, self._follow = places, follow
        self._functions: defaultdict[types.CodeType, list[types.FunctionType]] = defaultdict(list)
        self._cells: defaultdict[str, list[types.CellType]] = defaultdict(list)
        self._seen: set[Hashable] = set()
        self._appended: list[tuple[object, Read, Scope, _Found | None]] = []
        self.generators: dict[int, Guard] = {}
        """The states of the NumPy generators that the code names."""
        self.hidden: list[str] = []
        """What the code uses that may change where no guard sees it."""

    def enter(self, frame: types.FrameType) -> Scope:
        code, summary = frame.f_code, summarize(frame.f_code)
        scope = Scope(code, self._places.learn(frame.f_globals), dict(frame.f_locals), summary.assigned)
        first = scope.locals.get(code.co_varnames[0]) if code.co_argcount else None
        for cls in () if is_a(first, LEAVES) else type(first).__mro__:  # an operator or super() may have led here
            if code.co_name in vars(cls):
                self.class_attribute(cls, code.co_name)
        for function in self._functions.pop(code, ()):
            for part in ("__code__", "__defaults__", "__kwdefaults__"):
                read = _reader(function, part)
                if is_a(value := self._places.note(function, part, read, f"{code.co_name}.{part}"), CONTAINERS):
                    self._places.contents(value, f"{code.co_name}.{part}")
        for one in summary.reads:
            if not self._is_fixed(one.path, scope):
                scope.loosen(one, 0)
        for one in summary.reads:
            self._read(one, scope)
        return scope

    def finish(self) -> None:
        """What was appended to a list counts after all, if the list's contents are used."""
        for container, read, scope, start in self._appended:
            if self._places.is_used(container):
                self._read(Read(read.path), scope, start)
        self._appended.clear()

    def _is_fixed(self, path: Path, scope: Scope) -> bool:
        if path.root == "local":
            return path.name in scope.locals and path.name not in scope.assigned
        return path.root != "unknown"

    def _read(self, read: Read, scope: Scope, start: _Found | None = None) -> None:
        path, how = read.path, read.how
        used, whole = True, True
        if how in ("counted", "stored"):
            found = self._walk(read, scope, False, start)
            lists = [(value, name) for value, name in found if how == "counted" and is_a(value, list)]
            for container, name in lists:
                self._places.contents(container, name, used=False)
            # `+=` on a tensor does more than count
            used = how == "counted" and not all(is_a(value, (*PLAIN, list)) or value is ABSENT for value, _ in found)
        elif how == "called" and (grown := self._grown(path, scope, start)):
            for container, name in grown:
                self._places.contents(container, name, used=False)
            used = False
        elif how in ("passed", "mixed in"):
            callees = [callee for callee, _ in self._walk(Read(read.callee), scope, False)]
            grown = self._grown(read.callee, scope) if read.statement else []
            used = not (grown or (read.statement and callees and all(map(_only_reports, callees))))
            whole = not (how == "passed" and callees and all(map(_runs_followed_code, callees)))
            if grown:
                self._walk(read, scope, False, start)
                self._appended += [(container, read, scope, start) for container, _ in grown]
            if any(home(callee) in ("dataclasses", "copy") for callee in callees):
                self._read(Read(path.then("attribute", UNKNOWN)), scope, start)
        for step in path.steps:
            scope.attributes[step.key.name] = used or scope.attributes.get(step.key.name, False)
        for value, name in self._walk(read, scope, True, start) if used else ():
            if whole:
                self.use(value, name, scope)
            else:
                self.try_loose(value, name, scope)

    def _grown(self, callee: Path, scope: Scope, start: _Found | None = None) -> _Found:
        """The containers from before the run that this call only adds to."""
        if not callee.steps or callee.last not in _GROWING:
            return []
        found = self._walk(Read(callee.owner), scope, False, start)
        return found if all(is_a(v, (list, deque, set)) and self._places.knows(v) for v, _ in found) else []

    def _walk(self, read: Read, scope: Scope, used: bool, start: _Found | None = None) -> _Found:
        steps = read.path.steps
        found = self._root(read.path, scope, used) if start is None else start
        for at, step in enumerate(steps):
            keys = self._keys(step, scope, used)
            owners, found = found, []
            for owner, name in owners:
                if owner is ABSENT or is_a(owner, LEAVES):
                    continue
                values = [self._step(owner, name, step, key, used) for key in keys]
                found += [pair for pairs in values for pair in pairs or ()]
                if None in values and used:
                    self.use(owner, name, scope)
                if None in values:
                    scope.loosen(read, at + 1)
        return found

    def _keys(self, step: Step, scope: Scope, used: bool) -> list[Any]:
        """The values of a subscript or of `getattr`'s name. ABSENT stands for any."""
        key = step.key
        if key.root == "constant" and not key.steps:
            return [key.name]
        found = [value for value, _ in self._walk(Read(key), scope, used)]
        plain = found and self._is_fixed(key, scope) and all(is_a(value, (int, str)) for value in found)
        return found if plain else [ABSENT]

    def _root(self, path: Path, scope: Scope, used: bool) -> _Found:
        name = path.name
        if path.root == "global":
            value = self._places.item(scope.globals, name, name, used)
            return [(self._places.learn(getattr(builtins, name, ABSENT)) if value is ABSENT else value, name)]
        if path.root == "import":
            full = importlib.util.resolve_name(name, scope.globals.get("__package__") or "__main__")
            if full not in sys.modules:
                self.hidden.append(full)
            return [(self._places.learn(sys.modules.get(full, ABSENT)), name)]
        if path.root != "local":
            return []
        value = scope.locals.get(name, ABSENT)
        for cell in self._cells[name] if name in scope.code.co_freevars else ():
            if _contents(cell) is value:
                self._places.note(cell, None, functools.partial(_contents, cell), name, used)
        return [] if value is ABSENT else [(value, name)]

    def _step(self, owner: Any, name: str, step: Step, key: Any, used: bool) -> _Found | None:
        """None if the owner's own code decides."""
        if step.kind == "attribute":
            return self._attribute(owner, key, name, used) if is_a(key, str) else self._any_attribute(owner, name, used)
        if is_a(owner, contextvars.ContextVar):
            return None
        if is_a(owner, np.ndarray):
            exact = step.kind == "item" and is_a(key, (int, tuple))
            return [] if step.kind == "length" or (exact and self._places.array(owner, key, name, used)) else None
        if not is_a(owner, CONTAINERS):
            return None
        if step.kind == "length":
            return [(self._places.note(owner, "length", functools.partial(len, owner), f"len({name})", used), name)]
        if is_a(key, (int, str)) and is_a(owner, MAPPINGS if is_a(key, str) else (*MAPPINGS, *SEQUENCES)):
            return [(self._places.item(owner, key, spelled := f"{name}[{key!r}]", used), spelled)]
        if is_a(key, slice):
            return None
        items = list(self._places.contents(owner, name, used))
        return [(item, f"{name}[...]") for item in items[len(items) // 2 * is_a(owner, MAPPINGS) :]]

    def _any_attribute(self, owner: Any, name: str, used: bool) -> _Found | None:
        if is_a(owner, Tracked) or (is_a(owner, types.ModuleType) and not is_followed(package(owner.__name__))):
            return None
        names = {n for n in (*_own(owner), *dir(type(owner))) if not n.startswith("__")}
        if self._places.knows(owner):
            self._places.note(owner, "names", functools.partial(len, _own(owner)), f"vars({name})", used)
        return [pair for attribute in names for pair in self._attribute(owner, attribute, name, used) or ()]

    def _attribute(self, owner: Any, attribute: str, owner_name: str, used: bool) -> _Found | None:
        places, name = self._places, f"{owner_name}.{attribute}"
        if is_a(owner, types.ModuleType) and not is_followed(library := package(owner.__name__)):
            value = (
                getattr(owner, attribute, ABSENT) if library in ("opwright", "numpy") else _own(owner).get(attribute)
            )
            ours = library == "opwright" and not (callable(value) or is_a(value, types.ModuleType))
            return [] if ours else [(places.learn(value), name)]
        if is_a(owner, type):
            return [(self.class_attribute(owner, attribute, used, name), name)]
        if is_a(owner, np.ndarray) and attribute in ("shape", "ndim", "size", "dtype"):
            return []
        if attribute == "__class__":
            return [(type(owner), name)]
        if attribute == "__dict__":
            return [(places.learn(_own(owner)) if places.knows(owner) or is_a(owner, Tracked) else _own(owner), name)]
        inherited = self.class_attribute(type(owner), attribute, used, name)
        if inspect.ismemberdescriptor(inherited) or (is_a(owner, tuple) and attribute in getattr(owner, "_fields", ())):
            return [(places.note(owner, attribute, _reader(owner, attribute), name, used), name)]
        if inspect.isdatadescriptor(inherited):
            return None
        if is_a(owner, Tracked):
            value = places.tracked(owner, attribute, used)
        elif own := _own(owner):
            value = places.note(owner, attribute, functools.partial(own.get, attribute, ABSENT), name, used)
        else:
            value = places.note(owner, attribute, functools.partial(_own_attribute, owner, attribute), name, used)
        if value is not ABSENT:
            return [(value, name)]
        if inherited is ABSENT and hasattr(type(owner), "__getattr__"):
            return [(places.item(owner, attribute, name, used), name)] if is_a(owner, dict) else None
        if is_a(inherited, functools.cached_property) or (inherited is ABSENT and hides_state(owner)):
            return None
        if (
            not inspect.isroutine(inherited)
            or _is_followed_function(inherited)
            or home(inherited) in {"opwright", *QUIET}
        ):
            return [(inherited, name)]
        if is_a(owner, io.IOBase) and attribute in ("write", "flush"):
            return [(print, name)]
        if is_followed(home(owner)) and not is_a(owner, CONTAINERS) and used:  # a method of an extension's type
            self.hidden.append(name)
        return None

    def class_attribute(self, cls: type, attribute: str, used: bool = True, name: str = "") -> Any:
        read = _reader(cls, attribute)
        if not is_followed(home(cls)) and home(cls) != "opwright":
            return read()
        name = name or f"{cls.__name__}.{attribute}"
        value = self._places.note(self._places.learn(cls), attribute, read, name, used)
        for function in (value.fget, value.fset) if is_a(value, property) else [value]:
            if is_a(function, (types.FunctionType, types.MethodType)):
                self.use(self._places.learn(function), name, None)
        return value

    def tracked_read(self, owner: Tracked, attribute: str, scope: Scope | None) -> None:
        """A module's attribute was read: by the user's code in `scope`, or else by the library's."""
        cls = type(owner)
        name = f"{cls.__name__}.{attribute}"
        if attribute == "__dict__" and scope is None:
            members = [member for member, value in own_attributes(owner).items() if owner._is_member(member, value)]
            self._places.attributes.names(owner).update([attribute, *members])
            return
        if attribute == "__dict__":
            return self.use(self._places.learn(own_attributes(owner)), name, scope)
        named = None if scope is None else scope.attributes.get(attribute)
        value = own_attributes(owner).get(attribute, ABSENT)
        if value is ABSENT:
            if is_followed(home(cls)):
                self._follow()
            value = self.class_attribute(cls, attribute, named is not False)
        if inspect.ismemberdescriptor(value):
            value = self._places.note(
                self._places.learn(owner), attribute, _reader(owner, attribute), name, named is not False
            )
        elif (own := self._places.tracked(owner, attribute, named is not False)) is not ABSENT:
            value = own
        if named is None and not is_a(value, Tracked):
            self.use(value, name, scope)
        for read in tuple(scope.loose) if scope else ():
            if scope and read.path.steps[0].key.name == attribute:
                self._read(read, scope, [(owner, cls.__name__)])

    def try_loose(self, value: Any, name: str, scope: Scope) -> None:
        if is_a(value, (*LEAVES, Tracked, types.FunctionType, types.BuiltinFunctionType)) or value is ABSENT:
            return
        optional = not {"getattr", "hasattr", "AttributeError"}.isdisjoint(scope.code.co_names)
        for read in tuple(scope.loose):
            (first, *rest), key = read.path.steps, (id(value), scope.code, read)
            if key in self._seen:
                continue
            if first.kind == "attribute" and first.key.root == "constant":
                found = inspect.getattr_static(value, str(first.key.name), ABSENT)
                if found is ABSENT and not optional and not is_a(value, dict):
                    continue
                if read.how == "called" and not rest and not callable(found):  # `optimizer.step()` is not `args.step`
                    continue
            self._seen.add(key)
            self._read(read, scope, [(value, name)])
            if not self._places.knows(value):  # its id may serve again
                self._seen.remove(key)

    def use(self, value: Any, name: str, scope: Scope | None) -> None:
        """The value goes where its paths cannot be followed, so guard all that it holds."""
        waiting, met = [(value, name)], {}
        while waiting:
            value, name = waiting.pop()
            key = (id(value), scope and scope.code)
            if is_a(value, LEAVES) or value is ABSENT or key in self._seen or key in met:
                continue
            met[key] = value
            if self._places.knows(value):
                self._seen.add(key)
            waiting += self._inside(value, name)
            if scope is not None:
                self.try_loose(value, name, scope)

    def _inside(self, value: Any, name: str) -> _Found:
        places, known = self._places, self._places.knows(value)
        if is_followed(home(value)):
            self._follow()
        if is_a(value, CONTAINERS):
            return [(item, f"{name}[...]") for item in places.contents(value, name)]
        if is_a(value, types.ModuleType):
            return []
        parts: list[Any] = []
        if is_a(value, np.ndarray):
            if known and not places.array(value, ..., name, True):
                self.hidden.append(name)
        elif is_a(value, _NUMPY_RANDOM):
            if known:
                read = functools.partial(_random_state, value)
                self.generators.setdefault(id(value), Guard(name, read, read()))
        elif is_a(value, contextvars.ContextVar):
            return [(places.note(value, None, functools.partial(value.get, ABSENT), name), name)]
        elif is_a(value, Iterator) and not is_a(value, io.IOBase) and not is_followed(home(value)):
            places.note(value, None, object, name)  # it cannot be read without advancing it, so it counts as changed
        elif is_a(value, functools.partial):
            parts = [value.func, value.args, value.keywords]
        elif is_a(value, types.MethodType):
            parts = [value.__func__, value.__self__]
        elif is_a(value, types.FunctionType) and is_followed(home(value)):
            self._meet(value, known)
        else:
            if hides_state(value):
                self._follow()
                self.hidden.append(name)
            owner = getattr(value, "__self__", None) if inspect.isroutine(value) else None
            parts = [owner, _own(value).get("__wrapped__")]
            if callable(value) and is_followed(home(value)) and not is_a(value, type):
                self.class_attribute(type(value), "__call__")
        return [(places.learn(part) if known else part, name) for part in parts]

    def _meet(self, function: types.FunctionType, known: bool) -> None:
        """A running frame does not tell which function it is, so keep the ones that may run."""
        if known and function not in self._seen:
            self._seen.add(function)
            self._functions[function.__code__].append(function)
            for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
                self._cells[name].append(self._places.learn(cell))


def _is_followed_function(value: object) -> bool:
    return is_a(value, (types.FunctionType, types.MethodType)) and is_followed(home(value))


def _runs_followed_code(callee: object) -> bool:
    """Whether its arguments go to a function that will be followed in its turn."""
    if is_a(callee, Tracked):
        callee = _own(callee).get("forward") or getattr(type(callee), "forward", None)
    return _is_followed_function(callee) or _is_followed_function(_own(callee).get("__wrapped__"))


def _only_reports(value: object) -> bool:
    return value is print or home(value) in QUIET


def _own(owner: object) -> dict[str, Any]:
    try:
        return vars(owner) if is_a(owner, type) or home(owner) == "_thread" else own_attributes(owner)
    except (AttributeError, TypeError):
        return {}


def _reader(owner: object, name: str) -> Callable[[], object]:
    return functools.partial(getattr, owner, name, ABSENT)


def _own_attribute(owner: object, name: str) -> object:
    return _own(owner).get(name, ABSENT)


def _contents(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def _random_state(generator: Any) -> bytes:
    return pickle.dumps(generator)
