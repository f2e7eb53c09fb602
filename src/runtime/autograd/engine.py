"""Reverse-mode autograd. Generated records say what each op saves and how its gradients are computed."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from opwright.errors import AutogradError
from opwright.runtime.autograd.hooks import Hooks
from opwright.runtime.autograd.modes import no_grad
from opwright.runtime.autograd.saved import Saved
from opwright.runtime.device.pool import Storage, clock
from opwright.runtime.dtypes import DType
from opwright.runtime.roles import roles
from opwright.runtime.state import local
from opwright.runtime.tensor import TensorBase, View, base_of
from opwright.runtime.tensor.geometry import Shape

Edge = tuple[Any, int, Shape, DType]
"""Where an input's gradient goes: a leaf, or a record and which of its outputs; and its shape and dtype."""

S = TypeVar("S", bound="TensorBase | None")


def needs_grad(*tensors: TensorBase | None) -> bool:
    """Whether an op on these inputs must be recorded."""
    if local.recorder is not None:
        local.recorder.watch_leaves(tensors)
    needed = False
    if local.grad_enabled:
        for tensor in tensors:
            if tensor is not None:
                if (view := tensor._view) is not None and view.record is not view.base._record:
                    tensor._catch_up()
                if tensor._requires_grad:
                    needed = True
    return needed


def clear_grads(leaves: Iterable[TensorBase], set_to_none: bool) -> None:
    with no_grad():
        for leaf in leaves:
            if set_to_none:
                leaf.grad = None
            elif leaf.grad is not None:
                roles.copy(leaf.grad, 0)


def no_gradient(op: str, name: str) -> AutogradError:
    return AutogradError(f"{op}: there is no gradient for '{name}'; detach it, or use no_grad()")


_NOT_SAVED: Saved[Any] = Saved("", "", None)


class Record:
    """One call of a differentiable op."""

    op = ""
    recomputes = False
    """Whether later records should call `recompute` in place of keeping this op's output."""
    preserves = False
    """Whether what it saves is copied before an in-place op writes it, so that its backward still works."""
    _running: Sweep
    _origin: Any = None
    """Where the forward call was made, if a watcher noted that."""
    _output_hooks: Mapping[int, Hooks] = {}
    _wants_zeros = True
    """Whether `backward` gets zeros for an output with no gradient, rather than None."""
    _builds_graph = False
    """Whether `backward` makes records, so that its edges do not tell where gradients go."""

    def __init__(self, *inputs: TensorBase | None) -> None:
        self._edges: list[Edge | None] = []
        for x in inputs:
            if x is None or not x._requires_grad:
                self._edges.append(None)
            else:  # `edge_of`, without the call
                self._edges.append((x._record or x, x._slot, x.shape, x.dtype))
        self._inputs = inputs  # until `attach`
        self._saved: list[Saved[Any]] = []
        self._born, self._autocast = next(clock), local.autocast

    def needs(self, index: int) -> bool:
        """Whether input `index` needs a gradient."""
        return self._edges[index] is not None

    def save(self, name: str, tensor: S, needed: bool = True) -> Saved[S]:
        if not needed:
            return _NOT_SAVED
        saved = Saved(self.op, name, tensor, self.preserves)
        self._saved.append(saved)
        return saved

    def attach(self, *outputs: TensorBase) -> None:
        self._outputs: list[tuple[Shape, DType]] = []
        inputs, self._inputs = self._inputs, ()
        for output in outputs:
            slot = len(self._outputs)
            self._outputs.append((output.shape, output.dtype))
            if output.dtype.is_floating_point:
                output._requires_grad, output._record, output._slot = True, self, slot
                for x in inputs:
                    if x is not None and x._storage is output._storage:
                        self._share(output, x)
                        break
                else:
                    output._view = None  # it may be a view of a temporary, whose history is not this one

    def _share(self, output: TensorBase, source: TensorBase) -> None:
        if output._view is not None and output._view.base is base_of(source):  # the op is a view, or a split
            output._view.obstacle = source._view.obstacle if source._view else ""
        else:
            self.tie(output, source)

    def tie(self, output: TensorBase, source: TensorBase) -> None:
        """The two share memory, but the gradient between them is not a view's. So no write in a graph may pass."""
        output._view = View(source, f"{self.op} returned it on the memory of another tensor")

    def tie_all(self, outputs: Iterable[TensorBase], others: Iterable[TensorBase | None]) -> None:
        """Tie each of this record's outputs to one of the others, or to an earlier output, that is on its memory."""
        first = {x._storage: x for x in others if x is not None}
        for output in outputs:
            if output._record is self and (source := first.setdefault(output._storage, output)) is not output:
                self.tie(output, source)

    def accumulated(self, index: int) -> Any:
        """Take what this pass has summed so far for input `index`, or None. The gradient must include it."""
        edge = self._edges[index]
        return None if edge is None else self._running.take(edge)

    def backward(self, *grads: Any) -> Sequence[TensorBase | None]:
        """Return a gradient for each input, given one for each output."""
        raise NotImplementedError

    def _free(self) -> None:
        for saved in self._saved:
            saved.free()

    def recompute(self) -> TensorBase:
        raise NotImplementedError


def edge_of(tensor: TensorBase) -> Edge:
    return tensor._record or tensor, tensor._slot, tensor.shape, tensor.dtype


class Sweep:
    """One backward pass. Records run newest first, so each has all of its gradients when its turn comes."""

    def __init__(self) -> None:
        self._started = next(clock)
        self._queue: list[tuple[int, Record]] = []
        self._grads: dict[Record, list[Any]] = {}
        self._fresh_leaves: set[int] = set()  # those whose `grad` this pass made
        self._given: set[int] = set()  # storages that became some leaf's `grad`, or that the user's code may hold
        self._withheld: dict[int, tuple[TensorBase, TensorBase]] = {}  # leaves, with their sums so far
        self.private: tuple[int, Record] | None = None
        """When a gradient's storage was born, and the one record that it is given to, which may change it."""

    def run(self, retain: bool) -> None:
        while self._queue:
            record = heapq.heappop(self._queue)[1]
            if local.recorder is not None:
                local.recorder.check_record(record._born)
            self._step(record, self._complete(record), retain)
        while self._withheld:
            leaf, grad = self._withheld.pop(next(iter(self._withheld)))
            self._deliver_to_leaf(leaf, self._hooked(leaf._hooks, grad) if leaf._hooks else grad)

    def _complete(self, record: Record) -> list[Any]:
        grads = self._grads.pop(record)
        for slot, hooks in record._output_hooks.items():
            if grads[slot] is not None:
                grads[slot] = self._hooked(hooks, grads[slot])
                hooks.retain(grads[slot])
        return grads

    def _hooked(self, hooks: Hooks, grad: TensorBase) -> TensorBase:
        result = hooks.run(grad)
        self.keep_from_leaves(grad, result)
        return result

    def keep_from_leaves(self, *grads: TensorBase | None) -> None:
        """The user's code may hold these, so no leaf may take their memory and add to it later."""
        self._given.update(grad._storage.born for grad in grads if grad is not None)

    def is_private(self, grad: TensorBase) -> bool:
        """Whether the running record may change this gradient in place."""
        born = grad._storage.born
        return self.private == (born, local.record) and born not in self._given

    def _step(self, record: Record, grads: list[Any], retain: bool) -> None:
        if record._wants_zeros:
            grads = [
                roles.fill(shape, 0, dtype=dtype) if grad is None else grad
                for grad, (shape, dtype) in zip(grads, record._outputs, strict=True)
            ]
        record._running, outer = self, (local.calls, local.record, local.autocast)
        try:
            local.calls, local.record, local.autocast = (*outer[0], f"{record.op} backward"), record, record._autocast
            for edge, grad in zip(record._edges, record.backward(*grads), strict=True):
                if edge is not None and grad is not None:
                    self.deliver(edge, grad)
        finally:
            del record._running
            local.calls, local.record, local.autocast = outer
        if not retain:
            record._free()

    def deliver(self, edge: Edge, grad: TensorBase) -> None:
        target, slot, shape, dtype = edge
        if grad.shape != shape:
            grad = roles.reduce(grad, shape)
        if grad.dtype is not dtype:
            grad = roles.cast(grad, dtype)
        if not isinstance(target, Record):
            self._reach(target, grad)
            return
        grads = self._grads.get(target)
        if grads is None:
            grads = self._grads[target] = [None] * len(target._outputs)
            heapq.heappush(self._queue, (-target._born, target))
        grads[slot] = grad if grads[slot] is None else roles.combine(grads[slot], grad)

    def _reach(self, leaf: TensorBase, grad: TensorBase) -> None:
        if leaf._hooks is not None and leaf._hooks.functions:  # they are to see the pass's whole gradient, once
            self._withhold(leaf, grad)
        else:
            self._deliver_to_leaf(leaf, grad)

    def _withhold(self, leaf: TensorBase, grad: TensorBase) -> None:
        earlier = self._withheld.get(id(leaf))
        self._withheld[id(leaf)] = leaf, grad if earlier is None else roles.combine(earlier[1], grad)

    def _deliver_to_leaf(self, leaf: TensorBase, grad: TensorBase) -> None:
        earlier = leaf.grad
        if earlier is None:
            leaf.grad = grad.detach() if self._can_give(grad._storage) and grad._dense else roles.clone(grad)
            self._fresh_leaves.add(id(leaf))
        elif id(leaf) in self._fresh_leaves:  # not in place: a waiting record may hold the same memory
            leaf.grad = roles.combine(earlier, grad)
        else:
            roles.accumulate(earlier, grad)

    def _can_give(self, storage: Storage) -> bool:
        """A leaf may keep memory that this pass made, unless another leaf has it."""
        free = storage.born > self._started and storage.born not in self._given
        self._given.add(storage.born)
        return free

    def take(self, edge: Edge) -> TensorBase | None:
        target, slot = edge[:2]
        grad: TensorBase | None = None
        if id(target) in self._fresh_leaves:
            grad, target.grad = target.grad, None
        elif isinstance(target, Record) and target in self._grads:
            grad, self._grads[target][slot] = self._grads[target][slot], None
        return grad
