"""Notices when a Python value that a captured function names has changed since it was recorded.

It looks one step deep: at the function's free variables, globals and arguments; and in those, at the
attributes that its code names, and at the length and first items of a list or dict.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from opwright.runtime.tensor import TensorBase

_PLAIN = (bool, int, float, str, type(None))
_FIRST_ITEMS = 256
_MISSING = object()

Reader = Callable[[], object]


def same(a: object, b: object) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, _PLAIN) and a == b)


def watchers(fn: Callable[..., Any], arguments: Iterable[object]) -> dict[str, Reader]:
    """A reader for each value that is watched, by the way that the code spells it."""
    objects = {f"argument {number}": value for number, value in enumerate(arguments, 1)}
    while isinstance(fn, functools.partial):
        objects |= {f"bound argument {id(value)}": value for value in (*fn.args, *fn.keywords.values())}
        fn = fn.func
    if not inspect.isfunction(fn) and not inspect.ismethod(fn):
        fn = fn.__call__  # type: ignore[operator]
    if inspect.ismethod(fn):
        objects["self"] = fn.__self__
    function = inspect.unwrap(getattr(fn, "__func__", fn))
    if not inspect.isfunction(function):
        return {}
    names = set(_names(function.__code__))
    roots: dict[str, Reader] = {}
    for name in names & function.__globals__.keys():
        roots[name] = functools.partial(function.__globals__.get, name, _MISSING)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        roots[name] = functools.partial(_contents, cell)
    objects |= {name: read() for name, read in roots.items()}
    return roots | {spelling: read for name, value in objects.items() for spelling, read in _inside(name, value, names)}


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _contents(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _item(items: list[Any], index: int) -> object:
    return items[index] if index < len(items) else _MISSING


def _inside(name: str, value: Any, names: set[str]) -> Iterator[tuple[str, Reader]]:
    if type(value) in (dict, list):
        yield name + "[...]", value.__len__
        item = value.get if isinstance(value, dict) else functools.partial(_item, value)
        for key in itertools.islice(value if isinstance(value, dict) else range(len(value)), _FIRST_ITEMS):
            yield f"{name}[{key if isinstance(key, _PLAIN) else id(key)!r}]", functools.partial(item, key)
    elif not isinstance(value, (TensorBase, *_PLAIN)):
        for attribute in names:
            found = inspect.getattr_static(value, attribute, _MISSING)
            stored = inspect.ismemberdescriptor(found) or not hasattr(found, "__get__")  # not a method or property
            if found is not _MISSING and stored:
                yield f"{name}.{attribute}", functools.partial(getattr, value, attribute, _MISSING)
