"""The gradient mode and autocast, which each thread has for itself."""

from __future__ import annotations

import copy
import functools
import inspect
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

from opwright.errors import ArgumentTypeError
from opwright.runtime.device_names import DeviceName
from opwright.runtime.dtypes import DType, float32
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


class inference_mode(_Mode):
    """`no_grad` by PyTorch's other name, unless `mode` is False."""

    def __init__(self, mode: bool = True) -> None:
        super().__init__()
        self.enabled = not mode


class set_grad_enabled(_Mode):
    """Turn gradient recording on or off in this thread: at once, until the end of a `with` block, or in a function."""

    def __init__(self, mode: bool) -> None:
        self._before = [local.grad_enabled]
        self.enabled = local.grad_enabled = bool(mode)

    def __enter__(self) -> None:
        if not self._before:
            super().__enter__()

    def __call__(self, fn: F) -> F:
        local.grad_enabled = self._before.pop() if self._before else local.grad_enabled
        return super().__call__(fn)


class autocast(_Mode):
    """Run this thread's products, attention and convolutions on the matrix units, where the adapter has any.

    Operands are float16, with scales that keep float32's range, and sums are float32. Results keep their dtypes.
    A gradient is computed in the mode that its forward call had. Use it as a `with` block or a decorator.
    """

    flag = "autocast"

    def __init__(self, device_type: str | bool | None = None, dtype: DType | None = None, enabled: bool = True) -> None:
        """`device_type` and `dtype` are PyTorch's. Either 16-bit dtype means the same, and float32 turns it off."""
        if isinstance(device_type, bool):
            enabled = device_type
        elif device_type is not None:
            DeviceName(device_type)
        if dtype is not None and not (isinstance(dtype, DType) and dtype.is_floating_point):
            raise ArgumentTypeError(f"autocast: dtype must be one of opwright's floats (got {dtype!r})")
        if not isinstance(enabled, bool):
            raise ArgumentTypeError(f"autocast: enabled must be True or False (got {enabled!r})")
        super().__init__()
        self.enabled = enabled and dtype is not float32

    def __enter__(self) -> None:
        self._before.append(local.autocast)
        local.autocast = self.enabled


def is_grad_enabled() -> bool:
    return local.grad_enabled
