"""A recorded run, and its replay.

WebGPU cannot reuse a command buffer, so a replay encodes again from a flat list. The tensors that the run
made share numbered slots, and commands are bound again only where a slot's block has changed. Results and
gradients get fresh blocks at each replay, so they stay valid after later calls. The pool hands out the same
blocks on every turn of a loop, so in steady state almost nothing is bound again and nothing is allocated.
"""

from __future__ import annotations

import gc
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from opwright.errors import AutogradError, CaptureError
from opwright.runtime.autograd import Record
from opwright.runtime.calls.launch import pack
from opwright.runtime.capture import slots
from opwright.runtime.capture.guards import PLAIN, fingerprint
from opwright.runtime.capture.recorder import Recorder, Refresh, leaf_hooks
from opwright.runtime.device import current
from opwright.runtime.device.pool import Block, Storage
from opwright.runtime.device.stream import BYTE_WORK
from opwright.runtime.observe.observers import Launched, observers, tell
from opwright.runtime.tensor import TensorBase, View, base_of, layout_of, make
from opwright.runtime.tensor.base import Layout

_WORTH_OVERLAPPING = 8  # fewer steps of the host's take less time than one more submit
_WORTH_SUBMITTING = 32  # commands to queue before the host turns to its own steps


class _Replayed(Record):
    """Stands in for the graph of a result, which a replay does not build."""

    def backward(self, *grads: Any) -> Sequence[TensorBase | None]:
        raise AutogradError("capture: a result's graph is not replayed; call backward inside the captured function")


@dataclass(frozen=True)
class _InSlot:
    """A tensor in a slot's block."""

    slot: int
    cls: type[TensorBase]
    layout: Layout
    in_graph: bool

    def build(self, storages: dict[int, Storage], bases: dict[int, TensorBase]) -> TensorBase:
        """`bases` has a tensor for each slot that already has one, and gains this."""
        tensor = bases[self.slot] = make(self.cls, storages[self.slot], *self.layout, bases.get(self.slot))
        if self.in_graph:
            _Replayed().attach(tensor)
        return tensor


def stored_tensor() -> CaptureError:
    return CaptureError(
        "capture: the function stored a tensor that it made or was given, and a replay would not store it again; "
        "return it, alone or in tuples, lists and dicts, or write it into one made outside with copy_"
    )


def _signature(recorder: Recorder, given: Sequence[Storage], results: Sequence[Any]) -> Callable[[], list[Any]]:
    """A run's launches and results, in terms that do not depend on which blocks it was given. Few runs need it."""
    numbers = {storage.born: -1 - index for index, storage in enumerate(given)}
    made, count = recorder.born, len(given)  # the function that is returned must keep no storage alive

    def number(born: int) -> int:
        return numbers.setdefault(born, -1 - len(numbers) - count) if born in made else numbers.get(born, born)

    def describe(value: Any) -> object:
        if isinstance(value, TensorBase):
            return layout_of(value)
        return fingerprint(value) if isinstance(value, PLAIN) else type(value)

    births = [value._storage.born for value in results if isinstance(value, TensorBase)]
    steps = [*recorder.launches, (("the results", *map(describe, results)), births)]
    return lambda: [(step, list(map(number, births))) for step, births in steps]


def _spans(recorder: Recorder, results: set[int]) -> dict[int, tuple[int, int]]:
    """The first and the last command that use each of a run's tensors. A result is in use past the end."""
    spans: dict[int, tuple[int, int]] = {}
    for index, numbers in enumerate([*map(dict.values, recorder.places), results]):
        for number in numbers:
            spans[number] = spans.get(number, (index,))[0], index
    return spans


class Recording:
    def __init__(self, recorder: Recorder, inputs: Sequence[TensorBase], results: Sequence[Any]) -> None:
        """`inputs` are the copies that the run was given, and `results` the leaves of what it returned."""
        self._commands, self._work, self._host_steps = recorder.commands, recorder.work, recorder.host_steps
        self._cuts = current().stream.cuts(work.flops + BYTE_WORK * work.bytes for work in self._work)
        self._leaves = [noted for noted in recorder.leaves.values() if noted[0]() is not None]
        self._grads_read = [
            (leaf, None if grad is None else layout_of(grad)) for leaf, grad in recorder.grads_read.values()
        ]
        given = [tensor._storage for tensor in inputs]
        given += recorder.given_grads()
        self._given_written = [recorder.outside.get(storage, False) for storage in given]
        given_slots = {storage.block: slot for slot, storage in reversed(list(enumerate(given)))}
        tensors = [*results, *(leaf._grad for leaf in recorder.grads_written.values())]
        recorder.leaving = {x._storage.block for x in tensors if isinstance(x, TensorBase)} & recorder.numbers.keys()
        kept = {recorder.numbers[block] for block in recorder.leaving}
        numbered, sizes = slots.assign(recorder.sizes, _spans(recorder, kept), kept, current().pool.largest_for)
        self._sizes = [0] * len(given) + sizes
        self._blocks: list[Block | None] = [*(storage.block for storage in given), *[None] * len(sizes)]
        self._leaving = {len(given) + numbered[recorder.numbers[block]]: block for block in recorder.leaving}
        """The recorded run's own blocks, for `conclude`."""
        slot_of = given_slots | {block: slot for slot, block in self._leaving.items()}

        if any(isinstance(x, TensorBase) and x._record is not None and x._grad is not None for x in results):
            raise CaptureError("capture: a replay would drop a result's retained grad; return x.detach() and x.grad")

        def template(value: Any) -> Any:
            if not isinstance(value, TensorBase) or value._storage.block not in slot_of:
                return value
            return _InSlot(slot_of[value._storage.block], type(value), layout_of(value), not value.is_leaf)

        self._results = [template(value) for value in results]
        firsts: dict[int, int] = {}
        self._views = [
            (index, first)
            for index, value in enumerate(results)
            if isinstance(self._results[index], _InSlot)
            and (first := firsts.setdefault(id(base_of(value)), index)) != index
        ]
        """Each result that shared a base with an earlier one, and that one."""
        self._grads_written = [(leaf, template(leaf._grad)) for leaf in recorder.grads_written.values()]
        self._cleared = [leaf for key, leaf in recorder.grads_written.items() if key not in recorder.grads_read]
        self._exported = sorted(self._leaving)
        self._temporary = sorted(set(range(len(given), len(self._blocks))) - set(self._exported))
        self._held: dict[int, Storage] = {}
        # Held weakly: if the program lets go of a tensor that the run used, it has put another in its place.
        self._freed: list[object] = []
        self._outside = [
            (weakref.ref(s, self._freed.append), wrote) for s, wrote in recorder.outside.items() if s not in given
        ]
        self._outside_blocks = {s.block: wrote for s, wrote in recorder.outside.items() if s not in given}
        self._users: defaultdict[int, list[int]] = defaultdict(list)
        self._places: list[list[tuple[int, int]]] = []
        for index, (command, own) in enumerate(zip(self._commands, recorder.places, strict=True)):
            key = command[0].key
            places = {at: given_slots[key[at]] for at in range(2, len(key), 2) if key[at] in given_slots}
            self._places.append([*(places | {at: len(given) + numbered[n] for at, n in own.items()}).items()])
            for _, slot in self._places[-1]:
                self._users[slot].append(index)
        self.mutated_inputs = [index for index in range(len(inputs)) if self._given_written[index]]
        self._signature = _signature(recorder, given, results)
        for storage in recorder.outside:
            storage.movable = 0
        current().pool.holders.add(self)

    def conclude(self, recorder: Recorder, inputs: Sequence[TensorBase]) -> list[Any]:
        """End the recorded run as a replay would end. The caller has let go of the run's own results.

        Once the gradients are let go of too, any tensor of the run that still lives was stored by the function.
        """
        for leaf, _ in self._grads_written:
            leaf._grad = None
        if recorder.made:
            gc.collect()
        stored = {storage.block: storage for storage in recorder.made}
        bases = dict(enumerate([*inputs, *(grad for _, grad in recorder.grads_read.values() if grad is not None)]))
        storages = {slot: tensor._storage for slot, tensor in bases.items()}
        for slot, block in self._leaving.items():
            storages[slot] = stored.get(block) or recorder.reclaim(block)
        results = self._hand_over(storages, bases)
        if stored:
            raise stored_tensor()
        return results

    @property
    def dead(self) -> bool:
        return bool(self._freed)

    def changed(self) -> str | None:
        """What about its tensors would make the function queue something else now."""
        if self._freed:
            return "a tensor was replaced"
        for leaf, layout in self._grads_read:
            if (None if leaf._grad is None else layout_of(leaf._grad)) != layout:
                return "a tensor's grad was set or cleared"
        for reference, flag, hooks in self._leaves:
            if (tensor := reference()) is None:
                continue
            if tensor._requires_grad != flag:
                return "a tensor's requires_grad changed"
            if tensor._hooks is not None and leaf_hooks(tensor) is not hooks:
                return "a tensor's hooks changed"
        return None

    def difference(self, other: Recording) -> str | None:
        """Where two runs part, if they do."""
        for own, theirs in zip(self._signature(), other._signature(), strict=False):  # each ends with its results
            if own != theirs:
                return str(own[0][0])
        return None

    def check_aliases(self, arguments: Sequence[TensorBase]) -> None:
        """The function sees copies of its arguments, so a write must not reach one of them by another way."""
        for index, argument in enumerate(arguments):
            block = argument._storage.block
            shared = block in self._outside_blocks or any(
                other._storage is argument._storage for at, other in enumerate(arguments) if at != index
            )
            if self._outside_blocks.get(block) or (shared and index in self.mutated_inputs):
                raise CaptureError(
                    "capture: an argument shares memory with another tensor that the function uses, and one of them "
                    "is written in place; pass a clone, or use the tensor through one name only"
                )

    def retire(self, storage: Storage) -> None:
        if storage.block in self._outside_blocks:
            self._freed.append(None)

    def let_go(self) -> None:
        """Give the blocks of the temporaries back to the pool, until the next replay."""
        self._held = {}

    def replay(self, inputs: Sequence[TensorBase]) -> list[Any]:
        for leaf in self._cleared:  # first, so that their blocks can serve again
            leaf._grad = None
        bases = [*inputs, *(leaf._grad for leaf, layout in self._grads_read if layout is not None)]
        given = [tensor._storage for tensor in bases]
        held = self._held  # the pool may recall them at any time
        pool = current().pool
        storages = dict(enumerate(given))
        storages |= {slot: Storage(pool.acquire_exactly(self._sizes[slot])) for slot in self._exported}
        fresh = {} if held else self._acquire(self._temporary)
        self._move(storages | fresh)
        self._held = held = held or fresh
        self._run()
        for storage, wrote in zip(given, self._given_written, strict=True):
            storage.version += wrote
        for reference, wrote in self._outside:
            if wrote and (outside := reference()) is not None:
                outside.version += 1
        return self._hand_over(storages, dict(enumerate(bases)))

    def _hand_over(self, storages: dict[int, Storage], bases: dict[int, TensorBase]) -> list[Any]:
        for leaf, grad in self._grads_written:
            leaf._grad = grad.build(storages, bases) if isinstance(grad, _InSlot) else grad
        results = [value.build(storages, bases) if isinstance(value, _InSlot) else value for value in self._results]
        for index, first in self._views:
            results[index]._view = View(results[first], "a captured function returned it on another result's memory")
        return results

    def _acquire(self, slots: Sequence[int]) -> dict[int, Storage]:
        return dict(zip(slots, current().pool.acquire_all([self._sizes[slot] for slot in slots]), strict=True))

    def _move(self, storages: dict[int, Storage]) -> None:
        """Put these storages' blocks in their slots."""
        moved = {slot: storage.block for slot, storage in storages.items() if storage.block is not self._blocks[slot]}
        programs, rebound = current().programs, {}
        for index in {index for slot in moved for index in self._users[slot]}:
            bound, push, x, y = self._commands[index]
            parts = list(bound.key)
            for at, slot in self._places[index]:
                parts[at] = moved.get(slot, parts[at])
            key = tuple(parts)
            rebound[index] = (programs.bound.get(key) or programs.bind(key), push, x, y)
        for index, command in rebound.items():
            self._commands[index] = command
        for slot, block in moved.items():
            self._blocks[slot] = block

    def _run(self) -> None:
        commands, done = self._commands, 0
        early = len(self._host_steps) >= _WORTH_OVERLAPPING
        for index, step in self._host_steps:
            if early and index - done >= _WORTH_SUBMITTING:
                self._queue(done, index)
                done = index
            if isinstance(step, Refresh):
                bound, _, x, y = commands[index]
                commands[index] = bound, step.head + pack(bound.key[0], step.values), x, y
            else:
                step()
        self._queue(done, len(commands))

    def _queue(self, start: int, end: int) -> None:
        if observers:
            for command, work in zip(self._commands[start:end], self._work[start:end], strict=True):
                tell(Launched(command, work))
        stream = current().stream
        for cut in self._cuts:
            if start < cut < end:
                stream.extend(self._commands[start:cut])
                start = cut
        stream.extend(self._commands[start:end])
