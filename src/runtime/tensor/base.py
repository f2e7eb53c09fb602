"""Strided tensor storage. The generated `Tensor` class adds the ops as methods."""

from __future__ import annotations

import functools
import math
import operator
import struct
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from opwright.errors import ArgumentError, ArgumentTypeError, AutogradError, LimitError, OutOfRangeError
from opwright.runtime.device import current
from opwright.runtime.device.pool import IMMEDIATE, Storage, clock
from opwright.runtime.dtypes import DType, bool_, float32, int32
from opwright.runtime.roles import roles
from opwright.runtime.state import local, refuse_in_capture
from opwright.runtime.tensor import host
from opwright.runtime.tensor.geometry import Shape, dense_strides, is_dense

MAX_RANK = 8
MAX_ELEMENTS = 2**31 - 1
T = TypeVar("T", bound="TensorBase")
_IMMEDIATE_STORAGE = Storage(IMMEDIATE)


class WideInteger(Storage):
    """Marks a Python integer that int32 cannot hold. Its tensor is float32, which is right only beside floats."""

    __slots__ = ("value",)

    def __init__(self, value: int) -> None:
        super().__init__(IMMEDIATE)
        self.value = value


class Aliases:
    """What tensors on the same memory hold in common. Only they hold it, and one that was never viewed has none."""

    rewritten = -1
    """When the memory last got new values in a graph."""


UNRECORDED = "it is a view that was taken while gradients were off"


class View:
    """Ties a view to its base, the first tensor that it was cut from, so that a write in a graph reaches both."""

    __slots__ = ("base", "born", "checked", "obstacle", "record")
    base: TensorBase
    obstacle: str
    """Why the view cannot share its base's history, if it cannot."""

    def __init__(self, source: TensorBase, obstacle: str = "") -> None:
        if (outer := source._view) is not None:
            source, obstacle = outer.base, outer.obstacle or obstacle
        self.base, self.record = source, source._record
        self.born = self.checked = next(clock)
        """`checked` is when the view's own history was last known to be right, and `record` the base's then."""
        self.obstacle = obstacle or (UNRECORDED if source._requires_grad and not local.grad_enabled else "")


class TensorBase:
    """A view of device memory: element `i` is at `offset + sum(i * strides)`, counted in elements."""

    __slots__ = (
        "__weakref__",
        "_aliases",
        "_dense",
        "_grad",
        "_hooks",
        "_offset",
        "_record",
        "_requires_grad",
        "_slot",
        "_storage",
        "_view",
        "dtype",
        "shape",
        "strides",
    )
    __array_ufunc__ = None  # so `array * tensor` is refused rather than computed by NumPy

    shape: Shape
    strides: Shape
    dtype: DType
    _storage: Storage
    _aliases: Aliases | None
    _view: View | None
    _offset: int
    _dense: bool
    _requires_grad: bool
    _grad: Any
    _hooks: Any
    """A leaf's gradient hooks, or None."""
    _record: Any
    """The autograd record that made it, or None."""
    _slot: int

    def __new__(cls, *given: Any) -> Self:
        """PyTorch's older spelling: float32 zeros of the given extents, or a float32 copy of the given values."""
        return construct(cls, float32, given)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def dim(self) -> int:
        return len(self.shape)

    def numel(self) -> int:
        return math.prod(self.shape)

    nelement, ndimension = numel, dim

    def element_size(self) -> int:
        return self.dtype.itemsize

    def is_floating_point(self) -> bool:
        return self.dtype.is_floating_point

    def size(self, dim: int | None = None) -> Any:
        """The shape, or its extent along `dim`."""
        return self.shape if dim is None else self._along(self.shape, dim)

    def stride(self, dim: int | None = None) -> Any:
        """The strides in elements, or the one along `dim`."""
        return self.strides if dim is None else self._along(self.strides, dim)

    def _along(self, items: Shape, dim: int) -> int:
        if not -len(items) <= dim < len(items):
            raise OutOfRangeError(f"the tensor has no dimension {dim} (shape={self.shape})")
        return items[dim]

    def is_contiguous(self) -> bool:
        return self._dense

    def _catch_up(self) -> None:
        """Autograd's: bring a view's history up to date with the writes to its base."""

    @property
    def is_leaf(self) -> bool:
        if self._view is not None:
            self._catch_up()
        return self._record is None

    @property
    def requires_grad(self) -> bool:
        if self._view is not None:
            self._catch_up()
        if local.recorder is not None:
            local.recorder.watch_leaves([self])
        return self._requires_grad

    @requires_grad.setter
    def requires_grad(self, value: bool) -> None:
        self.requires_grad_(value)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        if requires_grad and not self.dtype.is_floating_point:
            raise ArgumentTypeError(f"only float tensors can require a gradient (dtype={self.dtype})")
        if not self.is_leaf:
            if not requires_grad:
                raise AutogradError("requires_grad can be turned off only on a leaf; use detach()")
        elif requires_grad:  # it is now its own base, and keeps its block so that its bind groups stay valid
            self._view, self._storage.movable = None, 0
        self._requires_grad = bool(requires_grad)
        return self

    @property
    def grad(self) -> Any:
        """The gradient that `backward` has accumulated in this leaf, or after `retain_grad`; or None."""
        if local.recorder is not None:
            local.recorder.grad_read(self)
        return self._grad

    @grad.setter
    def grad(self, value: TensorBase | None) -> None:
        if value is not None:
            if not isinstance(value, TensorBase):
                raise ArgumentTypeError(f"grad must be a tensor or None (got {type(value).__name__})")
            if value.shape != self.shape or value.dtype is not self.dtype:
                raise ArgumentError(f"grad must be {self.dtype} {self.shape} (got {value.dtype} {value.shape})")
        if local.recorder is not None:
            local.recorder.grad_written(self)
        self._grad = value

    def detach(self) -> Self:
        """The same memory, outside the graph."""
        return make(type(self), self._storage, self._offset, self.shape, self.strides, self.dtype, self._dense, self)

    def numpy(self) -> NDArray[Any]:
        """Wait for the device and return a copy of the values. bfloat16 reads back as float32."""
        refuse_in_capture("reading a value back", "return the tensor and read it after the call")
        source = self if self._dense and self._storage.block is not IMMEDIATE else roles.clone(self.detach())
        start = source._offset * self.dtype.itemsize
        skip, size = start % 4, self.numel() * self.dtype.itemsize
        words = (skip + size + 3) // 4 if size else 0
        data = current().stream.read(source._storage.block.buffer, start - skip, 4 * words)
        return host.decode(data[skip : skip + size], self.dtype).reshape(self.shape)

    def item(self) -> Any:
        """The value of a tensor of one element, as a Python number."""
        if self.numel() != 1:
            raise ArgumentError(f"item: the tensor must have one element (shape={self.shape})")
        return self.numpy().item()

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ArgumentError("a tensor lives on the device, so NumPy cannot view it without a copy")
        return self.numpy() if dtype is None else self.numpy().astype(dtype)

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        if self.dtype.is_floating_point:
            raise ArgumentTypeError(f"only an integer tensor can be an index (dtype={self.dtype})")
        return int(self)

    def __bool__(self) -> bool:
        return bool(self.item())

    def __format__(self, spec: str) -> str:
        is_number = not self.shape and local.recorder is None
        return format(self.item(), spec) if spec or is_number else repr(self)

    def __len__(self) -> int:
        if not self.shape:
            raise ArgumentTypeError("a 0-d tensor has no length")
        return self.shape[0]

    def __iter__(self: Any) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __reversed__(self: Any) -> Any:
        return self.flip(0)

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and pickles hold the values, in memory of their own."""
        return from_host, (type(self), self.numpy(), self.dtype, self._requires_grad)

    def __repr__(self) -> str:
        if local.recorder is not None:
            values = f"shape={self.shape}"
        else:
            values = np.array2string(self.numpy(), precision=4, separator=", ", prefix="tensor(")
        return f"tensor({values}, dtype={self.dtype}{', requires_grad=True' if self.requires_grad else ''})"


def make(
    cls: type[T],
    storage: Storage,
    offset: int,
    shape: Shape,
    strides: Shape,
    dtype: DType,
    dense: bool,
    base: TensorBase | None = None,
) -> T:
    """`base` is a tensor that is already on this storage, if there is one."""
    tensor = object.__new__(cls)
    tensor.shape = shape
    tensor.strides = strides
    tensor.dtype = dtype
    tensor._storage = storage
    tensor._offset = offset
    tensor._dense = dense
    tensor._requires_grad, tensor._slot = False, 0
    tensor._grad = tensor._hooks = tensor._record = tensor._view = None
    if base is None:
        tensor._aliases = None
    else:
        if base._aliases is None:
            base._aliases = Aliases()
        tensor._aliases = base._aliases
    return tensor


Layout = tuple[int, Shape, Shape, DType, bool]
layout_of: Callable[[TensorBase], Layout] = operator.attrgetter("_offset", "shape", "strides", "dtype", "_dense")
"""What `make` needs beside the storage."""


def move(tensor: TensorBase, place: TensorBase) -> None:
    """Make a tensor stand for another's elements."""
    tensor._storage, tensor._view = place._storage, None
    tensor._offset, tensor.shape, tensor.strides, tensor.dtype, tensor._dense = layout_of(place)
    tensor._aliases = place._aliases = place._aliases or Aliases()


def base_of(tensor: TensorBase) -> TensorBase:
    return tensor if tensor._view is None else tensor._view.base


def is_newer(tensor: TensorBase, moment: int) -> bool:
    """Whether it is known to have been made after this moment of the clock."""
    return (tensor._storage if tensor._view is None else tensor._view).born > moment


def is_aliased(tensor: TensorBase) -> bool:
    """Whether another live tensor is on the same storage, which is so if their `Aliases` outlives this one's hold."""
    if tensor._aliases is None:
        return False
    aliases = weakref.ref(tensor._aliases)
    tensor._aliases = None
    tensor._aliases = aliases()
    return tensor._aliases is not None


def _check_shape(shape: Shape) -> None:
    if len(shape) > MAX_RANK:
        raise LimitError(f"a tensor has at most {MAX_RANK} dimensions (shape={shape})")
    if shape and min(shape) < 0:
        raise ArgumentError(f"a tensor's sizes cannot be negative (shape={shape})")
    if math.prod(shape) > MAX_ELEMENTS:
        raise LimitError(f"32-bit indexing allows {MAX_ELEMENTS} elements in a tensor (shape={shape})")


@functools.lru_cache(maxsize=4096)
def _dense_layout(shape: Shape, itemsize: int) -> tuple[Shape, int, int]:
    _check_shape(shape)
    return dense_strides(shape), math.prod(shape), current().pool.size_for(math.prod(shape) * itemsize)


@functools.lru_cache(maxsize=4096)
def _is_dense_view(shape: Shape, strides: Shape) -> bool:
    _check_shape(shape)
    return is_dense(shape, strides)


def empty(cls: type[T], shape: Shape, dtype: DType) -> T:
    """A dense tensor whose memory holds whatever it last held."""
    strides, count, size = _dense_layout(shape, dtype.itemsize)
    recorder = local.recorder
    storage = Storage(current().pool.acquire(size)) if recorder is None else recorder.allocate(size)
    storage.movable = count
    return make(cls, storage, 0, shape, strides, dtype, True)


def view(cls: type[T], base: TensorBase, shape: Shape, strides: Shape, offset: int = 0) -> T:
    """A view of `base`'s memory that starts `offset` elements after `base` does."""
    start = base._offset + offset if offset and 0 not in shape else base._offset
    tensor = make(cls, base._storage, start, shape, strides, base.dtype, _is_dense_view(shape, strides), base)
    tensor._view = View(base)
    return tensor


def immediate(cls: type[T], value: float, shape: Shape = ()) -> T:
    """A Python number as a read-only tensor. Its bits take the place of the offset, so nothing is uploaded."""
    storage = _IMMEDIATE_STORAGE
    if isinstance(value, bool):
        dtype, bits = bool_, int(value)
    elif isinstance(value, int) and -(2**31) <= value < 2**31:
        dtype, bits = int32, value & 0xFFFFFFFF
    else:
        dtype, bits = float32, struct.unpack("<I", struct.pack("<f", host.saturate(value)))[0]
        if isinstance(value, int):
            storage = WideInteger(value)
    return make(cls, storage, bits, shape, (0,) * len(shape), dtype, not shape)


def from_host(cls: type[T], data: Any, dtype: DType | None = None, requires_grad: bool = False) -> T:
    """Copy an array, nested lists or a number to the device."""
    refuse_in_capture("copying host data to the device", "make the tensor outside and pass it as an argument")
    return upload(cls, *host.encode(data, dtype)).requires_grad_(requires_grad)


def construct(cls: type[T], dtype: DType, given: tuple[Any, ...]) -> T:
    """What `Tensor(2, 3)`, `Tensor([1, 2])` and `LongTensor(...)` make."""
    if all(isinstance(one, int | np.integer) for one in given):
        given = (np.zeros(given or 0, np.int32),)
    if len(given) == 1 and isinstance(given[0], TensorBase) and given[0].dtype is dtype:
        return cast("T", cast("Any", given[0])[...])
    if len(given) > 1 or isinstance(given[0], TensorBase | tuple):
        raise ArgumentTypeError("Tensor: give extents, a list or an array; otherwise use opwright.tensor or zeros")
    return from_host(cls, given[0], dtype)


def upload(cls: type[T], array: Any, dtype: DType) -> T:
    """Copy a dense array that already holds the device's representation."""
    tensor = empty(cls, array.shape, dtype)
    raw = array.reshape(-1).view(np.uint8)
    if raw.size % 4:
        raw = np.pad(raw, (0, 2))
    if raw.size:
        current().stream.write(tensor._storage.block.buffer, raw.data)
    for running in local.passes:
        running.uploaded(tensor, raw.data)
    return tensor


def synchronize() -> None:
    """Wait for all queued work, and raise any error that a kernel reported."""
    refuse_in_capture("waiting for the device", "synchronize after the call")
    current().stream.synchronize()
