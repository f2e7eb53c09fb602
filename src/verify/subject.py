"""An op under test: its entry, its generated wrapper and its reference, and the checks of one call."""

from __future__ import annotations

import functools
import importlib
import inspect
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

import opwright as ow
from opwright.errors import ArgumentError, OpwrightError, OutOfRangeError
from opwright.gen.model import Op
from opwright.gen.planners import Planners
from opwright.runtime.autograd import Record, autocast
from opwright.runtime.calls.variants import verifying
from opwright.runtime.device import facts
from opwright.runtime.dtypes import DType
from opwright.runtime.dynamic import random_key
from opwright.runtime.observe import Launched, observing
from opwright.verify import cases
from opwright.verify.cases import HostTensor, Layout, Spec
from opwright.verify.compare import TOLERANCES, Mismatch, compare
from opwright.verify.poison import Poison

_OPTIONAL = ("matrix", "subgroups")
_STEP = 1e-6
_EVERY_ELEMENT_UP_TO = 400
_SPOT_CHECKS = 48


class Subject:
    def __init__(self, package: str, op: Op, seed: int = 0) -> None:
        self.package, self.op, self.seed = package, op, seed

    @functools.cached_property
    def _wrapper(self) -> Callable[..., Any]:
        return getattr(importlib.import_module(f"{self.package}.generated.ops"), self.op.name)  # type: ignore[no-any-return]

    @functools.cached_property
    def _reference(self) -> tuple[Callable[..., Any], list[str]]:
        if self.op.reference is None:
            raise Mismatch("the entry names no reference")
        module, name = self.op.reference.split(".")
        try:
            function = getattr(importlib.import_module(f"{self.package}.references.{module}"), name)
        except (ImportError, AttributeError) as error:
            raise Mismatch(f"cannot find the reference {self.op.reference}: {error}") from None
        return function, list(inspect.signature(function).parameters)

    @property
    def planned(self) -> bool:
        """Whether the wrapper asks a planner. One that was generated before its form had a plan has variants."""
        return "pick" in self._wrapper.__code__.co_names

    @functools.cached_property
    def ways(self) -> dict[str, str]:
        """The plan's kinds of candidate, or else the variants, each with the device's fact that it requires, if any."""
        if self.op.plan:
            planner = Planners(self.package, _source).find(self.op.plan)
            return {kind.name if self.planned else kind.variant: kind.requires for kind in planner.kinds}
        needs = {one.name: one.needs.text if one.needs else "" for one in self.op.variants}
        return {name: next((x for x in _OPTIONAL if f"device.{x}" in text), "") for name, text in needs.items()}

    def call(self, given: Mapping[str, Any]) -> list[Any]:
        ow.manual_seed(self.seed)
        verifying.append(self.op.name)
        try:
            result = self._wrapper(**given)
        finally:
            verifying.pop()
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
        arguments = cases.draw(self.op, spec, self.seed, floats)
        rng = np.random.default_rng(self.seed + 1)
        first = sum(len(_tensors(arguments[one.name])) for one in self.op.mutated)
        weights = [cases.rounded(rng.normal(size=np.shape(y)), ow.bfloat16) for y in self.expect(arguments)[first:]]
        given, _ = cases.for_device(self.op, arguments, layout)
        leaves = [(name, i, x.requires_grad_()) for name in wanted for i, x in enumerate(_listed(given[name]))]
        poison = Poison()
        with poison.active():
            results = self.call(given)
            if not any(y is not None and y.dtype.is_floating_point for y in results):
                return
            # Each term's gradient is its weight. Later terms run first, so the op finds a gradient waiting.
            terms = [(y, w) for y, w in zip(results, weights, strict=True) if y is not None and y.requires_grad]
            earlier = [cases.rounded(rng.normal(size=x.shape) / 64, ow.bfloat16) for _, _, x in leaves]
            _backward([*terms, *((x, w) for (_, _, x), w in zip(leaves, earlier, strict=True))], layout)
        precision = _coarsest(*(y.dtype for y, _ in terms), *(x.dtype for _, _, x in leaves))

        def loss(name: str, index: int, values: Any) -> float:
            moved = cases.for_reference(arguments[name])
            moved = [*moved[:index], values, *moved[index + 1 :]] if isinstance(moved, list) else values
            outputs = self.expect(arguments, {name: moved})[first:]
            return float(sum(np.sum(y * w) for y, w in zip(outputs, weights, strict=True)))

        for (name, index, leaf), before in zip(leaves, earlier, strict=True):
            actual = leaf.grad.numpy().astype(np.float64)
            at = _tensors(arguments[name])[index].values
            _compare_slopes(
                f"the gradient of {name}", functools.partial(loss, name, index), at, actual, before, precision, rng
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


def _backward(terms: list[tuple[ow.Tensor, Any]], layout: Layout) -> None:
    """Backward from the sum of each tensor times its weight, with the weights arriving in this layout."""
    grads = [cases.place(HostTensor(weight, tensor.dtype), layout).tensor for tensor, weight in terms]

    class Weighted(Record):
        op = "verify"

        def backward(self, *_: Any) -> list[ow.Tensor]:
            return grads

    total = ow.ops.zeros(())
    Weighted(*(tensor for tensor, _ in terms)).attach(total)
    total.backward()


def _compare_slopes(
    what: str,
    loss: Callable[[Any], float],
    at: Any,
    actual: Any,
    before: Any,
    precision: DType,
    rng: np.random.Generator,
) -> None:
    """Every element of a small tensor. Of a large one: both ends, random elements, and random directions."""

    def slope(direction: Any) -> float:
        return (loss(at + _STEP * direction) - loss(at - _STEP * direction)) / (2 * _STEP)

    small = at.size <= _EVERY_ELEMENT_UP_TO
    expected = np.where(np.isfinite(actual), actual, 0)
    for index in range(at.size) if small else [0, at.size - 1, *rng.integers(at.size, size=_SPOT_CHECKS)]:
        direction = np.zeros(at.shape)
        direction.flat[index] = 1
        expected.flat[index] = slope(direction) + before.flat[index]
    compare(what, actual, expected, precision)
    for _ in range(0 if small else 4):
        direction = rng.normal(size=at.shape)
        found, wanted = np.sum((actual - before) * direction), slope(direction)
        if abs(found - wanted) > 4 * TOLERANCES[precision.name] * np.linalg.norm(actual):
            raise Mismatch(f"{what}: along a random direction it is {found:.7g} and should be {wanted:.7g}")
