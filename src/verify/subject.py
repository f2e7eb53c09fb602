"""An op under test: its entry, its generated wrapper and its reference, and the checks of one call."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

import opwright as ow
from opwright.errors import ArgumentError, OpwrightError, OutOfRangeError
from opwright.gen.expressions import calls
from opwright.gen.model import Op, Schema
from opwright.gen.pipeline import built_in_schema
from opwright.gen.planners import Planners
from opwright.gen.problems import suggest
from opwright.gen.project import BUILT_IN
from opwright.runtime.autograd import Record, autocast
from opwright.runtime.calls.variants import verifying
from opwright.runtime.device import facts
from opwright.runtime.dtypes import DType
from opwright.runtime.dynamic import random_key
from opwright.runtime.observe import Launched, observing
from opwright.verify import cases
from opwright.verify.cases import HostTensor, Layout, Spec
from opwright.verify.compare import RACE, TOLERANCES, Mismatch, compare
from opwright.verify.poison import Poison

_OPTIONAL = ("matrix", "subgroups")
_STEP = 1e-6
_EVERY_ELEMENT_UP_TO = 400
_SPOT_CHECKS = 48
_REPEATS = 6


def select(schema: Schema, names: Sequence[str]) -> list[Op]:
    """The ops of these names, or all of them."""
    for name in names:
        if name not in schema.op_by_name:
            raise ArgumentError(f"the schema {schema.name} has no op '{name}'{suggest(str(name), schema.op_by_name)}")
    return [schema.op_by_name[name] for name in names] or list(schema.ops)


@dataclass(eq=False)
class Subject:
    package: str
    op: Op
    seed: int = 0
    schema: Schema = field(default_factory=built_in_schema)
    references: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    """By the op's name, in place of those that the entries name."""
    sparing: bool = False
    """Whether finite differences look at only a few single elements, because each run of the reference is long."""

    @contextlib.contextmanager
    def spared(self) -> Iterator[None]:
        self.sparing = True
        try:
            yield
        finally:
            self.sparing = False

    @contextlib.contextmanager
    def reseeded(self, offset: int) -> Iterator[None]:
        """Draw other values inside."""
        self.seed += offset
        try:
            yield
        finally:
            self.seed -= offset

    @functools.cached_property
    def wrapper(self) -> Callable[..., Any]:
        return getattr(importlib.import_module(f"{self.package}.generated.ops"), self.op.name)  # type: ignore[no-any-return]

    @functools.cached_property
    def _reference(self) -> tuple[Callable[..., Any], list[str]]:
        if function := self.references.get(self.op.name):
            return function, list(inspect.signature(function).parameters)
        if self.op.reference is None:
            raise Mismatch("the entry names no reference")
        module, name = self.op.reference.split(".")
        try:
            function = getattr(importlib.import_module(f"{self.package}.references.{module}"), name)
        except (ImportError, AttributeError) as error:
            raise Mismatch(f"cannot find the reference {self.op.reference}: {error}") from None
        return function, list(inspect.signature(function).parameters)

    @functools.cached_property
    def chooser(self) -> Op:
        """The op whose plan or variants decide which kernels run: this one, or the GEMM that it is built on."""
        if self.has_product and not (self.op.plan or self.op.variants):
            return next(op for op in built_in_schema().ops if op.hooks and op.variants and not op.autocast)
        return self.op

    @property
    def has_product(self) -> bool:
        return any(self.schema.kernel_by_name[launch.kernel].product for launch in self.op.all_launches())

    @property
    def planned(self) -> bool:
        """Whether the wrapper asks a planner. One that was generated before its form had a plan has variants."""
        return "pick" in self.wrapper.__code__.co_names

    @functools.cached_property
    def ways(self) -> dict[str, str]:
        """The plan's kinds of candidate, or else the variants, each with the device's fact that it requires, if any."""
        if self.chooser is not self.op:
            return Subject(BUILT_IN, self.chooser).ways
        if self.op.plan:
            planner = Planners(self.package, _source).find(self.op.plan)
            return {kind.name if self.planned else kind.variant: kind.requires for kind in planner.kinds}
        needs = {one.name: one.needs.text if one.needs else "" for one in self.op.variants}
        return {name: next((x for x in _OPTIONAL if f"device.{x}" in text), "") for name, text in needs.items()}

    def call(self, given: Mapping[str, Any]) -> list[Any]:
        ow.manual_seed(self.seed)
        verifying.append(self.op.name)
        try:
            result = self.wrapper(**given)
        finally:
            verifying.pop()
        if any(output.item for output in self.op.results):
            result = ow.tensor(result)
        return list(result) if isinstance(result, tuple) else [result]

    def expect(self, arguments: Mapping[str, Any], moved: Mapping[str, Any] | None = None) -> list[Any]:
        """The reference's results, with `moved` in place of some arguments."""
        function, names = self._reference
        values = {name: cases.for_reference(value) for name, value in arguments.items()}
        ow.manual_seed(self.seed)
        known = {**values, **(moved or {}), "unperturbed": values, "random_key": random_key()}
        with np.errstate(all="ignore"):
            result = function(**{name: known[name] for name in names if name in known})
        return list(result) if isinstance(result, tuple) else [result]

    def accepts(self, spec: Spec, largest: float = math.inf) -> bool:
        """Whether a call passes the op's rules, makes sense to its reference, and has no result past `largest`."""
        arguments = cases.draw(self.op, spec, self.seed)
        try:
            if any(np.size(result) > largest for result in self.expect(arguments)):
                return False
        except (ValueError, IndexError):
            return False
        try:
            self.call(cases.for_device(self.op, arguments, "dense")[0])
            ow.synchronize()
        except (ArgumentError, OutOfRangeError):
            return False
        return True

    def uses_units(self, spec: Spec) -> bool:
        """Whether this call, under autocast, launches other kernels than it does outside."""

        def launched(enabled: bool) -> list[str]:
            found: list[Launched] = []
            with autocast(enabled), observing(on_launch=found.append):
                self.call(cases.for_device(self.op, cases.draw(self.op, spec, self.seed), "dense")[0])
            return [one.work.kernel.name for one in found]

        return not set(launched(True)) <= set(launched(False))

    @functools.cached_property
    def backward_calls(self) -> list[tuple[Subject, Spec]]:
        """For an internal op without samples: the samples of other ops whose backward pass calls it."""
        if self.op.entry.get("samples") or not self.op.internal:
            return []
        found = []
        for op in self.schema.ops:
            expressions = [*(gradient.expr for gradient in op.gradients if gradient.expr), *op.lets.values()]
            called = {name.removeprefix("ops.") for one in expressions if one != op.plan for name in calls(one.tree)}
            if self.op.name in called or any("." in name for name in called):  # a composite may call anything
                caller = replace(self, op=op)
                for spec in op.entry.get("samples", ()):
                    seen: set[str] = set()
                    with observing(on_op=lambda name, *_, seen=seen: seen.add(name)):
                        caller._results_and_gradients(spec)
                    found += [(caller, spec)] * (self.op.name in seen and bool(caller.gradient_inputs(spec)))
        return found

    def example(self, case: Spec | None, largest: bool = False) -> Spec:
        """The user's case if there is one, or else the first sample or the largest."""
        if case is not None:
            cases.check_case([self.op], case)
            return case
        if not (samples := self.op.entry.get("samples")):
            raise ArgumentError(f"{self.op.name} has no samples, so give it a case")
        return max(samples, key=lambda spec: largest * cases.size(self.op, spec))  # type: ignore[no-any-return]

    def forward(self, spec: Spec) -> tuple[dict[str, ow.Tensor], Callable[[], None] | None]:
        """Call the op. Returns its results and inputs by name, and its backward pass if it has one."""
        given, placed = cases.for_device(self.op, cases.draw(self.op, spec, self.seed), "dense")
        leaves = [x.requires_grad_() for name in self.gradient_inputs(spec) for x in _listed(given[name])]
        results = [y for y in self.call(given) if isinstance(y, ow.Tensor)]
        rng = np.random.default_rng(self.seed + 1)
        terms = [(y, rng.normal(size=y.shape)) for y in results if y.requires_grad and leaves]
        found = {f"result {index + 1}": y for index, y in enumerate(results)}
        return found | {name: one.tensor for name, one in placed.items()}, _backward(terms, "dense") if terms else None

    def _results_and_gradients(self, spec: Spec) -> dict[str, Any]:
        found, backward = self.forward(spec)
        if backward:
            backward()
        found |= {f"the gradient of {name}": x.grad for name, x in found.items() if x.is_leaf and x.grad is not None}
        return {what: tensor.numpy() for what, tensor in found.items()}

    def check_repeats(self, spec: Spec) -> None:
        """The same call must give the same bits: straight after itself, and after calls with other values."""
        first = self._results_and_gradients(spec)
        for turn in range(_REPEATS):
            if turn % 2:
                with self.reseeded(turn):
                    self._results_and_gradients(spec)
            for what, values in self._results_and_gradients(spec).items():
                if values.tobytes() != first[what].tobytes():
                    raise Mismatch(f"{what} changes from one call to the next, with the same arguments. {RACE}")

    def check_values(self, spec: Spec, layout: Layout = "dense", floats: str = "float32", out: bool = False) -> None:
        arguments = cases.draw(self.op, spec, self.seed, floats)
        expected = self.expect(arguments)
        given, placed = cases.for_device(self.op, arguments, layout)
        names = [name for one in self.op.mutated for name in placed if name.partition("[")[0] == one.name]
        if out:
            model = self.call(given)[0]
            placed["out"] = cases.place(
                HostTensor(cases.rounded(np.ones(model.shape), model.dtype), model.dtype), layout
            )
            given["out"], names = placed["out"].tensor, ["out"]
        poison = Poison()
        with poison.active():
            results = self.call(given)
        results = [placed[name].tensor for name in names] + (results if self.op.results and not out else [])
        if len(results) != len(expected):
            raise Mismatch(f"the op gives {len(results)} results and the reference {len(expected)}")
        labels = names + [output.name for output in self.op.results] * len(results)
        for label, result, wanted in zip(labels, results, expected, strict=False):
            if result is not None or wanted is not None:
                compare(label, result.numpy(), wanted, _coarsest(result.dtype))
        for name in placed.keys() - names if self.op.launches or self.op.variants else ():
            if not np.array_equal(placed[name].tensor.numpy(), placed[name].source.values, equal_nan=True):
                raise Mismatch(f"the op changed its input '{name}', which the entry does not mark as mutated")
        for name in names:
            if not placed[name].surroundings_intact():
                raise Mismatch(f"the op wrote outside '{name}'")
        if overrun := poison.overrun():
            raise Mismatch(overrun)

    def check_reject(self, spec: Spec) -> None:
        given, _ = cases.for_device(self.op, cases.draw(self.op, spec, self.seed), "dense")
        try:
            self.call(given)
            ow.synchronize()
        except OpwrightError as error:
            if spec.get("$error", "") not in str(error):
                raise Mismatch(f"the error should say {str(spec['$error'])!r}, but is: {error}") from None
        else:
            raise Mismatch("the call should be refused, but ran")

    def gradient_inputs(self, spec: Spec) -> list[str]:
        """The inputs of a call that should get a gradient."""
        op = self.op
        if not op.gradients and (op.mutated or (op.internal and not op.composite)):
            return []
        declared = {name for gradient in op.gradients if gradient.expr for name in gradient.inputs}
        arguments = cases.draw(op, spec, self.seed)
        return [
            one.name
            for one in op.inputs
            if (one.name in declared or (op.composite and not op.gradients))
            and any(tensor.dtype.is_floating_point for tensor in _tensors(arguments[one.name]))
        ]

    def check_gradients(
        self, spec: Spec, wanted: Collection[str], layout: Layout = "dense", floats: str = "float32"
    ) -> None:
        """Compare gradients with finite differences of the reference, on top of one that each input already has."""
        try:
            self._check_gradients(spec, wanted, layout, floats, 1 / 64)
        except Mismatch as error:
            fault = str(error).partition(":")[0]
        else:
            return
        self._check_gradients(spec, wanted, layout, floats, 0)  # so that the message has the gradient's own values
        raise Mismatch(f"{fault} is right alone, but was wrong when it was added to an earlier gradient")

    def _check_gradients(
        self, spec: Spec, wanted: Collection[str], layout: Layout, floats: str, earlier_size: float
    ) -> None:
        arguments = cases.draw(self.op, spec, self.seed, floats)
        rng = np.random.default_rng(self.seed + 1)
        first = sum(len(_tensors(arguments[one.name])) for one in self.op.mutated)
        unmoved = self.expect(arguments)[first:]
        weights = [cases.rounded(rng.normal(size=np.shape(y)), ow.bfloat16) for y in unmoved]
        given, _ = cases.for_device(self.op, arguments, layout)
        leaves = [(name, i, x.requires_grad_()) for name in wanted for i, x in enumerate(_listed(given[name]))]
        poison = Poison()
        with poison.active():
            results = self.call(given)
            if not any(y is not None and y.dtype.is_floating_point for y in results):
                return
            # Each term's gradient is its weight. Later terms run first, so the op finds a gradient waiting.
            terms = [(y, w) for y, w in zip(results, weights, strict=True) if y is not None and y.requires_grad]
            earlier = [cases.rounded(rng.normal(size=x.shape) * earlier_size, ow.bfloat16) for _, _, x in leaves]
            _backward([*terms, *((x, w) for (_, _, x), w in zip(leaves, earlier, strict=True))], layout)()
        precision = _coarsest(*(y.dtype for y, _ in terms), *(x.dtype for _, _, x in leaves))

        def loss(name: str, index: int, values: Any) -> float:
            moved = cases.for_reference(arguments[name])
            moved = [*moved[:index], values, *moved[index + 1 :]] if isinstance(moved, list) else values
            outputs = self.expect(arguments, {name: moved})[first:]
            for at, output in enumerate(self.op.results):
                if self.op.straight_through.get(name) == output.name:
                    outputs[at] = unmoved[at] + (values - arguments[name].values)
            return float(sum(np.sum(y * w) for y, w in zip(outputs, weights, strict=True)))

        for (name, index, leaf), before in zip(leaves, earlier, strict=True):
            actual = leaf.grad.numpy().astype(np.float64)
            at = _tensors(arguments[name])[index].values
            _compare_slopes(
                f"the gradient of {name}",
                functools.partial(loss, name, index),
                at,
                actual,
                before,
                precision,
                rng,
                self.sparing,
            )
        if overrun := poison.overrun():
            raise Mismatch(overrun)


def _source(module: str) -> bytes | None:
    try:
        return inspect.getsource(importlib.import_module(module)).encode() if ".plans." in f"{module}." else None
    except (ModuleNotFoundError, OSError, TypeError):  # the last two for a package with no text
        return None


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _tensors(value: Any) -> list[HostTensor]:
    return [item for item in _listed(value) if isinstance(item, HostTensor)]


def _coarsest(*dtypes: DType) -> DType:
    """The matrix units' operands count too, where they are in use."""
    return max([*dtypes, ow.float16 if facts().matrix else ow.float32], key=lambda dtype: TOLERANCES.get(dtype.name, 0))


def _backward(terms: list[tuple[ow.Tensor, Any]], layout: Layout) -> Callable[[], None]:
    """The backward pass from the sum of each tensor times its weight, with the weights arriving in this layout."""
    grads = [cases.place(HostTensor(weight, tensor.dtype), layout).tensor for tensor, weight in terms]

    class Weighted(Record):
        op = "verify"

        def backward(self, *_: Any) -> list[ow.Tensor]:
            return grads

    total = ow.ops.zeros(())
    Weighted(*(tensor for tensor, _ in terms)).attach(total)
    return functools.partial(total.backward, ow.ops.ones(()))


def _compare_slopes(
    what: str,
    loss: Callable[[Any], float],
    at: Any,
    actual: Any,
    before: Any,
    precision: DType,
    rng: np.random.Generator,
    sparing: bool,
) -> None:
    """Every element of a small tensor. Of a large one: both ends, random elements, and random directions."""

    def slope(direction: Any, step: float = _STEP) -> float:
        return (loss(at + step * direction) - loss(at - step * direction)) / (2 * step)

    small, spots = at.size <= (8 if sparing else _EVERY_ELEMENT_UP_TO), 4 if sparing else _SPOT_CHECKS
    expected = np.where(np.isfinite(actual), actual, 0)
    for index in range(at.size) if small else [0, at.size - 1, *rng.integers(at.size, size=spots)]:
        direction = np.zeros(at.shape)
        direction.flat[index] = 1
        expected.flat[index] = slope(direction) + before.flat[index]
    compare(what, actual, expected, precision)
    for _ in range(0 if small else 4):
        direction = rng.normal(size=at.shape)
        found, wanted = np.sum((actual - before) * direction), slope(direction)
        allowed = 4 * TOLERANCES[precision.name] * np.linalg.norm(actual)
        # Among many elements one may be within a step of a kink, where the difference is no slope.
        if abs(found - wanted) > allowed and abs(found - slope(direction, _STEP / 64)) > allowed:
            raise Mismatch(f"{what}: along a random direction it is {found:.7g} and should be {wanted:.7g}")
