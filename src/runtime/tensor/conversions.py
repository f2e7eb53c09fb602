"""`Tensor.to` and the other methods that name a device. They choose among ops by the types of their arguments."""

from __future__ import annotations

from typing import Any, NamedTuple, Self, cast

from opwright import _missing
from opwright.errors import ArgumentError, ArgumentTypeError
from opwright.runtime.device_names import THE_DEVICE, AnyDevice, DeviceName
from opwright.runtime.dtypes import DType, named
from opwright.runtime.roles import roles
from opwright.runtime.state import local
from opwright.runtime.tensor.base import TensorBase, construct, from_host

_DLPACK_HOST = (1, 0)
MEMORY_FORMATS = ("contiguous_format", "preserve_format", "channels_last")
"""PyTorch's hints for a layout. They change no value there, and nothing here."""


class Target(NamedTuple):
    device: DeviceName | None
    dtype: DType | None


def target(*given: object, memory_format: str | None = None) -> Target:
    """What the arguments of `to` ask for: a device, a dtype, both, or those of a tensor."""
    if memory_format not in (None, *MEMORY_FORMATS):
        raise ArgumentError(f"to: memory_format must be one of {', '.join(MEMORY_FORMATS)} (got {memory_format!r})")
    given = tuple(map(named, given))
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
    double, short, byte, data_ptr = map(_missing.attribute, ("double", "short", "byte", "data_ptr"))
    median, quantile = map(_missing.attribute, ("median", "quantile"))

    def to(
        self,
        *given: DType | DeviceName | TensorBase | str | int | None,
        dtype: DType | None = None,
        device: AnyDevice = None,
        non_blocking: bool = False,
        copy: bool = False,
        memory_format: str | None = None,
    ) -> Self:
        """The tensor in another dtype, or in that of another tensor. A device changes nothing, but see `cpu`."""
        if len(given) == 1 and isinstance(given[0], DType) and dtype is None and device is None and not copy:
            return cast("Self", roles.cast(self, given[0]))
        device, dtype = target(*given, dtype, device, memory_format=memory_format)
        if dtype is not None and dtype is not self.dtype:
            return cast("Self", roles.cast(self, dtype))
        # `randn(3, requires_grad=True).to(device)` must stay a leaf where the program's device is "cpu".
        trained = local.grad_enabled and self.requires_grad and self.is_leaf
        snapshot = device is not None and device.type == "cpu" and not trained
        return cast("Self", roles.clone(self)) if copy or snapshot else self

    def cpu(self) -> Self:
        """A copy, since programs keep their best weights this way."""
        return self.to(copy=True)

    def cuda(self, device: AnyDevice = None, non_blocking: bool = False) -> Self:
        return self.to(device)

    def type(self, dtype: Any) -> Self:
        """`to`, for a dtype or a name such as `opwright.FloatTensor`."""
        return self.to(dtype=getattr(dtype, "dtype", dtype))

    def new(self, *given: Any) -> Self:
        """`Tensor(...)` in this tensor's dtype."""
        return construct(type(self.detach()), self.dtype, given)

    def new_tensor(
        self, data: Any, *, dtype: DType | None = None, device: AnyDevice = None, requires_grad: bool = False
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
