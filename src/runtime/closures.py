"""Notices when a Python value that a captured function names has changed since it was recorded.

It looks one step deep: the function's own free variables and globals; and in those, the items of
a small dict or list, and the attributes that its code names.
"""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Iterator
from typing import Any

_PLAIN = (bool, int, float, str, type(None))
_SMALL = 32
_MISSING = object()

Reader = Callable[[], object]


def same(a: object, b: object) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, _PLAIN) and a == b)


def watchers(fn: Callable[..., Any]) -> dict[str, Reader]:
    """A reader for each value that is watched, by the way that the code spells it."""
    roots: dict[str, Reader] = {}
    while isinstance(fn, functools.partial):
        fn = fn.func
    if not inspect.isfunction(fn) and not inspect.ismethod(fn):
        fn = fn.__call__  # type: ignore[operator]
    if inspect.ismethod(fn):
        roots["self"] = functools.partial(getattr, fn, "__self__")
    function = inspect.unwrap(getattr(fn, "__func__", fn))
    if not inspect.isfunction(function):
        return {}
    names = set(_names(function.__code__))
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        roots[name] = functools.partial(_contents, cell)
    for name in names & function.__globals__.keys():
        if not inspect.ismodule(function.__globals__[name]):
            roots[name] = functools.partial(function.__globals__.get, name, _MISSING)
    return roots | {spelling: read for name, root in roots.items() for spelling, read in _inside(name, root(), names)}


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


def _inside(name: str, value: object, names: set[str]) -> Iterator[tuple[str, Reader]]:
    if isinstance(value, dict) and len(value) <= _SMALL:
        yield from ((f"{name}[{key!r}]", functools.partial(value.get, key, _MISSING)) for key in value)
    elif isinstance(value, list) and len(value) <= _SMALL:
        yield from ((f"{name}[{index}]", functools.partial(_item, value, index)) for index in range(len(value)))
    elif isinstance(attributes := getattr(value, "__dict__", None), dict):
        yield from (
            (f"{name}.{key}", functools.partial(attributes.get, key, _MISSING)) for key in names & attributes.keys()
        )
