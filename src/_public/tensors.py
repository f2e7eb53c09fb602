"""Tensors from the host's data, and questions about them."""

from __future__ import annotations

from typing import Any, TypeGuard

import numpy as np

from opwright.generated.tensor import Tensor
from opwright.runtime.calls import check
from opwright.runtime.device_names import AnyDevice
from opwright.runtime.dtypes import DType, bool_, float32, int32
from opwright.runtime.tensor.base import construct, from_host

__all__ = [
    "BoolTensor",
    "FloatTensor",
    "IntTensor",
    "LongTensor",
    "as_tensor",
    "from_dlpack",
    "from_numpy",
    "is_floating_point",
    "is_tensor",
    "numel",
    "tensor",
]


def tensor(data: Any, dtype: DType | None = None, requires_grad: bool = False, *, device: AnyDevice = None) -> Tensor:
    """Copy an array, nested lists, a number or a tensor, PyTorch's too, into a new tensor on the device.

    Without a dtype, float64 narrows to float32, and int64 to int32 if the values fit.
    """
    check.device("tensor", "device", device)
    if isinstance(data, Tensor):
        return data.detach().to(dtype or data.dtype).clone().requires_grad_(requires_grad)
    return from_host(Tensor, data, dtype, requires_grad)


def as_tensor(data: Any, dtype: DType | None = None, device: AnyDevice = None) -> Tensor:
    """A tensor as it is, or in `dtype`; anything else as `tensor` copies it."""
    check.device("as_tensor", "device", device)
    return data.to(dtype=dtype) if isinstance(data, Tensor) else from_host(Tensor, data, dtype)


def from_numpy(array: Any) -> Tensor:
    """A copy of the array, which does not follow its later changes."""
    return tensor(array)


def from_dlpack(data: Any) -> Tensor:
    """A copy of another library's array in the host's memory."""
    return tensor(np.from_dlpack(data))


class _TensorType(type):
    """PyTorch's older names for a dtype. They make tensors, and serve in `isinstance` and `Tensor.type`."""

    dtype: DType

    def __call__(cls, *given: Any) -> Tensor:
        return construct(Tensor, cls.dtype, given)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Tensor) and value.dtype is cls.dtype


FloatTensor = _TensorType("FloatTensor", (), {"dtype": float32})
IntTensor = _TensorType("IntTensor", (), {"dtype": int32})
BoolTensor = _TensorType("BoolTensor", (), {"dtype": bool_})
LongTensor = IntTensor
is_floating_point, numel = Tensor.is_floating_point, Tensor.numel


def is_tensor(obj: object) -> TypeGuard[Tensor]:
    return isinstance(obj, Tensor)
