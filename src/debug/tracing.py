"""Watching every op: a trace of their statistics, and the anomaly mode."""

from __future__ import annotations

import contextlib
import inspect
import linecache
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from opwright.debug import statistics
from opwright.debug.statistics import Statistics
from opwright.errors import AnomalyError
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.nn import Module
from opwright.runtime.dynamic import Dynamic
from opwright.runtime.observe import Finding, Launched, Watcher, observing
from opwright.runtime.state import local
from opwright.runtime.tensor.geometry import Shape


class _Origin(NamedTuple):
    module: str
    file: str
    line: int


@dataclass(frozen=True)
class _Call:
    name: str
    backward_of: str | None
    origin: _Origin
    attributes: Mapping[str, Any]
    inputs: Mapping[str, Shape]
    outputs: tuple[Shape, ...]


@dataclass(frozen=True)
class TracedOp:
    name: str
    backward_of: str | None
    """The op whose gradient it was computing, if any. `module` is then that op's."""
    module: str
    attributes: Mapping[str, Any]
    inputs: Mapping[str, Shape]
    outputs: tuple[Shape, ...]
    """Its results, and what else it wrote in place."""
    statistics: tuple[Statistics, ...]

    def __str__(self) -> str:
        arguments = [f"{name}={list(shape)}" for name, shape in self.inputs.items()]
        arguments += [f"{name}={value!r}" for name, value in self.attributes.items()]
        found = "; ".join(f"{list(shape)} {x}" for shape, x in zip(self.outputs, self.statistics, strict=True))
        place = " ".join(filter(None, [self.module, self.backward_of and f"{self.backward_of} backward"]))
        return f"{place}{place and ': '}{self.name}({', '.join(arguments)}) -> {found}"


def _tensors(name: str, value: Any) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield name, value
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _tensors(f"{name}[{index}]", item)


def _users_line() -> tuple[str, int]:
    frame = inspect.currentframe()
    while frame is not None:
        name = f".{frame.f_globals.get('__name__', '')}."
        if not name.startswith((".opwright.", ".contextlib.")) and ".generated." not in name:
            return frame.f_code.co_filename, frame.f_lineno
        frame = frame.f_back
    return "", 0


class _OpWatcher(Watcher):
    """Looks at the ops that user code and gradients call, not at those that a composite is made of."""

    def __init__(self, model: Module | None) -> None:
        self._model = model
        self._paths: dict[int, tuple[object, str]] = {}
        self._written: set[int] = set()

    def __enter__(self) -> Self:
        super().__enter__()
        self._attached = contextlib.ExitStack()
        self._attached.enter_context(observing(self._observe, self._note_writes))
        return self

    def __exit__(self, *_: object) -> None:
        self._attached.close()
        super().__exit__()

    @property
    def _watching(self) -> bool:
        return self in local.watchers and not statistics.own_work.active

    def _note_writes(self, launched: Launched) -> None:
        if self._watching:
            self._written.update(tensor._storage.born for tensor in launched.written())

    def _origin(self) -> _Origin:
        if local.record is not None and not local.modules:
            return local.record._origin or _Origin("", *_users_line())
        module = local.modules[-1] if local.modules else None
        for root in (self._model, *local.modules[:1]):
            if isinstance(root, Module) and module is not None and id(module) not in self._paths:
                prefix = "" if root is self._model else type(root).__name__
                self._paths = {id(child): (child, path) for path, child in root.named_modules(prefix)} | self._paths
        return _Origin(self._paths.get(id(module), (None, ""))[1], *_users_line())

    def _observe(self, name: str, arguments: Mapping[str, Any], result: Any) -> None:
        if not self._watching:
            return
        origin, results = self._origin(), [tensor for _, tensor in _tensors("", result)]
        for record in (tensor._record for tensor in results):
            if record is not None and record._origin is None:
                record._origin = origin
        if local.calls and not local.calls[-1].endswith(" backward"):
            return
        written, self._written = self._written, set()
        given = {label: x for key, value in arguments.items() for label, x in _tensors(key, value)}
        changed = [x for x in given.values() if x._storage.born in written and all(x is not y for y in results)]
        inputs = {label: x for label, x in given.items() if label != "out"}
        attributes = {
            key: float(value) if isinstance(value, Dynamic) else value
            for key, value in arguments.items()
            if value is not None and not key.startswith("more_") and not any(_tensors(key, value))
        }
        outputs, shapes = results + changed, {label: x.shape for label, x in inputs.items()}
        backward_of = None if local.record is None else local.record.op
        call = _Call(name, backward_of, origin, attributes, shapes, tuple(x.shape for x in outputs))
        with statistics.aside():
            self._look(call, [x for x in inputs.values() if x._storage.born not in written], outputs, written)

    def _look(self, call: _Call, inputs: list[Tensor], outputs: list[Tensor], written: set[int]) -> None:
        """`inputs` are those that are unchanged, and `written` the storages that the op's launches wrote."""
        raise NotImplementedError


def _summaries(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [part for tensor in tensors for part in ops.summary(tensor.detach())]


class Trace(_OpWatcher):
    """`ops` lists what has run. Nothing is read from the device until it is asked for."""

    def __init__(self, model: Module | None) -> None:
        super().__init__(model)
        self._ops: list[TracedOp] = []
        self._unread: list[Finding] = []

    def _look(self, call: _Call, inputs: list[Tensor], outputs: list[Tensor], written: set[int]) -> None:
        self.emit(call, _summaries(outputs))

    def receive(self, findings: Sequence[Finding]) -> None:
        self._unread += findings

    @property
    def ops(self) -> list[TracedOp]:
        found = iter(statistics.read([part for _, parts in self._unread for part in parts]))
        for call, _ in self._unread:
            figures = tuple(next(found) for _ in call.outputs)
            where = call.backward_of, call.origin.module
            self._ops.append(TracedOp(call.name, *where, call.attributes, call.inputs, call.outputs, figures))
        self._unread = []
        return self._ops

    def __str__(self) -> str:
        return "\n".join(map(str, self.ops))


class _AnomalyMode(_OpWatcher):
    def _look(self, call: _Call, inputs: list[Tensor], outputs: list[Tensor], written: set[int]) -> None:
        made = [x for x in outputs if x._storage.born in written and x.dtype.is_floating_point]
        if made:
            self.emit((call, len(made)), _summaries([*made, *(x for x in inputs if x.dtype.is_floating_point)]))

    def receive(self, findings: Sequence[Finding]) -> None:
        found = iter(statistics.read([part for _, parts in findings for part in parts]))
        for (call, count), parts in findings:
            figures = [next(found) for _ in parts[::2]]
            nans, infs = sum(x.nans for x in figures[:count]), sum(x.infs for x in figures[:count])
            meant = any(isinstance(value, float) and math.isinf(value) for value in call.attributes.values())
            if nans or (infs and not meant and not any(x.infs for x in figures[count:])):
                raise AnomalyError(_report(call, nans, infs, any(x.nans for x in figures[count:])))


def _report(call: _Call, nans: int, infs: int, inherited: bool) -> str:
    module, file, line = call.origin
    op = f"the gradient of {call.backward_of} (in {call.name})" if call.backward_of else call.name
    text = f"{op} gave {nans} NaN and {infs} Inf{module and f' in {module}'}"
    text += ", from an input that already held NaN" * inherited
    inputs = ", ".join(f"{name}={list(shape)}" for name, shape in call.inputs.items())
    return f"{text} ({inputs})\n  called at {file}:{line}: {linecache.getline(file, line).strip()}"


def trace(model: Module | None = None) -> Trace:
    """In its `with` block, note each op with its results' statistics. Modules are named by their paths in `model`."""
    return Trace(model)


def detect_anomaly(model: Module | None = None) -> contextlib.AbstractContextManager[object]:
    """In its `with` block, raise `AnomalyError` at the first op that gives a NaN, or an Inf that it was not given.

    An eager op is waited for. A captured function raises once it has run to its end.
    """
    return _AnomalyMode(model)
