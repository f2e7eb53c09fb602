"""The argument checks that generated wrappers call. Part of the versioned interface."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from opwright.errors import (
    ArgumentError,
    ArgumentTypeError,
    AutogradError,
    IntegerOverflowError,
    OpwrightError,
    OutOfRangeError,
)
from opwright.runtime.autograd import needs_grad, views
from opwright.runtime.autograd.saved import Saved
from opwright.runtime.device_names import DeviceName
from opwright.runtime.dtypes import DType, bfloat16, bool_, float16, float32, int32, named
from opwright.runtime.dynamic import Generator
from opwright.runtime.state import local
from opwright.runtime.tensor import TensorBase, immediate
from opwright.runtime.tensor.geometry import Shape

T = TypeVar("T", bound=TensorBase)

FLOAT32 = (float32,)
FLOAT = (float32, float16, bfloat16)
INT32 = (int32,)
BOOL = (bool_,)
NUMBER = (*FLOAT, int32)
FLOAT_OR_BOOL = (*FLOAT, bool_)
ANY = (*NUMBER, bool_)

_SEQUENCES = (tuple, list, range)
_ERRORS = {
    "value": ArgumentError,
    "type": ArgumentTypeError,
    "index": OutOfRangeError,
    "overflow": IntegerOverflowError,
}


def _show(value: object) -> str:
    if isinstance(value, TensorBase):
        return f"{value.dtype}{list(value.shape)}"
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(_show, value))}]"
    return str(value) if isinstance(value, DType) else repr(value)


def failure(op: str, message: str, kind: str = "value", /, **seen: object) -> OpwrightError:
    """The error for a broken rule: it names the op, the rule and the values seen."""
    values = ", ".join(f"{name}={_show(value)}" for name, value in seen.items())
    return _ERRORS[kind](f"{op}: {message} ({values})" if values else f"{op}: {message}")


def _wrong_type(op: str, name: str, wanted: str, value: object) -> OpwrightError:
    shown = f" {value!r}" if isinstance(value, str | numbers.Number) else ""
    return ArgumentTypeError(f"{op}: {name} must be {wanted} (got {type(value).__name__}{shown})")


def tensor(op: str, name: str, value: object, dtypes: Sequence[DType], rank: int = -1, min_rank: int = 0) -> None:
    if not isinstance(value, TensorBase):
        raise _wrong_type(op, name, "a tensor", value)
    if value.dtype not in dtypes:
        raise failure(op, f"{name} must be {' or '.join(map(str, dtypes))}", "type", **{name: value})
    if len(value.shape) < min_rank or 0 <= rank != len(value.shape):
        wanted = f"at least {min_rank}" if min_rank else str(rank)
        raise failure(
            op, f"{name} must have {wanted} dimension{'' if max(rank, min_rank) == 1 else 's'}", **{name: value}
        )


def is_operand(value: object) -> bool:
    return isinstance(value, TensorBase | numbers.Real | np.bool_)


def operand(op: str, name: str, value: T | float, cls: type[T]) -> T:
    """Accept a tensor, or a Python number in its place."""
    if isinstance(value, TensorBase):
        return value
    if type(value) is not float and not is_operand(value):
        raise _wrong_type(op, name, "a tensor or a number", value)
    return immediate(cls, number(op, name, value))


def tensors(op: str, name: str, value: Sequence[T], dtypes: Sequence[DType]) -> tuple[T, ...]:
    if not isinstance(value, list | tuple):
        raise _wrong_type(op, name, "a list of tensors", value)
    for index, item in enumerate(value):
        if not isinstance(item, TensorBase) or item.dtype not in dtypes:
            tensor(op, f"{name}[{index}]", item, dtypes)
    return tuple(value)


def variadic_tensors(op: str, name: str, value: T | Sequence[T], dtypes: Sequence[DType], *more: T) -> tuple[T, ...]:
    """Accept a list of tensors, or one or more as separate arguments."""
    items: Any = (value, *more) if more or isinstance(value, TensorBase) else value
    return tensors(op, name, items, dtypes)


def writable(op: str, name: str, target: TensorBase | None, *sources: TensorBase | None) -> None:
    """Check that an op may write into `target` in place."""
    if target is None:
        return
    if needs_grad(target, *sources):
        raise AutogradError(
            f"{op}: cannot write into {name} while it or an input requires a gradient; "
            "use opwright.no_grad(), or an op that returns a new tensor"
        )
    _before_write(op, name, target)


def joins_graph(op: str, name: str, target: TensorBase, *sources: TensorBase | None) -> bool:
    """`writable`, for an op that can write in a graph. Returns whether this write must be recorded."""
    view, recorder = target._view, local.recorder
    joins = needs_grad(target, *sources) or (view is not None and view.base._record is not None and local.grad_enabled)
    if joins := joins and target.dtype.is_floating_point:
        views.check_write(op, target)
    if not target._dense or local.passes:
        _before_write(op, name, target)
    if target._storage.preserving and not joins and (recorder is None or target._storage.born > recorder.started):
        Saved.copy_out(Saved.preserving(target._storage))
    return joins


def _before_write(op: str, name: str, target: TensorBase) -> None:
    if not target._dense and any(n > 1 and not s for n, s in zip(target.shape, target.strides, strict=True)):
        raise failure(op, f"cannot write into {name}: it is expanded, so its elements share memory", **{name: target})
    for running in local.passes:
        running.before_write(target)


def all_writable(op: str, name: str, targets: Sequence[TensorBase], *sources: TensorBase | None) -> None:
    in_graph = needs_grad(*targets, *sources)
    for target in targets:
        if in_graph or not target._dense:
            writable(op, name, target, *sources)


def declared(op: str, name: str, result: TensorBase | None, **wanted: object) -> None:
    """Check a composite's result against the `shape` and `dtype` that its entry declares."""
    for part, value in wanted.items():
        if result is not None and getattr(result, part) != value:
            raise OpwrightError(
                f"{op}: the entry declares the {part} {_show(value)} for {name}, which is {_show(result)}"
            )


def _read(value: Any) -> Any:
    """A 0-d tensor stands for its number, as in PyTorch, unless that would lose its gradient."""
    return value.item() if isinstance(value, TensorBase) and not value.shape and not needs_grad(value) else value


def integer(op: str, name: str, value: Any) -> int:
    if type(value) is int:
        return value
    value = _read(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise _wrong_type(op, name, "an integer", value)
    return operator.index(value)


def real(op: str, name: str, value: Any) -> float:
    if type(value) is float:
        return value
    value = _read(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise _wrong_type(op, name, "a number", value)
    return float(value)


def number(op: str, name: str, value: Any) -> float:
    """Keep the difference between a bool, an integer and a float, which decides a dtype."""
    if type(value) in (int, float):
        return value  # type: ignore[no-any-return]
    value = _read(value)
    if isinstance(value, bool | np.bool_):
        return bool(value)
    return integer(op, name, value) if isinstance(value, numbers.Integral) else real(op, name, value)


def boolean(op: str, name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise _wrong_type(op, name, "True or False", value)
    return bool(value)


def choice(op: str, name: str, value: Any, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise failure(op, f"{name} must be one of {', '.join(map(repr, choices))}", **{name: value})
    return value


def dtype(op: str, name: str, value: Any) -> DType:
    if not isinstance(value, DType) and not isinstance(value := named(value), DType):
        raise _wrong_type(op, name, "a dtype such as opwright.float32", value)
    return value


def device(op: str, name: str, value: Any) -> DeviceName | None:
    try:
        return value if value is None or isinstance(value, DeviceName) else DeviceName(value)
    except OpwrightError as error:
        raise type(error)(f"{op}: {name}: {error}") from None


def generator(op: str, name: str, value: Any) -> Generator | None:
    if not isinstance(value, Generator | None):
        raise _wrong_type(op, name, "an opwright.Generator", value)
    return value


def synonym(op: str, name: str, value: object, default: object, other_name: str, other: Any) -> Any:
    """The argument that was given under its other name."""
    if value is not default and not (type(value) is type(default) and value == default):
        raise failure(op, f"{name} and {other_name} are the same argument, so give only one", "type")
    return other


def integers(op: str, name: str, value: Any, *more: Any) -> Shape:
    """Accept one integer, a sequence of them, or several as separate arguments."""
    items = tuple(value) if isinstance(value, _SEQUENCES) and not more else (value, *more)
    for item in items:
        if type(item) is not int:
            return tuple([integer(op, name, item) for item in items])
    return items


def integers_or_choice(op: str, name: str, value: Any, choices: Sequence[str]) -> Shape | str:
    return choice(op, name, value, choices) if isinstance(value, str) else integers(op, name, value)


def reals(op: str, name: str, value: Any) -> tuple[float, ...]:
    """Accept one number or a sequence of them."""
    return tuple([real(op, name, item) for item in (value if isinstance(value, _SEQUENCES) else (value,))])


def dim(op: str, name: str, value: Any, rank: int) -> int:
    """Return a dimension counted from the front. A 0-d tensor takes 0 and -1."""
    index, size = value if type(value) is int else integer(op, name, value), rank or 1
    if not -size <= index < size:
        raise failure(op, f"{name} must be from {-size} to {size - 1}", "index", **{name: index})
    return index % size


def dims(op: str, name: str, value: Any, rank: int, *more: Any) -> Shape:
    indices = tuple([dim(op, name, item, rank) for item in integers(op, name, value, *more)])
    if len(set(indices)) != len(indices):
        raise failure(op, f"{name} names a dimension twice", **{name: indices})
    return indices


def unsupported(op: str, name: str, value: object, default: object) -> None:
    if value is not default and not (isinstance(value, str | numbers.Number) and value == default):
        raise failure(op, f"{name} is not supported; leave it at {default!r}", **{name: value})
