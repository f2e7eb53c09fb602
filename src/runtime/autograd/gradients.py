"""The ways to start a backward pass: into the leaves' `grad`, or for the gradients of chosen tensors."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence
from typing import Any, Self

from opwright.errors import ArgumentError, ArgumentTypeError, AutogradError
from opwright.runtime.autograd import views
from opwright.runtime.autograd.data import assign
from opwright.runtime.autograd.engine import Edge, Record, Sweep, edge_of
from opwright.runtime.autograd.hooks import Handle, Hook, hooks_of, set_history
from opwright.runtime.autograd.modes import no_grad
from opwright.runtime.roles import roles
from opwright.runtime.tensor import TensorBase
from opwright.runtime.tensor.conversions import Convertible

Tensors = TensorBase | Iterable[TensorBase]
Gradients = TensorBase | Iterable[TensorBase | None] | None


class _Search(Sweep):
    """Runs only the records that lead to the wanted tensors, so the rest of the graph keeps what it saved."""

    def __init__(self, wanted: Sequence[TensorBase]) -> None:
        super().__init__()
        self.found: dict[tuple[int, int], Any] = {_key(edge_of(x)): None for x in wanted}
        self._oldest = min(-1 if x._record is None else x._record._born for x in wanted)
        self._leading: dict[Record, bool] = {}

    def _wants(self, edge: Edge | None) -> bool:
        if edge is None:
            return False
        return _key(edge) in self.found or (isinstance(edge[0], Record) and self._leads(edge[0]))

    def _leads(self, record: Record) -> bool:
        """Whether its inputs lead to a wanted tensor. Graphs are deeper than Python's stack."""
        waiting = [record]
        while record not in self._leading:
            last = waiting[-1]
            if last._born <= self._oldest or last._builds_graph:
                self._leading[waiting.pop()] = last._born > self._oldest
                continue
            earlier = [edge[0] for edge in last._edges if edge and isinstance(edge[0], Record)]
            if unknown := [one for one in earlier if one not in self._leading]:
                waiting += unknown
            else:
                self._leading[waiting.pop()] = any(map(self._wants, last._edges))
        return self._leading[record]

    def deliver(self, edge: Edge, grad: TensorBase) -> None:
        if self._wants(edge):
            super().deliver(edge, grad)

    def _step(self, record: Record, grads: list[Any], retain: bool) -> None:
        self.found |= {key: grad for slot, grad in enumerate(grads) if (key := (id(record), slot)) in self.found}
        if self._leads(record):
            edges = record._edges
            try:
                record._edges = [edge if self._wants(edge) else None for edge in edges]
                super()._step(record, grads, retain)
            finally:
                record._edges = edges

    def _reach(self, leaf: TensorBase, grad: TensorBase) -> None:
        self._withhold(leaf, grad)

    def _deliver_to_leaf(self, leaf: TensorBase, grad: TensorBase) -> None:
        self.found[id(leaf), 0] = grad


def _key(edge: Edge) -> tuple[int, int]:
    return id(edge[0]), edge[1]


def _listed(op: str, name: str, given: object, optional: bool = False) -> list[Any]:
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, TensorBase) else [given]
    for item in items:
        if not isinstance(item, TensorBase) and not (optional and item is None):
            raise ArgumentTypeError(f"{op}: {name} must be a tensor or several (got {type(item).__name__})")
    if not items:
        raise ArgumentError(f"{op}: {name} is empty")
    return items


def _run(op: str, sweep: Sweep, roots: Sequence[TensorBase], gradients: Gradients, retain: bool | None) -> None:
    given = [None] * len(roots) if gradients is None else _listed(op, "a gradient", gradients, optional=True)
    if len(given) != len(roots):
        raise ArgumentError(f"{op}: pass a gradient for each of the {len(roots)} tensors (got {len(given)})")
    for root, gradient in zip(roots, given, strict=True):
        if not root.requires_grad:
            raise AutogradError(f"{op}: the tensor was not computed, with gradients on, from one that requires them")
        if gradient is None:
            if root.numel() != 1:
                raise AutogradError(f"{op}: pass a gradient for a tensor of several elements (shape={root.shape})")
        elif gradient.shape != root.shape:
            raise ArgumentError(f"{op}: gradient must have the tensor's shape {root.shape} (got {gradient.shape})")
    with no_grad():
        for root, gradient in zip(roots, given, strict=True):
            sweep.deliver(edge_of(root), roles.fill(root.shape, 1, dtype=root.dtype) if gradient is None else gradient)
        sweep.run(bool(retain))


def _first_order(op: str, create_graph: bool) -> None:
    if create_graph:
        raise AutogradError(f"{op}: create_graph is not supported, since there are no gradients of gradients")


def backward(
    tensors: Tensors, grad_tensors: Gradients = None, retain_graph: bool | None = None, create_graph: bool = False
) -> None:
    """`Tensor.backward` from several tensors, in one pass."""
    _first_order("backward", create_graph)
    _run("backward", Sweep(), _listed("backward", "tensors", tensors), grad_tensors, retain_graph)


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    allow_unused: bool = False,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradient of the outputs' sum for each input. No leaf's `grad` changes.

    An input that the outputs do not depend on gets None with `allow_unused`, and zeros with `materialize_grads`.
    """
    _first_order("grad", create_graph)
    wanted = _listed("grad", "inputs", inputs)
    for index, x in enumerate(wanted):
        if not x.requires_grad:
            raise AutogradError(f"grad: input {index} does not require a gradient")
    search = _Search(wanted)
    _run("grad", search, _listed("grad", "outputs", outputs), grad_outputs, retain_graph)
    results = []
    for index, x in enumerate(wanted):
        found = search.found[_key(edge_of(x))]
        if found is None and materialize_grads:
            found = roles.fill(x.shape, 0, dtype=x.dtype)
        elif found is None and not allow_unused:
            raise AutogradError(f"grad: the outputs do not depend on input {index}; pass allow_unused=True to get None")
        results.append(None if found is None else found.detach())
    return tuple(results)


class Differentiable(Convertible):
    """The base of the generated `Tensor`."""

    __slots__ = ()

    _catch_up = views.catch_up

    @property
    def data(self) -> Self:
        """`detach()`. Assigning to it moves this tensor to the other's memory, with its shape and dtype."""
        return self.detach()

    @data.setter
    def data(self, value: TensorBase) -> None:
        assign(self, value)

    @property
    def grad_fn(self) -> object:
        """None for a leaf. Otherwise the record of the op that made it, which is good only for printing."""
        return None if self.is_leaf else self._record

    def detach_(self) -> Self:
        """Take this tensor out of its graph."""
        set_history(self, None)
        self._view = None
        return self

    def backward(
        self, gradient: TensorBase | None = None, retain_graph: bool | None = None, create_graph: bool = False
    ) -> None:
        """Add this tensor's gradient to `grad` of every leaf that it was computed from."""
        if gradient is not None and not isinstance(gradient, TensorBase):
            raise ArgumentTypeError(f"backward: gradient must be a tensor (got {type(gradient).__name__})")
        backward(self, gradient, retain_graph, create_graph)

    def register_hook(self, hook: Hook) -> Handle:
        """Call `hook(grad)` once in each backward pass that reaches this tensor. A result replaces the gradient."""
        if not callable(hook):
            raise ArgumentTypeError(f"register_hook: hook must be callable (got {type(hook).__name__})")
        if not self.requires_grad:
            raise AutogradError("register_hook: the tensor does not require a gradient")
        return hooks_of(self).add(hook)

    def retain_grad(self) -> None:
        """Have backward passes accumulate this tensor's gradient in `grad`, as they do for a leaf."""
        if not self.requires_grad:
            raise AutogradError("retain_grad: the tensor does not require a gradient")
        if self._record is not None:
            hooks = hooks_of(self)
            hooks.check_change()
            hooks.retainer = weakref.ref(self)
