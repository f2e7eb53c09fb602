"""Takes a call's arguments and results apart, and makes the key that selects a recording."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from opwright.errors import CaptureError
from opwright.runtime.capture.guards import fingerprint
from opwright.runtime.state import local
from opwright.runtime.tensor import TensorBase


def flatten(value: Any, leaves: list[Any]) -> Any:
    """Append the leaves of nested tuples, lists and dicts, and return an outline of the nesting."""
    if isinstance(value, dict):
        first = (value.default_factory,) if isinstance(value, defaultdict) else ()
        keys = first, tuple(value), [fingerprint(key) for key in value if type(key) is not str]
        return type(value), keys, [flatten(item, leaves) for item in value.values()]
    if isinstance(value, tuple | list):
        return type(value), None, [flatten(item, leaves) for item in value]
    leaves.append(value)
    return None


def unflatten(outline: Any, leaves: Iterator[Any]) -> Any:
    if outline is None:
        return next(leaves)
    cls, keys, children = outline
    items = [unflatten(child, leaves) for child in children]
    if keys is not None:
        return cls(*keys[0], dict(zip(keys[1], items, strict=True)))
    return cls(*items) if hasattr(cls, "_fields") else cls(items)


def is_input(value: object) -> bool:
    """Tensors are copied in. One that requires a gradient is used as it is, like one that `fn` closes over."""
    return isinstance(value, TensorBase) and not value._requires_grad and value.is_leaf


def _selector(value: Any) -> object:
    if isinstance(value, TensorBase):
        place = (value.is_leaf and id(value), value._storage.born, value._offset, value.strides)
        return value.shape, value.dtype, value._requires_grad and place
    try:
        hash(value)
    except TypeError:
        raise CaptureError(
            f"capture: an argument of type {type(value).__name__} cannot select a recording; "
            "pass tensors, hashable values, or tuples, lists and dicts of them"
        ) from None
    return fingerprint(value)


class Key(NamedTuple):
    outline: Any
    selectors: list[object]
    grad_enabled: bool
    autocast: bool
    watchers: tuple[weakref.ref[Any], ...]

    @classmethod
    def of(cls, outline: Any, leaves: Sequence[Any]) -> Key:
        watchers = tuple(map(weakref.ref, local.watchers))
        return cls(outline, list(map(_selector, leaves)), local.grad_enabled, local.autocast, watchers)

    def difference(self, other: Key) -> str:
        if self.outline != other.outline:
            return "the arguments are arranged differently"
        for number, (own, theirs) in enumerate(zip(self.selectors, other.selectors, strict=True), 1):
            if own != theirs:
                return f"argument {number} changed"
        if self.autocast != other.autocast:
            return "autocast changed"
        return "the gradient mode changed" if self.grad_enabled != other.grad_enabled else "the probes changed"
