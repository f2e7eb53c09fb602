"""The gradient mode and autocast, which each thread has for itself."""

from __future__ import annotations

import copy
import functools
import inspect
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

from opwright.errors import ArgumentTypeError
from opwright.runtime.state import local

F = TypeVar("F", bound=Callable[..., Any])


class _Restore:
    """An `__exit__` of builtins alone. Ctrl-C can land as a Python one starts, and leave gradients off for good."""

    def __get__(self, mode: _Mode | None, _: object = None) -> Callable[..., Any]:
        if mode is None:
            return lambda mode, *error: self.__get__(mode)(*error)
        restore = map(setattr, [local], [mode.flag], iter(mode._before.pop, None)).__next__
        # format ignores the exception's three arguments, runs `restore` by its lookup, and returns a false "".
        return functools.partial("{0[0]!s:.0}".format, defaultdict(restore))


class _Mode:
    flag = "grad_enabled"
    enabled: bool

    def __init__(self) -> None:
        self._before: list[bool] = []

    def __enter__(self) -> None:
        self._before.append(local.grad_enabled)
        local.grad_enabled = self.enabled  # not by a call, after which a Ctrl-C could land

    if TYPE_CHECKING:

        def __exit__(self, *_: object) -> None: ...

    else:
        __exit__ = _Restore()

    def __call__(self, fn: F) -> F:
        def mode() -> _Mode:
            """One for each call, since threads may share the function."""
            own = copy.copy(self)
            own._before = []
            return own

        def call(*args: Any, **kwargs: Any) -> Any:
            with mode():
                return fn(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Any:
            """The mode holds while the generator runs, and not between its items."""
            generator, sent = fn(*args, **kwargs), None
            try:
                while True:
                    with mode():
                        item = generator.send(sent)
                    sent = yield item
            except StopIteration as stop:
                return stop.value
            finally:
                with mode():
                    generator.close()

        return cast("F", functools.wraps(fn)(generate if inspect.isgeneratorfunction(fn) else call))


class no_grad(_Mode):
    """Turn gradient recording off in this thread, as a `with` block or a decorator."""

    enabled = False


class enable_grad(_Mode):
    """Turn gradient recording back on in this thread, as a `with` block or a decorator."""

    enabled = True


class autocast(_Mode):
    """Run this thread's products, attention and convolutions on the matrix units, where the adapter has any.

    Operands are float16, with scales that keep float32's range, and sums are float32. Results keep their dtypes.
    A gradient is computed in the mode that its forward call had. Use it as a `with` block or a decorator.
    """

    flag = "autocast"

    def __init__(self, enabled: bool = True) -> None:
        if not isinstance(enabled, bool):
            raise ArgumentTypeError(f"autocast: enabled must be True or False (got {enabled!r})")
        super().__init__()
        self.enabled = enabled

    def __enter__(self) -> None:
        self._before.append(local.autocast)
        local.autocast = self.enabled


def is_grad_enabled() -> bool:
    return local.grad_enabled
