"""`opwright.capture`: record a function's launches once, and replay them without its Python."""

from __future__ import annotations

import contextlib
import functools
import gc
import logging
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ParamSpec, Protocol, TypeVar, cast

from opwright.errors import ArgumentTypeError, CaptureError
from opwright.runtime.attributes import names_on_tensors
from opwright.runtime.autograd import no_grad
from opwright.runtime.capture.arguments import Key, flatten, is_input, unflatten
from opwright.runtime.capture.guards import Guard, Guards, same
from opwright.runtime.capture.moves import put_back
from opwright.runtime.capture.reads import Reads
from opwright.runtime.capture.recorder import Recorder
from opwright.runtime.capture.recording import Recording, stored_tensor
from opwright.runtime.device import current
from opwright.runtime.observe import observing
from opwright.runtime.roles import roles
from opwright.runtime.state import local
from opwright.runtime.tensor import TensorBase

P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
MAX_RECORDINGS = 32
_MAX_DISPLACED = 2  # recordings kept for objects that the program has since replaced, and that they keep alive
_FIRST_CHECK = 1024  # replays. A real run can cost the host twenty of them
_LONGEST_INTERVAL = 4096


class Captured(Protocol[P, R_co]):
    recordings: list[str]
    """Why each recording so far was made."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

    def __get__(self, instance: object, owner: type | None = None) -> Captured[..., R_co]: ...


def capture(fn: Callable[P, R]) -> Captured[P, R]:
    """Return a function with the same calls and results as `fn`, which replays its launches.

    A call runs `fn` and records it if its shapes, dtypes, other arguments or modes are new, or if a Python value that
    `fn` reads has changed. The function's `recordings` lists the reasons. What a replay could not repeat, such as
    reading a value back, raises `CaptureError`.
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

    result = cast("Captured[P, R]", captured)
    result.recordings = cache.reasons
    return result


def _unwatched(role: Callable[..., R], *arguments: object) -> R:
    """Capture's own copies are not the user's ops."""
    watchers = local.watchers
    try:
        local.watchers = ()
        return role(*arguments)
    finally:
        local.watchers = watchers


@dataclass(eq=False)
class _Run:
    recording: Recording
    outline: Any
    emitted: list[tuple[weakref.ref[Any], Any]]


@dataclass(eq=False)
class _Entry:
    key: Key
    run: _Run
    guards: Guards
    unsettled: list[str]
    """State that the run changed and used. It cannot be replayed then, and is kept to compare the next run with."""
    hidden: list[str]
    interval: int
    """The next check comes after so many replays."""
    replays: int = 0
    broken: Guard | None = None

    @property
    def dead(self) -> bool:
        return self.run.recording.dead or any(watcher() is None for watcher in self.key.watchers)

    def changed(self) -> str | None:
        self.broken = self.guards.broken()
        return self.run.recording.changed() if self.broken is None else f"{self.broken.name} changed"


class _Cache:
    """A function's recordings, the latest used first. Only that one holds memory, so they share it."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self._fn = fn
        self._entries: list[_Entry] = []
        self._warned: set[str] = set()
        self._failed_check = False
        self.reasons: list[str] = []
        self.lock = threading.RLock()

    def call(self, call: tuple[tuple[Any, ...], dict[str, Any]]) -> Any:
        leaves: list[Any] = []
        key = Key.of(flatten(call, leaves), leaves)
        arguments = [leaf for leaf in leaves if is_input(leaf)]
        entry = next((e for e in self._entries if e.key == key and e.changed() is None), None)
        reason = self._reason(key) if entry is None else ""
        if self._entries and entry is not self._entries[0]:
            self._put_first(entry)
        inputs = [_unwatched(roles.clone, argument) for argument in arguments]
        if entry is None or entry.unsettled:
            run, results = self._record(key, leaves, inputs, entry, reason)
            run.recording.check_aliases(arguments)
        else:
            entry.run.recording.check_aliases(arguments)
            run, results = self._repeat(entry, leaves, inputs)
        for index in run.recording.mutated_inputs:
            with no_grad():
                _unwatched(roles.copy, arguments[index], inputs[index])
        # An argument that is returned as it is comes back as itself, not as its copy.
        places = {(x._storage, x.shape, x.strides): argument for x, argument in zip(inputs, arguments, strict=True)}
        own = (places.get((x._storage, x.shape, x.strides), x) if is_input(x) else x for x in results)
        result, tensors = unflatten(run.outline, own)
        for watcher in local.watchers:
            pairs = zip(run.emitted, tensors, strict=True)
            watcher.receive([(facts, found) for (owner, facts), found in pairs if owner() is watcher])
        return result

    def _reason(self, key: Key) -> str:
        if not self._entries:
            return "the last recording was dropped" if self.reasons else "the first call"
        nearest = next((entry for entry in self._entries if entry.key == key), None)
        return (nearest and nearest.changed()) or key.difference(self._entries[0].key)

    def _put_first(self, entry: _Entry | None) -> None:
        self._entries[0].run.recording.let_go()
        others = [other for other in self._entries if other is not entry and not other.dead]
        displaced = [other for other in others if other.broken and other.broken.keeps_objects][_MAX_DISPLACED:]
        self._entries = ([entry] if entry else []) + [e for e in others if e not in displaced][: MAX_RECORDINGS - 1]

    def _repeat(self, entry: _Entry, leaves: list[Any], inputs: list[TensorBase]) -> tuple[_Run, list[Any]]:
        """Replay; or, at widening intervals, run the function to check for what the guards cannot see."""
        recording = entry.run.recording
        if entry.replays < entry.interval:
            entry.replays += 1
            try:
                return entry.run, recording.replay(inputs)
            except (KeyboardInterrupt, MemoryError):  # it may be half bound to new blocks
                self._entries.remove(entry)
                raise
        recording.let_go()
        run, results = self._run(Recorder(current().pool, None), entry.key, leaves, inputs)
        if (where := recording.difference(run.recording)) is not None:
            self._entries.remove(entry)
            self._failed_check = True
            suspects = f", perhaps through {', '.join(entry.hidden[:3])}" if entry.hidden else ""
            stale = f", and up to {entry.replays} calls before it may have replayed an old value" * bool(entry.replays)
            raise CaptureError(
                f"capture: run again, the function differs from its recording at {where}, so it reads something that "
                f"changes unseen{suspects}; pass that as an argument. The function has run{stale}"
            )
        entry.replays, entry.interval = 0, min(2 * entry.interval or 1, _LONGEST_INTERVAL)
        return run, results

    def _record(
        self, key: Key, leaves: list[Any], inputs: list[TensorBase], previous: _Entry | None, reason: str
    ) -> tuple[_Run, list[Any]]:
        reads = Reads()
        recorder = Recorder(current().pool, reads)
        recorder.add_guard(names_on_tensors.__len__, "the names of the attributes on parameters")
        run, results = self._run(recorder, key, leaves, inputs)
        found = reads.outcome
        unsettled = [guard.name for guard in found.changed if guard.used]
        if previous is not None:
            again = [name for name in unsettled if name in previous.unsettled]
            if again and (where := previous.run.recording.difference(run.recording)) is not None:
                raise CaptureError(
                    f"capture: the function changes {', '.join(again[:3])} and then uses it, which alters {where}, "
                    "and a replay would not; keep it in a tensor, or change it outside. The function has run"
                )
            if again:
                self._warn_once("unsettled", f"changes '{again[0]}' and uses it, so every call has to run it")
            reason = f"the function changed {previous.unsettled[0]}, which it uses"
            self._entries.remove(previous)
        for guard in found.changed:
            if not guard.used:
                self._warn_once(guard.name, f"changes '{guard.name}'; replays will not")
        self.reasons.append(reason)
        if len(self.reasons) > MAX_RECORDINGS and reason == self.reasons[-2]:
            self._warn_once("", f"has been recorded {len(self.reasons)} times, lately because {reason}")
        guards = Guards([*recorder.guards, *found.polled], found.attributes)
        hidden = list(dict.fromkeys(reads.hidden))
        interval = 0 if hidden or self._failed_check else _FIRST_CHECK
        self._entries.insert(0, _Entry(key, run, guards, unsettled, hidden, interval))
        return run, results

    def _run(self, recorder: Recorder, key: Key, leaves: list[Any], inputs: list[TensorBase]) -> tuple[_Run, list[Any]]:
        given = [tensor.detach() for tensor in inputs]
        recorder.arguments = {tensor._storage for tensor in inputs}
        lent = [weakref.ref(tensor) for tensor in given]
        args, kwargs = unflatten(key.outline, (given.pop(0) if is_input(leaf) else leaf for leaf in leaves))
        noting = recorder.reads.noting([self._fn, *leaves]) if recorder.reads else contextlib.nullcontext()
        results: list[Any] = []
        grad_enabled, state = local.grad_enabled, dict(vars(local))
        try:
            with observing(on_launch=recorder.tap), noting:
                local.recorder = recorder
                returned = flatten((self._fn(*args, **kwargs), [found for *_, found in recorder.emitted]), results)
                recorder.mirrors.clear()
                _unwatched(put_back, recorder)
                local.recorder = None
            emitted = [(watcher, facts) for watcher, facts, _ in recorder.emitted]
            recorder.emitted.clear()
            if any(x is not None and x.requires_grad and x.is_leaf for x in (tensor() for tensor in lent)):
                raise CaptureError("capture: call requires_grad_ on an argument before the call, not inside it")
            if local.grad_enabled != grad_enabled:
                raise CaptureError("capture: a replay would not change the gradient mode; set it in a `with` block")
            self._check_containers((args, kwargs), key, leaves)
            recording = Recording(recorder, inputs, results)
            del args, kwargs, results[:]
            results = recording.conclude(recorder, inputs)
        except BaseException:  # one that a signal handler raises in the profile hook can skip the end of a `with` block
            vars(local).clear()
            vars(local).update(state)
            raise
        finally:
            local.recorder = None
            recorder.close()
        if any(tensor() is not None for tensor in lent):
            gc.collect()
        if any(tensor() is not None for tensor in lent):
            raise stored_tensor()
        return _Run(recording, returned, emitted), results

    def _check_containers(self, call: object, key: Key, leaves: Sequence[Any]) -> None:
        """The function was given copies of the caller's lists and dicts."""
        after: list[Any] = []
        if flatten(call, after) != key.outline:
            self._warn_once("argument", "adds to or takes from a list or dict among its arguments, which is a copy")
        elif not all(isinstance(old, TensorBase) or same(old, new) for old, new in zip(leaves, after, strict=True)):
            raise CaptureError(
                "capture: the function changes a value in a list or dict among its arguments, which is a copy; "
                "return the new value, or change it outside. The function has run"
            )

    def _warn_once(self, subject: str, message: str) -> None:
        if subject not in self._warned:
            self._warned.add(subject)
            logging.getLogger("opwright").warning("opwright: a captured function %s", message)
