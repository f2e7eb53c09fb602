"""Conversion between host arrays and the bytes that the device holds."""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opwright.errors import ArgumentError, ArgumentTypeError, IntegerOverflowError
from opwright.runtime.dtypes import DType, bfloat16, bool_, float16, float32, int32, named

_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103  # the first value that rounds to infinity


def saturate(value: float) -> float:
    """The value, or an infinity if float32 cannot hold it."""
    if abs(value) >= _FLOAT32_OVERFLOW:
        return math.inf if value > 0 else -math.inf
    return float(value)


def encode(data: Any, dtype: DType | None) -> tuple[NDArray[Any], DType]:
    """Return a dense array with the device's representation of `data`, and its dtype."""
    if dtype is not None and not isinstance(dtype := named(dtype), DType):
        raise ArgumentTypeError(f"tensor: dtype must be one of opwright's, such as opwright.float32 (got {dtype!r})")
    if (torch := sys.modules.get("torch")) and isinstance(data, torch.Tensor):  # NumPy has no bfloat16
        data, dtype = (data.float(), dtype or bfloat16) if data.dtype is torch.bfloat16 else (data, dtype)
        data = data.numpy(force=True)
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ArgumentError(f"tensor: the data is not a rectangular array ({error})") from None
    if array.dtype.kind == "O" and all(isinstance(item, int) for item in array.flat):  # some are past 64 bits
        array, dtype = np.vectorize(saturate, [float])(array), dtype or int32
    if array.dtype.kind not in "biuf":
        raise ArgumentTypeError(f"tensor: the data must be real numbers or bools (NumPy reads it as {array.dtype})")
    if dtype is None:
        by_kind = {"b": bool_, "i": int32, "u": int32, "f": float16 if array.dtype.itemsize == 2 else float32}
        dtype = by_kind[array.dtype.kind]
    if dtype is bool_:
        return np.asarray(array != 0, np.int32, order="C"), dtype
    if dtype is int32:
        if array.size and not -(2**31) <= array.min().item() <= array.max().item() < 2**31:
            raise IntegerOverflowError(f"tensor: the values do not fit int32 (min={array.min()}, max={array.max()})")
        return np.asarray(array, np.int32, order="C"), dtype
    with np.errstate(over="ignore"):
        floats = np.asarray(array, np.float16 if dtype is float16 else np.float32, order="C")
    if dtype is not bfloat16:
        return floats, dtype
    bits = floats.reshape(-1).view(np.uint32)
    rounded = np.where(np.isnan(floats.reshape(-1)), 0x7FC0, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16)
    return rounded.astype(np.uint16).reshape(floats.shape), dtype


def decode(data: memoryview, dtype: DType) -> NDArray[Any]:
    if dtype is bfloat16:
        return (np.frombuffer(data, np.uint16).astype(np.uint32) << 16).view(np.float32)
    if dtype is bool_:
        return np.frombuffer(data, np.int32).astype(np.bool_)
    return np.frombuffer(data, np.dtype(dtype.name))
