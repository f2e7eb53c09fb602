"""Makes a checkpointed function's second pass start from the state that its first did, and tells if it did the same."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from opwright.errors import AutogradError
from opwright.runtime.attributes import undoing_writes
from opwright.runtime.autograd.hooks import History, history_of
from opwright.runtime.device.pool import Storage, clock
from opwright.runtime.dtypes import int32
from opwright.runtime.dynamic import Dynamic
from opwright.runtime.observe import observing
from opwright.runtime.roles import roles
from opwright.runtime.state import local
from opwright.runtime.tensor import TensorBase, make


class Pass:
    """Gives each tensor a digest of the ops, numbers and outside memory that it was computed from.

    So a pass may skip what another has cached, or add ops whose results go nowhere, and still agree with it.
    """

    def __init__(self, first: Pass | None = None) -> None:
        self._first, self.started, self._calls = first, next(clock), local.calls
        self._watchers: tuple[Any, ...] = first._watchers if first else local.watchers  # layers fuse less under these
        self._digests: dict[tuple[int, int], Hashable] = dict(first._digests) if first else {}
        self._writing: dict[Storage, int] = {}
        """What the running op may write, with the versions before that."""
        self._before: dict[Storage, tuple[TensorBase, int]] = {}
        """A first pass's copies of the outside memory that it wrote; the memory that a second has set aside."""
        self.ops: dict[int, str] = {}
        self.written: dict[int, tuple[TensorBase, History]] = {}
        """The tensors from outside that a first pass has written in a graph, by id, with their histories before."""

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        outer = local.passes, local.watchers
        try:
            local.passes, local.watchers = (*local.passes, self), self._watchers
            for storage, (contents, version) in self._first._before.items() if self._first else ():
                self._set_aside(storage, _copy(contents, contents._storage), version)
            with observing(self._after_op), undoing_writes() if self._first else contextlib.nullcontext():
                yield
        finally:
            local.passes, local.watchers = outer
            for storage, (own, version) in self._before.items() if self._first else ():
                storage.block, own._storage.block, storage.version = own._storage.block, storage.block, version
            self._before = {s: pair for s, pair in self._before.items() if s.version != pair[1]}

    def before_write(self, target: TensorBase) -> None:
        storage = target._storage
        self._writing.setdefault(storage, storage.version)
        if storage.born < self.started and storage not in self._before:
            if self._first is None:
                self._before[storage] = _copy(target, storage), storage.version
            else:
                self._set_aside(storage, _copy(target, storage), storage.version)

    def has_written(self, tensor: TensorBase) -> bool:
        return tensor._storage in self._before

    def check_new_history(self, op: str, base: TensorBase) -> None:
        if base._storage.born > self.started:
            return
        if self._first is None:
            self.written.setdefault(id(base), (base, history_of(base)))
        elif id(base) not in self._first.written:
            raise AutogradError(
                f"checkpoint: {op} writes values that require a gradient into memory from outside, and not through "
                "the same tensor as in the forward pass; clone that tensor inside the function"
            )

    def uploaded(self, tensor: TensorBase, data: memoryview) -> None:
        self._digests[tensor._storage.born, 0] = hash(data.tobytes())

    def _set_aside(self, storage: Storage, scratch: TensorBase, version: int) -> None:
        self._before[storage] = scratch, storage.version
        storage.block, scratch._storage.block, storage.version = scratch._storage.block, storage.block, version

    def contents(self, tensor: TensorBase) -> Hashable:
        storage = tensor._storage
        key = storage.born, self._writing.get(storage, storage.version)
        return self._digests.setdefault(key, key if storage.born < self.started else None)

    def stands_for(self, tensor: TensorBase, contents: Hashable) -> None:
        self._digests[tensor._storage.born, tensor._storage.version] = contents

    def digest(self, value: Any) -> Hashable:
        if isinstance(value, TensorBase):
            return self.contents(value), value._offset, value.shape, value.strides, value.dtype
        if isinstance(value, tuple | list):
            return tuple(map(self.digest, value))
        if isinstance(value, Dynamic):
            return None if local.recorder else repr(value.read())
        return repr(value)

    def _after_op(self, name: str, arguments: Mapping[str, Any], result: Any) -> None:
        if local.calls != self._calls or self not in local.passes:  # part of another op, or another thread's
            return
        digest = hash((name, *map(self.digest, arguments.values())))
        self.ops[digest] = name
        results = [
            x._storage for x in (result if isinstance(result, tuple | list) else [result]) if isinstance(x, TensorBase)
        ]
        for index, storage in enumerate([*results, *self._writing]):
            key = storage.born, storage.version
            if key not in self._digests or self._writing.get(storage, storage.version) != storage.version:
                self._digests[key] = digest, index
        self._writing.clear()


def _copy(like: TensorBase, storage: Storage) -> TensorBase:
    """All of a storage's bits."""
    whole = make(type(like.detach()), storage, 0, (storage.block.asked // 4,), (1,), int32, True)
    outer = local.passes, local.watchers
    try:
        local.passes = local.watchers = ()
        copy: TensorBase = roles.clone(whole)
        return copy
    finally:
        local.passes, local.watchers = outer
