"""`Tensor.to` and the other methods that name a device. They choose among ops by the types of their arguments."""

from __future__ import annotations

from typing import Any, NamedTuple, Self, cast

from opwright import _missing
from opwright.errors import ArgumentTypeError
from opwright.runtime.device_names import THE_DEVICE, DeviceName
from opwright.runtime.dtypes import DType
from opwright.runtime.roles import roles
from opwright.runtime.state import local
from opwright.runtime.tensor.base import TensorBase, from_host

_Name = DeviceName | str | int | None
_DLPACK_HOST = (1, 0)


class Target(NamedTuple):
    device: DeviceName | None
    dtype: DType | None


def target(*given: object) -> Target:
    """What the arguments of `to` ask for: a device, a dtype, both, or those of a tensor."""
    devices = [DeviceName(one) for one in given if isinstance(one, DeviceName | str | int)]
    dtypes = [one.dtype if isinstance(one, TensorBase) else one for one in given if isinstance(one, DType | TensorBase)]
    if max(len(devices), len(dtypes)) > 1 or len(devices) + len(dtypes) < sum(one is not None for one in given):
        kinds = ", ".join(type(one).__name__ for one in given if one is not None)
        raise ArgumentTypeError(f"to: give a dtype such as opwright.float32, a device, both, or a tensor (got {kinds})")
    return Target(next(iter(devices), None), next(iter(dtypes), None))


class Convertible(TensorBase):
    __slots__ = ()

    device = THE_DEVICE
    is_cuda = False
    double, short, byte, grad_fn, data_ptr = map(_missing.attribute, ("double", "short", "byte", "grad_fn", "data_ptr"))

    def to(
        self,
        *given: DType | DeviceName | TensorBase | str | int | None,
        dtype: DType | None = None,
        device: _Name = None,
        non_blocking: bool = False,
        copy: bool = False,
    ) -> Self:
        """The tensor in another dtype, or in that of another tensor. A device changes nothing, but see `cpu`."""
        if len(given) == 1 and isinstance(given[0], DType) and dtype is None and device is None and not copy:
            return cast("Self", roles.cast(self, given[0]))
        device, dtype = target(*given, dtype, device)
        if dtype is not None and dtype is not self.dtype:
            return cast("Self", roles.cast(self, dtype))
        # `randn(3, requires_grad=True).to(device)` must stay a leaf where the program's device is "cpu".
        trained = local.grad_enabled and self.requires_grad and self.is_leaf
        snapshot = device is not None and device.type == "cpu" and not trained
        return cast("Self", roles.clone(self)) if copy or snapshot else self

    def cpu(self) -> Self:
        """A copy, since programs keep their best weights this way."""
        return self.to(copy=True)

    def cuda(self, device: _Name = None, non_blocking: bool = False) -> Self:
        return self.to(device)

    def type(self, dtype: DType) -> Self:
        return self.to(dtype=dtype)

    def new_tensor(
        self, data: Any, *, dtype: DType | None = None, device: _Name = None, requires_grad: bool = False
    ) -> Self:
        """`opwright.tensor` in this tensor's dtype."""
        target(device)
        return from_host(type(self.detach()), data, dtype or self.dtype, requires_grad)

    def pin_memory(self) -> Self:
        return self

    def __dlpack__(self, **options: Any) -> Any:
        """A copy of the values in the host's memory, as `numpy` gives them."""
        if options.get("copy") is False:
            raise BufferError("a tensor lives on the device, so it cannot be exported without a copy")
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_HOST
