"""Activation checkpointing: a part of the graph that is dropped, and built again when backward reaches it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar

from opwright.errors import ArgumentTypeError, AutogradError
from opwright.runtime.autograd import views
from opwright.runtime.autograd.engine import Edge, Record, edge_of
from opwright.runtime.autograd.hooks import History, history_of, set_history
from opwright.runtime.autograd.modes import enable_grad, is_grad_enabled
from opwright.runtime.autograd.passes import Pass
from opwright.runtime.dtypes import DType
from opwright.runtime.dynamic import Dynamic, taped_keys
from opwright.runtime.roles import roles
from opwright.runtime.tensor import TensorBase, base_of

R = TypeVar("R")


class _Rerun(Record):
    op = "checkpoint"
    _builds_graph = True
    _wants_zeros = False

    def __init__(self, call: Callable[[], Sequence[Edge | None]], inputs: Sequence[TensorBase]) -> None:
        super().__init__()
        self._guards = [self.save("input", x.detach()) for x in inputs]
        self._call: Callable[[], Sequence[Edge | None]] | None = call

    def backward(self, *grads: Any) -> Sequence[TensorBase | None]:
        """The new records are the newest, so the same pass runs them next, into the inputs' own graph."""
        if self._call is None:
            raise AutogradError("checkpoint: an earlier backward pass freed it; pass retain_graph=True to that one")
        for guard in self._guards:
            guard.get()
        with enable_grad():
            edges = self._call()
        for edge, grad in zip(edges, grads, strict=True):
            if edge is not None and grad is not None:
                self._running.deliver(edge, grad)
        return ()

    def _free(self) -> None:
        super()._free()
        self._call = None


class _Rounded:
    """An activation that is kept in a narrower dtype, with its place in the graph."""

    def __init__(self, x: TensorBase, dtype: DType, contents: Hashable) -> None:
        self.kept: TensorBase = roles.cast(x.detach(), dtype)
        self._dtype, self._contents, self._place = x.dtype, contents, edge_of(x)[:2] if x.requires_grad else None

    def widened(self, second: Pass) -> TensorBase:
        x: TensorBase = roles.cast(self.kept, self._dtype)
        if self._place:
            x._requires_grad, (x._record, x._slot) = True, self._place
        second.stands_for(x, self._contents)
        return x


def checkpoint(function: Callable[..., R], *args: Any, **kwargs: Any) -> R:
    """Call `function` but keep only its arguments, and call it again in the backward pass.

    It returns a tensor or a tuple of them. Its random ops draw the same numbers both times. The second call sees the
    state that the first saw and changes none, and backward raises if it computes anything else.
    """
    return checkpoint_in(None, function, list(args), kwargs)


def checkpoint_in(dtype: DType | None, function: Callable[..., R], args: list[Any], kwargs: dict[str, Any]) -> R:
    """`checkpoint`, keeping the first argument in `dtype`. The result is exact, and the second call sees it rounded."""
    if not is_grad_enabled():
        return function(*args, **kwargs)
    keys: list[int | Dynamic[int]] = []

    rounded = None

    def call(given: Sequence[Any]) -> Any:
        with taped_keys(keys):
            return function(*given, **kwargs)

    def listed(result: Any) -> Sequence[TensorBase]:
        items = result if isinstance(result, tuple) else (result,)
        if not all(isinstance(item, TensorBase) for item in items):
            raise ArgumentTypeError("checkpoint: the function must return a tensor or a tuple of tensors")
        return items

    def again() -> Sequence[Edge | None]:
        second = Pass(first)
        given = args if rounded is None else [rounded.widened(second), *args[1:]]
        with _rewound(written, earlier), second.running():
            agreed = all(x._requires_grad for x in in_graph)
            outputs = listed(call(given))
            agreed = agreed and second.digest([*outputs, *written]) == expected
            edges = [edge_of(x) if x.requires_grad else None for x in (*outputs, *written)]
        if not agreed:
            where = next((f"from {name} on" for digest, name in second.ops.items() if digest not in first.ops), "")
            raise AutogradError(
                f"checkpoint: the function computes something else in the backward pass {where or 'than it did'}; "
                "a tensor or a variable that it reads, or a module's mode, has changed since the forward pass"
            )
        return edges

    # This builds a graph too, which goes with its results. So a tensor that the function keeps has its gradient.
    first = Pass()
    with first.running():
        result = call(args)
    changed = [(x, history) for x, history in first.written.values() if history_of(x) != history]
    results, written, earlier = listed(result), [x for x, _ in changed], [history for _, history in changed]
    expected = first.digest([*results, *written])
    if dtype is not None and not first.has_written(args[0]) and _can_round(args[0], dtype):
        rounded = _Rounded(args[0], dtype, first.contents(args[0]))
        args = [rounded.kept, *args[1:]]
    inputs = [x for x in (*args, *kwargs.values()) if isinstance(x, TensorBase)]
    in_graph = [x for x in inputs if not x.is_leaf and id(base_of(x)) not in first.written]
    outputs = _connect(_Rerun(again, inputs), results, written, first.started)
    return tuple(outputs) if isinstance(result, tuple) else outputs[0]  # type: ignore[return-value]


def _connect(
    rerun: _Rerun, results: Sequence[TensorBase], written: Sequence[TensorBase], started: int
) -> list[TensorBase]:
    """The results as the caller gets them. The tensors in a graph that the function wrote count as results too."""
    outputs = [x.detach() for x in (*results, *written)]
    rerun.attach(*outputs)
    del outputs[len(results) :]
    for slot, x in enumerate(written, len(results)):
        views.check_new_history("checkpoint", x)
        set_history(x, rerun, slot)
        views.outdate_views(x)
    rerun.tie_all(outputs, [base_of(x) for x in results if x._storage.born < started])
    same = set(map(id, written))
    return [x if id(x) in same else output for x, output in zip(results, outputs, strict=True)]


@contextlib.contextmanager
def _rewound(tensors: Sequence[TensorBase], earlier: Sequence[History]) -> Iterator[None]:
    """Put tensors back at earlier places in the graph, for a while."""

    def put(histories: Sequence[History]) -> None:
        for x, history in zip(tensors, histories, strict=True):
            x._requires_grad, x._record, x._slot = history
            views.outdate_views(x)

    later = list(map(history_of, tensors))
    try:
        put(earlier)
        yield
    finally:
        put(later)


def _can_round(x: TensorBase, dtype: DType) -> bool:
    """A leaf must get its own gradient, and a view would come back with another layout."""
    is_leaf = x.requires_grad and x.is_leaf
    return x.dtype.itemsize > dtype.itemsize and x._dense and not x._offset and not is_leaf
