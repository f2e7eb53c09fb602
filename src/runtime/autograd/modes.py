"""The gradient mode, which each thread has for itself."""

from __future__ import annotations

import functools
import inspect
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

from opwright.runtime.state import local

F = TypeVar("F", bound=Callable[..., Any])


class _Restore:
    """An `__exit__` of builtins alone. Ctrl-C can land as a Python one starts, and leave gradients off for good."""

    def __get__(self, mode: _GradMode | None, _: object = None) -> Callable[..., Any]:
        if mode is None:
            return lambda mode, *error: self.__get__(mode)(*error)
        restore = map(setattr, [local], ["grad_enabled"], iter(mode._before.pop, None)).__next__
        # format ignores the exception's three arguments, runs `restore` by its lookup, and returns a false "".
        return functools.partial("{0[0]!s:.0}".format, defaultdict(restore))


class _GradMode:
    enabled: bool

    def __init__(self) -> None:
        self._before: list[bool] = []

    def __enter__(self) -> None:
        self._before.append(local.grad_enabled)
        local.grad_enabled = self.enabled

    if TYPE_CHECKING:

        def __exit__(self, *_: object) -> None: ...

    else:
        __exit__ = _Restore()

    def __call__(self, fn: F) -> F:
        mode = type(self)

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


class no_grad(_GradMode):
    """Turn gradient recording off in this thread, as a `with` block or a decorator."""

    enabled = False


class enable_grad(_GradMode):
    """Turn gradient recording back on in this thread, as a `with` block or a decorator."""

    enabled = True


def is_grad_enabled() -> bool:
    return local.grad_enabled
