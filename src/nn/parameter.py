"""The tensors that a module holds."""

from __future__ import annotations

from typing import Any, Self

from opwright.errors import ArgumentTypeError
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.attributes import Tracked, names_on_tensors, own_attributes
from opwright.runtime.tensor import make


class Attributes(Tracked):
    """A program's own attributes on a tensor. Capture does not look inside tensors, but it follows these."""


def _forwarded(name: str) -> property:
    """Each name gets one at its first use, since a `__getattr__` would slow every op on a parameter by a tenth."""

    def read(tensor: _Member) -> Any:
        try:
            return getattr(tensor._attributes, name)
        except AttributeError:
            raise AttributeError(f"{type(tensor).__name__!r} object has no attribute {name!r}") from None

    return property(read, lambda x, value: setattr(x._attributes, name, value), lambda x: delattr(x._attributes, name))


class _Member(Tensor):
    __slots__ = ("_kept_attributes",)

    @property
    def _attributes(self) -> Attributes:
        if not hasattr(self, "_kept_attributes"):
            self._kept_attributes = Attributes()
        return self._kept_attributes

    def __setattr__(self, name: str, value: Any) -> None:
        if not hasattr(type(self), name):
            setattr(_Member, name, _forwarded(name))
            names_on_tensors.add(name)
        object.__setattr__(self, name, value)

    @classmethod
    def _sharing(cls, data: Tensor | None, dense: bool) -> Self:
        if not isinstance(data, Tensor | None):
            raise ArgumentTypeError(f"{cls.__name__}: data must be a tensor (got {type(data).__name__})")
        data = ops.zeros(0) if data is None else data.detach().contiguous() if dense else data
        return make(cls, data._storage, data._offset, data.shape, data.strides, data.dtype, data._dense, data)

    def detach(self) -> Tensor:  # type: ignore[override]
        return make(Tensor, self._storage, self._offset, self.shape, self.strides, self.dtype, self._dense, self)

    def __reduce__(self) -> tuple[Any, ...]:
        return *super().__reduce__(), (None, dict(own_attributes(self._attributes)))


class Parameter(_Member):
    """A tensor that a module trains. It shares the memory of `data`, and takes attributes."""

    __slots__ = ()

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        return cls._sharing(data, dense=True)

    def __init__(self, data: Tensor | None = None, requires_grad: bool = True) -> None:
        self.requires_grad_(requires_grad)


class Buffer(_Member):
    """A tensor that becomes a buffer of the module to which it is assigned. It shares the memory of `data`."""

    __slots__ = ()
    persistent = _forwarded("persistent")

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Self:
        return cls._sharing(data, dense=False)

    def __init__(self, data: Tensor | None = None, *, persistent: bool = True) -> None:
        self.persistent = persistent
