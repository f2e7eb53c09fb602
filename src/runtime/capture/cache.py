"""`opwright.capture`: record a function's launches once, and replay them without its Python."""

from __future__ import annotations

import functools
import gc
import logging
import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar, cast

from opwright.errors import ArgumentTypeError, CaptureError
from opwright.runtime.autograd import no_grad
from opwright.runtime.capture import closures
from opwright.runtime.capture.recorder import Recorder
from opwright.runtime.capture.recording import Recording, stored_tensor
from opwright.runtime.device import current
from opwright.runtime.dynamic import Edits
from opwright.runtime.observe import observing
from opwright.runtime.roles import roles
from opwright.runtime.state import local
from opwright.runtime.tensor import TensorBase

P = ParamSpec("P")
R = TypeVar("R")
MAX_RECORDINGS = 32


def capture(fn: Callable[P, R]) -> Callable[P, R]:
    """Return a function with the same calls and results as `fn`, which replays its launches.

    The first call with each set of shapes, dtypes, other arguments and modes runs `fn` and records it.
    What a replay could not repeat, such as reading a value back, raises `CaptureError`.
    """
    if not callable(fn):
        raise ArgumentTypeError(f"capture: fn must be callable (got {type(fn).__name__})")
    cache = _Cache(fn)

    @functools.wraps(fn, updated=())
    def captured(*args: P.args, **kwargs: P.kwargs) -> R:
        if local.recorder is not None:  # the outer recording takes these launches in
            return fn(*args, **kwargs)
        with cache.lock:
            return cast("R", cache.call((args, kwargs)))

    return captured


def _flatten(value: Any, leaves: list[Any]) -> Any:
    """Append the leaves of nested tuples, lists and dicts, and return a hashable outline of the nesting."""
    if isinstance(value, dict):
        return type(value), tuple(value), tuple([_flatten(item, leaves) for item in value.values()])
    if isinstance(value, tuple | list):
        return type(value), None, tuple([_flatten(item, leaves) for item in value])
    leaves.append(value)
    return None


def _unflatten(outline: Any, leaves: Iterator[Any]) -> Any:
    if outline is None:
        return next(leaves)
    cls, keys, children = outline
    items = [_unflatten(child, leaves) for child in children]
    if keys is not None:
        return cls(zip(keys, items, strict=True))
    return cls(*items) if hasattr(cls, "_fields") else cls(items)


def _unwatched(role: Callable[..., R], *tensors: TensorBase) -> R:
    """Capture's own copies are not the user's ops."""
    watchers = local.watchers
    try:
        local.watchers = ()
        return role(*tensors)
    finally:
        local.watchers = watchers


def _is_input(value: object) -> bool:
    """Tensors are copied in. One that requires a gradient is used as it is, like one that `fn` closes over."""
    return isinstance(value, TensorBase) and not value._requires_grad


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
    return type(value), value


@dataclass(eq=False)
class _Entry:
    key: object
    recording: Recording
    outline: Any
    watched: list[tuple[closures.Reader, object]]
    watchers: tuple[weakref.ref[Any], ...]
    emitted: list[tuple[weakref.ref[Any], Any]]

    @property
    def dead(self) -> bool:
        return self.recording.dead or any(watcher() is None for watcher in self.watchers)

    def holds(self) -> bool:
        return all(closures.same(read(), value) for read, value in self.watched) and self.recording.holds()


class _Cache:
    """A function's recordings, the latest used first. Only that one holds memory, so they share it."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self._fn = fn
        self._entries: list[_Entry] = []
        self._warned: set[str] = set()
        self.lock = threading.RLock()

    def call(self, call: tuple[tuple[Any, ...], dict[str, Any]]) -> Any:
        leaves: list[Any] = []
        outline = _flatten(call, leaves)
        key = (outline, local.grad_enabled, tuple(map(weakref.ref, local.watchers)), *map(_selector, leaves))
        arguments = [leaf for leaf in leaves if _is_input(leaf)]
        entry = next((e for e in self._entries if e.key == key and e.holds() and not e.dead), None)
        if self._entries and entry is not self._entries[0]:
            self._entries[0].recording.let_go()
            others = [other for other in self._entries if other is not entry and not other.dead]
            self._entries = ([entry] if entry else []) + others[: MAX_RECORDINGS - 1]
        inputs = [_unwatched(roles.clone, argument) for argument in arguments]
        if entry is None:
            entry, results = self._record(key, outline, leaves, inputs)
            entry.recording.check_aliases(arguments)
            self._entries.insert(0, entry)
        else:
            entry.recording.check_aliases(arguments)
            try:
                results = entry.recording.replay(inputs)
            except (KeyboardInterrupt, MemoryError):  # it may be half bound to new blocks
                self._entries.remove(entry)
                raise
        for index in entry.recording.mutated_inputs:
            with no_grad():
                _unwatched(roles.copy, arguments[index], inputs[index])
        # An argument that is returned as it is comes back as itself, not as its copy.
        places = {(x._storage, x.shape, x.strides): argument for x, argument in zip(inputs, arguments, strict=True)}
        own = (places.get((x._storage, x.shape, x.strides), x) if _is_input(x) else x for x in results)
        result, tensors = _unflatten(entry.outline, own)
        for watcher in local.watchers:
            pairs = zip(entry.emitted, tensors, strict=True)
            watcher.receive([(facts, found) for (owner, facts), found in pairs if owner() is watcher])
        return result

    def _record(
        self, key: object, outline: Any, leaves: list[Any], inputs: list[TensorBase]
    ) -> tuple[_Entry, list[Any]]:
        before = {name: (read, read()) for name, read in closures.watchers(self._fn, leaves).items()}
        recorder = Recorder(current().pool)
        recorder.add_guard(lambda: Edits.count)
        given = [tensor.detach() for tensor in inputs]
        lent = [weakref.ref(tensor) for tensor in given]
        args, kwargs = _unflatten(outline, (given.pop(0) if _is_input(leaf) else leaf for leaf in leaves))
        results: list[Any] = []
        try:
            with observing(on_launch=recorder.tap):
                local.recorder = recorder
                returned = _flatten((self._fn(*args, **kwargs), [found for *_, found in recorder.emitted]), results)
            emitted = [(watcher, facts) for watcher, facts, _ in recorder.emitted]
            recorder.emitted.clear()
            local.recorder = None
            if any(getattr(tensor(), "requires_grad", False) for tensor in lent):
                raise CaptureError("capture: call requires_grad_ on an argument before the call, not inside it")
            recording = Recording(recorder, inputs, results)
            del args, kwargs, results[:]
            results = recording.conclude(recorder, inputs)
        finally:
            local.recorder = None
            recorder.close()
        if any(tensor() is not None for tensor in lent):
            gc.collect()
        if any(tensor() is not None for tensor in lent):
            raise stored_tensor()
        changed = {name for name, (read, value) in before.items() if not closures.same(read(), value)}
        for name in sorted(changed):
            self._report_side_effect(name, before[name][0]())
        watched = [pair for name, pair in before.items() if name not in changed]
        return _Entry(key, recording, returned, watched, tuple(map(weakref.ref, local.watchers)), emitted), results

    def _report_side_effect(self, name: str, value: object) -> None:
        if isinstance(value, TensorBase):
            raise CaptureError(
                f"capture: the function rebinds '{name}' to a tensor, and a replay would not; write into it with copy_"
            )
        if name not in self._warned:
            self._warned.add(name)
            logging.getLogger("opwright").warning("opwright: a captured function changes '%s'; replays will not", name)
