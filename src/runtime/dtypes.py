"""Element types."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from opwright.errors import ArgumentTypeError

T = TypeVar("T")


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """An element type. There are five instances; compare them with `is` or `==`."""

    name: str
    itemsize: int
    """Bytes that an element takes on the device."""
    is_floating_point: bool

    def __repr__(self) -> str:
        return f"opwright.{self.name}"

    def __str__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return "bool_" if self.name == "bool" else self.name


float32 = DType("float32", 4, True)
float16 = DType("float16", 2, True)
bfloat16 = DType("bfloat16", 2, True)
int32 = DType("int32", 4, False)
bool_ = DType("bool", 4, False)

BY_NAME = {dtype.name: dtype for dtype in (float32, float16, bfloat16, int32, bool_)}
_BITS = {float32: (23, 127), float16: (10, 15), bfloat16: (7, 127)}  # of the fraction, and the largest exponent


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    min: float
    max: float
    tiny: float
    smallest_normal: float


class IntegerInfo(NamedTuple):
    bits: int
    min: int
    max: int


def finfo(dtype: DType = float32) -> FloatInfo:
    """The precision and the range of a float dtype."""
    if not isinstance(dtype, DType) or dtype not in _BITS:
        raise ArgumentTypeError(f"finfo: dtype must be one of opwright's floats (got {dtype!r})")
    fraction, exponent = _BITS[dtype]
    largest, tiny = (2 - 2.0**-fraction) * 2.0**exponent, 2.0 ** (1 - exponent)
    return FloatInfo(8 * dtype.itemsize, 2.0**-fraction, -largest, largest, tiny, tiny)


def iinfo(dtype: DType) -> IntegerInfo:
    """The range of int32, which `long` also means."""
    if dtype is not int32:
        raise ArgumentTypeError(f"iinfo: dtype must be opwright.int32 (got {dtype!r})")
    return IntegerInfo(32, -(2**31), 2**31 - 1)


def named(value: T) -> T | DType:
    """The dtype that Python's `int` or `bool` stands for, as in PyTorch, where `float` is float64. Else the value."""
    return int32 if value is int else bool_ if value is bool else value
