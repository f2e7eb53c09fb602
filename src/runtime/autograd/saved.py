"""The tensors that records keep for the backward pass."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any, Generic, TypeVar, cast

from opwright.errors import AutogradError
from opwright.runtime.autograd.modes import autocast
from opwright.runtime.device.pool import Storage
from opwright.runtime.roles import roles
from opwright.runtime.tensor import TensorBase, layout_of, make

S = TypeVar("S", bound="TensorBase | None")


class Saved(Generic[S]):
    """A tensor that a record keeps, or the record that can compute it again.

    It notes where the tensor lay, since `data` may be assigned, or the shape changed, before the backward pass.
    """

    __slots__ = ("__weakref__", "_layout", "_name", "_op", "_preserved", "_producer", "_storage", "_tensor", "_version")
    _tensor: Any
    _storage: Any

    def __init__(self, op: str, name: str, tensor: S, preserved: bool = False) -> None:
        self._op, self._name, self._preserved = op, name, preserved
        if tensor is None or (tensor._record is not None and tensor._record.recomputes and not tensor._storage.version):
            self._tensor = self._storage = None
            self._producer, self._version = None if tensor is None else tensor._record, 0
            return
        storage = self._storage = tensor._storage
        self._tensor, self._version, self._producer = tensor, storage.version, None
        self._layout = tensor._offset, tensor.shape, tensor.strides, tensor.dtype, tensor._dense
        if not preserved:
            return
        others = storage.preserving or []
        if len(others) > 8 and len(others).bit_count() == 1:  # seldom, so a long list costs no more for each item
            others = [reference for reference in others if reference() is not None]
        others.append(weakref.ref(self))
        storage.preserving = others

    def _keep(self, tensor: Any) -> None:
        """Start again with another tensor, which is in no graph."""
        Saved.__init__(self, self._op, self._name, tensor, self._preserved)

    def get(self) -> S:
        if self._version < 0:
            raise AutogradError(
                f"{self._op}: an earlier backward pass freed the saved tensor '{self._name}'; "
                "pass retain_graph=True to it, or run the forward pass again"
            )
        if self._producer is not None:
            with autocast(self._producer._autocast):
                return cast("S", self._producer.recompute())
        tensor = self._tensor
        if tensor is not None:
            if self._storage.version != self._version:
                raise AutogradError(f"{self._op}: '{self._name}' was modified in place after it was saved for backward")
            if tensor._storage is not self._storage or layout_of(tensor) != self._layout:
                tensor = self._on(self._storage)
        return cast("S", tensor)

    def free(self) -> None:
        self._tensor = self._storage = self._producer = None
        self._version = -1

    def _on(self, storage: Storage) -> TensorBase:
        return cast("TensorBase", make(type(self._tensor.detach()), storage, *self._layout))

    def is_on(self, storage: Storage) -> bool:
        """Whether it stands for values that the storage holds now."""
        return self._storage is storage and self._version == storage.version

    def move(self, storage: Storage) -> None:
        """Its values are now at the same places of another storage."""
        self._keep(self._on(storage))

    @staticmethod
    def preserving(storage: Storage) -> list[Saved[Any]]:
        """Take those that are to outlast a write to the storage."""
        references, storage.preserving = storage.preserving, None
        return [saved for reference in references or () if (saved := reference()) and saved.is_on(storage)]

    @staticmethod
    def copy_out(all_saved: Iterable[Saved[Any]]) -> None:
        """Give these, which are on one storage, copies of their values."""
        copies: dict[object, TensorBase] = {}
        for saved in dict.fromkeys(all_saved):
            if saved._layout not in copies:
                copies[saved._layout] = roles.clone(saved.get().detach())
            saved._keep(copies[saved._layout])
