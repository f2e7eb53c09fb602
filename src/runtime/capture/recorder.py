"""Watches one real run of a captured function, and notes all that a replay must repeat or depends on."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from opwright.errors import CaptureError
from opwright.runtime.backends.protocol import Command
from opwright.runtime.capture.guards import Guard
from opwright.runtime.capture.reads import Reads
from opwright.runtime.device.pool import IMMEDIATE, Block, Pool, Storage, clock
from opwright.runtime.dynamic import Dynamic
from opwright.runtime.observe import Launched, Work
from opwright.runtime.state import local
from opwright.runtime.tensor import TensorBase, is_newer


@dataclass(frozen=True)
class Refresh:
    """A command whose push constants hold a dynamic value."""

    head: bytes
    values: Sequence[Any]


def leaf_hooks(leaf: TensorBase) -> object:
    return (leaf._hooks and leaf._hooks.functions) or None


class Recorder:
    """Also the home of the blocks that the run takes, so that it knows which tensor each of them holds."""

    def __init__(self, pool: Pool, reads: Reads | None) -> None:
        self._pool, self.reads = pool, reads
        self.started = next(clock)
        self.sizes: list[int] = []
        """Of each tensor that the run made, by its number."""
        self.numbers: dict[Block, int] = {}
        """The number of the tensor that each block holds now."""
        self.places: list[dict[int, int]] = []
        """For each command, the number of the tensor at each place in its key that holds one of the run's."""
        self.leaving: set[Block] = set()
        """Those that hold the run's results, which must keep their contents for `reclaim`."""
        self._withheld: set[Block] = set()
        self.made: weakref.WeakSet[Storage] = weakref.WeakSet()
        self.born: set[int] = set()
        """When each storage that the run made was born, living or not."""
        self.commands: list[Command] = []
        self.work: list[Work] = []
        self.host_steps: list[tuple[int, Refresh | Callable[[], object]]] = []
        """What the host does in a replay, each before the command of that number."""
        self.launches: list[tuple[Any, ...]] = []
        """For comparing two runs: what each launch does, and when each of its storages was born."""
        self.guards: list[Guard] = []
        """Those that the library asked for."""
        self._guarded: set[object] = set()
        self.emitted: list[tuple[weakref.ref[Any], Any, Sequence[Any]]] = []
        """What watchers asked for. The tensors leave the run as its results do."""
        self.repeating = False
        """True while host code runs that each replay will run again."""
        self._host_writes: dict[object, bool] = {}
        """The host state that the run has set, and whether a replay will set it to the same value."""
        self.outside: dict[Storage, bool] = {}
        """Memory that the run used but did not make, and whether it wrote to it."""
        self.leaves: dict[int, tuple[weakref.ref[TensorBase], bool, object]] = {}
        """Each with its `requires_grad` and its hooks."""
        self.grads_read: dict[int, tuple[TensorBase, TensorBase | None]] = {}
        """Each leaf whose `grad` was read before it was set, with what it held."""
        self.grads_written: dict[int, TensorBase] = {}
        self.arguments: set[Storage] = set()
        """The copies that the function was given."""
        self.moved: dict[int, tuple[TensorBase, TensorBase]] = {}
        """The tensors from outside whose `data` was assigned, each with what it was before."""
        self.mirrors: list[Any] = []
        """Copies that stand in for views, oldest first. See `composites.mirrors`."""

    def allocate(self, size: int) -> Storage:
        block = self._pool.acquire_exactly(size)
        self.sizes.append(size)
        block.home, self.numbers[block] = self, len(self.sizes) - 1
        storage = Storage(block)
        self.made.add(storage)
        self.born.add(storage.born)
        return storage

    def release(self, block: Block) -> None:
        if block in self.leaving:
            self._withheld.add(block)
        else:
            block.home = self._pool
            self.numbers.pop(block, None)
            self._pool.release(block)

    def reclaim(self, block: Block) -> Storage:
        """A new use of a block that is leaving, with what it holds."""
        self._withheld.discard(block)  # it is not there if a Ctrl-C cut its release short
        return Storage(block)

    def given_grads(self) -> list[Storage]:
        return [grad._storage for _, grad in self.grads_read.values() if grad is not None]

    def close(self) -> None:
        """Give every block back to the pool: now, or when the tensor that still has it goes."""
        for block in list(self.numbers):
            block.home = self._pool
        while self._withheld:
            self._pool.release(self._withheld.pop())
        while self.moved:  # the run failed before they were put back
            self._pool.retire(self.moved.popitem()[1][1]._storage)

    def is_outside(self, tensor: TensorBase) -> bool:
        return not is_newer(tensor, self.started) or id(tensor) in self.moved

    def may_change(self, base: TensorBase) -> bool:
        """Whether it may be given a history, which a replay would not give it."""
        return not self.is_outside(base) or base._storage in self.arguments

    def before_move(self, tensor: TensorBase) -> None:
        if not is_newer(tensor, self.started) and id(tensor) not in self.moved:
            self.watch_leaves([tensor])
            self.moved[id(tensor)] = tensor, tensor.detach()

    def update_mirrors(self) -> None:
        mirrors, self.mirrors = self.mirrors, []
        try:
            for mirror in reversed(mirrors):  # one may be taken from an earlier one
                mirror.write_back()
            for index in reversed(range(len(mirrors))):
                if not mirrors[index].in_use:
                    del mirrors[index]
            for mirror in mirrors:
                mirror.refresh()
        finally:
            self.mirrors = mirrors

    def tap(self, launched: Launched) -> None:
        if local.recorder is not self:  # another thread's launch, or one that happens only once
            return
        bound, push, *groups = launched.command
        if Dynamic in map(type, launched.values):
            push = launched.head + repr([None if type(v) is Dynamic else v for v in launched.values]).encode()
            self.host_steps.append((len(self.commands), Refresh(launched.head, launched.values)))
        self.commands.append(launched.command)
        blocks = ((at, bound.key[at]) for at in range(2, len(bound.key), 2))
        self.places.append({at: self.numbers[block] for at, block in blocks if block in self.numbers})
        self.work.append(launched.work)
        storages = [tensor._storage for tensor in launched.tensors if tensor is not None]
        self.launches.append(
            ((launched.work.op, bound.key[0], bound.key[1::2], push, groups), [s.born for s in storages])
        )
        written = [tensor._storage for tensor in launched.written()]
        for storage in storages:
            if storage.block is not IMMEDIATE and storage.born not in self.born:
                self.outside[storage] = self.outside.get(storage, False) or storage in written

    def add_effect(self, effect: Callable[[], object]) -> None:
        self.host_steps.append((len(self.commands), effect))

    def add_guard(self, read: Callable[[], object], name: str) -> None:
        self.guards.append(Guard(name, read, read()))

    def state_read(self, key: object, read: Callable[[], object], name: str) -> None:
        if self.repeating:
            return
        if key not in self._host_writes:
            if key not in self._guarded:
                self._guarded.add(key)
                self.add_guard(read, name)
        elif not self._host_writes[key]:
            self.add_guard(object, name)  # equals nothing: a value that a replay would have changed has been baked in

    def state_written(self, key: object, write: Callable[[], object]) -> None:
        self._host_writes[key] = not self.repeating
        if not self.repeating:
            self.add_effect(write)

    def watch_leaves(self, tensors: Sequence[TensorBase | None]) -> None:
        for tensor in tensors:
            if tensor is not None and tensor._record is None and tensor._storage.born < self.started:
                self.leaves[id(tensor)] = weakref.ref(tensor), tensor._requires_grad, leaf_hooks(tensor)

    def will_call(self, function: Callable[..., Any]) -> None:
        """The library holds a function of the user's from outside the run."""
        if self.reads is not None:
            self.reads.meet(function)

    def will_call_methods(self, cls: type, *names: str) -> None:
        if self.reads is not None:
            self.reads.meet_methods(cls, names)

    def check_record(self, born: int) -> None:
        if born < self.started:
            raise CaptureError(
                "capture: a backward pass into a graph that was built outside the function cannot be replayed; "
                "run the forward pass inside it too"
            )

    def grad_read(self, leaf: TensorBase) -> None:
        if (leaf._storage not in self.made or id(leaf) in self.moved) and id(leaf) not in self.grads_written:
            self.grads_read.setdefault(id(leaf), (leaf, leaf._grad))

    def grad_written(self, leaf: TensorBase) -> None:
        if leaf._storage not in self.made or id(leaf) in self.moved:
            self.grads_written[id(leaf)] = leaf
