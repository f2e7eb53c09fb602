"""Notes what one real run of a captured function reads from Python, in order to guard it."""

from __future__ import annotations

import contextlib
import functools
import gc
import inspect
import os
import random
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from opwright.errors import CaptureError
from opwright.runtime.attributes import ABSENT, Tracked, own_attributes, reporting_reads
from opwright.runtime.capture.packages import QUIET, is_followed, package
from opwright.runtime.capture.places import LEAVES, Outcome, Places, is_a
from opwright.runtime.capture.walker import Scope, Walker
from opwright.runtime.state import local

_WATCHED_BUILTINS = {"print", "random", "getrandbits", "urandom"}
_CONSTANTS = frozenset((int, float, bool, str, types.NoneType))


def _caller(depth: int) -> types.FrameType | None:
    frame = inspect.currentframe()
    for _ in range(depth):
        frame = frame and frame.f_back
    return frame


def _is_constant(items: tuple[Any, ...]) -> bool:
    """Whether it holds only numbers, text and tuples of numbers, as a layer's settings do."""
    return not hasattr(items, "__dict__") and all(
        _CONSTANTS.issuperset(map(type, item)) if type(item) is tuple else type(item) in _CONSTANTS for item in items
    )


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """A finalizer would pass for part of the function."""
    collecting = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if collecting:
            gc.enable()


class Reads:
    """Tracked objects report their own attributes. The user's functions are followed by a profile hook.

    The hook slows every call, so it is set only once some code of the user's is in sight.
    """

    def __init__(self) -> None:
        self._places = Places()
        self._walker = Walker(self._places, self._follow)
        self._scopes: dict[types.FrameType | None, Scope] = {}
        self._seen: set[object] = set()
        """For the library's reads: the classes of the values, and the methods, that need no closer look."""
        self._hook: Callable[[types.FrameType, str, Any], None] | None = None
        self._other_profiler: Any = None
        self._quiet: types.FrameType | None = None
        """The frame that is printing, logging or importing."""
        self._busy = False
        self._drawn: list[str] = []
        self.hidden: list[str] = self._walker.hidden

    @contextlib.contextmanager
    def noting(self, roots: Iterable[object]) -> Iterator[None]:
        """`roots` are the function and its arguments. Afterwards, `outcome` has the guards."""
        with _without_collection(), reporting_reads():
            try:
                self._places.learn(random.random.__self__)  # type: ignore[attr-defined]
                for root in roots:
                    self._do(self._walker.use, self._places.learn(root), getattr(root, "__name__", "an argument"), None)
                yield
            finally:
                self._stop_following()  # first, since a Ctrl-C in the hook skips a call, such as a lock's release
                self._scopes.clear()
        self.outcome = self._finish()

    def _finish(self) -> Outcome:
        walker = self._walker
        walker.finish()
        drawn = self._drawn + [guard.name for guard in walker.generators.values() if not guard.holds()]
        del self._walker
        if drawn:
            raise CaptureError(
                f"capture: the function draws random numbers on the host, from {drawn[0]}, and a replay would repeat "
                "them; draw them outside and pass a tensor, or use a random op. The function has run"
            )
        return self._places.finish()

    def after_read(self, owner: Tracked, name: str) -> None:
        if self._busy or self._quiet is not None or name == "__class__":
            return
        scope = self._scopes.get(_caller(3)) if self._scopes else None
        value = own_attributes(owner).get(name, ABSENT)
        kind = (type(owner), name) if value is ABSENT else type(value)
        if scope is None and (kind in self._seen or (is_a(value, tuple) and _is_constant(value))):
            self._places.attributes.names(owner).add(name)
            return
        self._do(self._walker.tracked_read, owner, name, scope)
        method = value is ABSENT and is_a(getattr(type(owner), name, None), (types.FunctionType, property))
        if scope is None and (method or is_a(value, (*LEAVES, Tracked))):
            self._seen.add(kind)

    def meet(self, function: Callable[..., Any]) -> None:
        self._do(self._walker.use, self._places.learn(function), getattr(function, "__name__", "a hook"), None)

    def meet_methods(self, cls: type, names: Iterable[str]) -> None:
        for name in names if self._places.knows(cls) else ():
            self._do(self._walker.class_attribute, cls, name)

    def before_write(self, owner: Tracked, name: str) -> None:
        if self._counts():
            self._do(self._places.before_write, owner, name)

    def pause(self) -> Callable[[], object]:
        """Take the hook off while an op runs. Returns what puts it back."""
        hook = self._hook
        if hook is None or self._other_profiler is not None or sys.getprofile() is not hook:
            return bool
        sys.setprofile(None)
        return functools.partial(sys.setprofile, hook)

    def _counts(self) -> bool:
        """Not in this module's own work, and not in code that each replay runs again."""
        return not self._busy and self._quiet is None and local.recorder is not None and not local.recorder.repeating

    def _do(self, action: Callable[..., Any], *arguments: Any) -> Any:
        self._busy = True
        try:
            return action(*arguments)
        finally:
            self._busy = False

    def _follow(self) -> None:
        if self._hook is not None:
            return
        other, scopes, followed = sys.getprofile(), self._scopes, dict[int, bool]()
        forward = other if callable(other) else None

        def hook(frame: types.FrameType, event: Any, argument: Any) -> None:
            if forward is not None:
                forward(frame, event, argument)
            if event == "call":
                if followed.get(id(frame.f_globals), True):
                    followed[id(frame.f_globals)] = self._called(frame)
            elif event == "return":
                if frame in scopes or frame.f_back in scopes or frame is self._quiet:
                    self._returned(frame, argument)
            elif argument.__name__ in _WATCHED_BUILTINS:
                self._builtin(frame, argument, event == "c_call")

        self._hook, self._other_profiler = hook, other
        sys.setprofile(hook)

    def _stop_following(self) -> None:
        hook, self._hook = self._hook, None
        if hook is None:
            return
        if sys.getprofile() is not hook:
            self.hidden.append("a profiler")
        elif callable(self._other_profiler) or self._other_profiler is None:
            sys.setprofile(self._other_profiler)
        else:  # Python 3.11's cProfile, which only it can put back
            sys.setprofile(None)
            getattr(self._other_profiler, "enable", bool)()

    def _called(self, frame: types.FrameType) -> bool:
        """Returns whether calls into the same module can matter."""
        module = frame.f_globals.get("__name__")
        name = package(module)
        if name in QUIET or name.startswith("_frozen_importlib"):
            self._quiet = self._quiet or frame
            return True
        if not is_followed(name):
            return not frame.f_globals.get("__spec__")  # its namespace may be freed, and its id serve again
        if self._counts() and not local.calls:  # inside an op there is only a pack's own code
            self._scopes[frame] = self._do(self._walker.enter, frame)
        return True

    def _returned(self, frame: types.FrameType, value: object) -> None:
        self._scopes.pop(frame, None)
        if frame is self._quiet:
            self._quiet = None
        elif not is_a(value, LEAVES) and (scope := self._scopes.get(frame.f_back)) and self._counts():
            self._do(self._walker.try_loose, value, f"{frame.f_code.co_name}()", scope)

    def _builtin(self, frame: types.FrameType, function: Any, starting: bool) -> None:
        if function is print:
            self._quiet = (self._quiet or frame) if starting else None if frame is self._quiet else self._quiet
        elif self._counts() and not local.calls:
            if function is os.urandom:
                self._drawn.append("os.urandom")
            elif is_a(function.__self__, random.Random) and self._places.knows(function.__self__):
                self._drawn.append("the random module")
