"""The functions that a schema's expressions call. Part of the versioned interface."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Callable, Sequence
from math import isfinite, isqrt, prod
from typing import Any, TypeVar

from numpy.typing import NDArray

from opwright.errors import LimitError
from opwright.plans.arithmetic import ceil_div, clip, next_power_of_two
from opwright.runtime.device.pool import IMMEDIATE
from opwright.runtime.dtypes import DType, bool_, float32, int32
from opwright.runtime.dynamic import only_once, random_key
from opwright.runtime.roles import roles
from opwright.runtime.tensor import TensorBase, from_host
from opwright.runtime.tensor.base import WideInteger
from opwright.runtime.tensor.geometry import (
    Shape,
    broadcast,
    broadcastable,
    can_restride,
    dense_strides,
    expanded_strides,
    expands_to,
    resolve_shape,
    restride,
)

__all__ = [
    "aligned",
    "as_float",
    "broadcast",
    "broadcastable",
    "cached",
    "can_hold",
    "can_restride",
    "ceil_div",
    "clip",
    "dense_strides",
    "dtype_of",
    "expanded_strides",
    "expands_to",
    "isfinite",
    "isqrt",
    "next_power_of_two",
    "padded",
    "past_int32",
    "prod",
    "promote",
    "random_key",
    "realigned",
    "replace",
    "resolve_shape",
    "restride",
    "swap",
    "table",
    "vector_offset",
]

T = TypeVar("T", bound=TensorBase)
_MAX_TABLES = 256
_tables: OrderedDict[tuple[Any, ...], Any] = OrderedDict()


def padded(items: Sequence[Any], length: int, filler: Any) -> Sequence[Any]:
    """A list as a kernel takes it."""
    if len(items) == length:
        return items
    if len(items) > length:
        raise LimitError(f"a kernel takes a list of at most {length} items, and was given {len(items)}")
    return (*items, *(filler,) * (length - len(items)))


def replace(items: Shape, index: int, *values: int) -> Shape:
    return (*items[:index], *values, *items[index + 1 :])


def swap(items: Shape, i: int, j: int) -> Shape:
    swapped = list(items)
    if i != j:
        swapped[i], swapped[j] = items[j], items[i]
    return tuple(swapped)


def aligned(*tensors: TensorBase | None, axis: int = -1) -> bool:
    """Whether every tensor can be read four elements at a time along `axis`."""
    for tensor in tensors:
        if tensor is None:
            continue
        shape, strides = tensor.shape, tensor.strides
        if not shape or tensor._offset & 3 or shape[axis] & 3 or strides[axis] != 1:
            return False
        if not (tensor._dense and axis == -1):
            unaligned = 0  # the one along `axis` is always among them, unless that is empty
            for extent, stride in zip(shape, strides, strict=True):
                unaligned += extent > 1 and stride & 3 != 0
            if unaligned > (shape[axis] > 1):
                return False
    return True


def realigned(tensor: Any) -> Any:
    """The tensor, or a copy if it does not start at a multiple of eight elements. None stays None."""
    return roles.clone(tensor) if tensor is not None and tensor._offset & 7 else tensor


def vector_offset(tensor: TensorBase) -> int:
    """How many elements come before the tensor's first in its vector of four."""
    return tensor._offset & 3


def _category(dtype: DType) -> int:
    return 2 if dtype.is_floating_point else int(dtype is int32)


def promote(first: TensorBase, *others: TensorBase) -> DType:
    """The dtype of arithmetic on these, as in PyTorch.

    Floats beat integers, which beat bools. Within a category, tensors with dimensions decide, then
    0-d tensors, then Python numbers.
    """
    for other in others:
        if other.dtype is not first.dtype:
            break
    else:
        return first.dtype
    ranked = [
        ((_category(t.dtype), t._storage.block is not IMMEDIATE, bool(t.shape)), t.dtype) for t in (first, *others)
    ]
    best = max(rank for rank, _ in ranked)
    winners = {dtype for rank, dtype in ranked if rank == best}
    return winners.pop() if len(winners) == 1 else float32


def past_int32(*operands: TensorBase) -> int:
    """A Python integer among these that int32 cannot hold, unless another is a float. Otherwise 0."""
    for operand in operands:
        if type(operand._storage) is WideInteger:
            floats = any(x.dtype.is_floating_point and type(x._storage) is not WideInteger for x in operands)
            return 0 if floats else operand._storage.value
    return 0


def as_float(dtype: DType) -> DType:
    return dtype if dtype.is_floating_point else float32


def can_hold(target: DType, source: DType) -> bool:
    """Whether values of `source` may be written to `target` without changing their category."""
    return _category(target) >= _category(source)


def dtype_of(value: float) -> DType:
    return bool_ if isinstance(value, bool) else int32 if isinstance(value, int) else float32


def cached(formula: Callable[..., Any]) -> Callable[..., Any]:
    """Remember a formula's results. `(2,)` equals `(2.0,)`, so the arguments' text is part of the key."""
    remembered = functools.lru_cache(maxsize=4096)(lambda _, *arguments, **named: formula(*arguments, **named))

    @functools.wraps(formula)
    def call(*arguments: Any, **named: Any) -> Any:
        return remembered(repr((arguments, named)), *arguments, **named)

    return call


def table(cls: type[T], build: Callable[..., NDArray[Any]], *arguments: Any) -> T:
    """A constant that the host builds once for these arguments."""
    key = (build, repr(arguments), *arguments)
    result: T | None = _tables.pop(key, None)
    if result is None:
        with only_once():
            result = from_host(cls, build(*arguments))
    _tables[key] = result
    if len(_tables) > _MAX_TABLES:
        _tables.popitem(last=False)
    return result
