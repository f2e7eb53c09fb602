"""The calls that check an op: every sample in several layouts and dtypes, every variant, gradients and rejects."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from opwright.plans import DeviceFacts
from opwright.runtime.autograd import autocast
from opwright.runtime.calls.variants import forcing
from opwright.runtime.device import current, facts
from opwright.verify import cases, shapes
from opwright.verify.cases import Layout, Spec
from opwright.verify.compare import Mismatch
from opwright.verify.subject import Subject

CHECKS = ("values", "strided", "out", "gradients", "16-bit", "variants", "autocast", "rejects", "random")
"""In an order that reports a fault under the plainest check that can find it."""
SLOW_CHECKS = ("long", "repeats")
RANDOM_SHAPES = 2
_LAYOUTS: list[Layout] = ["dense", "transposed", "scattered", "offset"]


@dataclass(frozen=True)
class Trial:
    """One way of calling the op, and the arguments to call it with. `run` raises if the op is wrong."""

    how: str
    spec: Spec
    run: Callable[[Spec], None]


def trials(
    subject: Subject, check: str, samples: list[Spec] | None = None, count: int = RANDOM_SHAPES
) -> Iterator[Trial]:
    """The trials of one check, on the entry's samples or on the given ones. `count` is of random shapes."""
    found = _trials(subject, check, samples, count)
    if check == "long":
        found = (Trial(trial.how, trial.spec, subject.spared()(trial.run)) for trial in found)
    return _on_units(found) if subject.op.autocast or check == "autocast" else found


def _on_units(found: Iterator[Trial]) -> Iterator[Trial]:
    """The same trials under autocast; none if there are no matrix units."""
    while current().autocast_facts.matrix and (trial := autocast()(next)(found, None)):
        yield Trial(f"under autocast, {trial.how}", trial.spec, autocast()(trial.run))


def _trials(subject: Subject, check: str, samples: list[Spec] | None, count: int) -> Iterator[Trial]:
    op = subject.op
    own = samples is None
    samples = list(op.entry.get("samples", ())) if samples is None else samples
    if check == "values":
        yield from (Trial("values", spec, subject.check_values) for spec in samples)
        if not samples and not subject.backward_calls:
            others = ", and no gradient that is checked calls it" * op.internal
            yield Trial("values", {}, _fail(f"the entry has no samples{others}"))
    elif check == "strided" and op.inputs:
        yield from (_values(subject, spec, layout) for spec in samples for layout in _LAYOUTS[1:])
    elif check == "16-bit" and any(one.may_be_float and one.dtype != "float32" for one in op.inputs):
        for spec, floats in zip(samples[:1] + samples[:2], ("bfloat16", "float16", "float16"), strict=False):
            yield _values(subject, spec, "dense", floats)
        yield from (t for spec in samples[:1] for t in _gradients(subject, spec, ["dense"], "float16", alone=False))
    elif check == "out" and op.takes_out:
        yield from (_values(subject, spec, layout, out=True) for spec in samples[:1] for layout in ("dense", "offset"))
    elif check == "gradients":
        for index, spec in enumerate(samples):
            yield from _gradients(subject, spec, _LAYOUTS[: 3 if index < 2 else 1])
        yield from _through_callers(subject) if own else ()
    elif check == "variants":
        for way in subject.ways:
            yield from variant_trials(subject, way, samples, must_reach=own)
    elif check == "autocast" and (op.composite or subject.has_product) and not op.autocast:
        yield from _through_callers(subject) if own and subject.has_product else ()
        for spec in filter(subject.uses_units, samples):
            yield from (_values(subject, spec, layout) for layout in _LAYOUTS[:2])
            yield from _gradients(subject, spec, ["dense"], alone=False)
    elif check == "rejects" and own:
        yield from (Trial("reject", spec, subject.check_reject) for spec in op.entry.get("rejects", ()))
    elif check in ("random", "long") and own:
        for spec in (
            shapes.long_cases(subject, samples) if check == "long" else shapes.random_cases(subject, samples, count)
        ):
            yield _values(subject, spec, "dense")
            yield from _gradients(subject, spec, ["dense"], alone=False)
            yield from (t for way in subject.ways for t in variant_trials(subject, way, [spec], must_reach=False))
    elif check == "repeats":
        by_size = sorted(samples, key=lambda spec: -cases.size(op, spec))
        for spec in by_size[:2]:
            trial = Trial("repeated calls", spec, subject.check_repeats)
            yield trial
            yield from (_Forced(subject, way).of(trial) for way in subject.ways if _on_offer(subject, way, facts()))


def _through_callers(subject: Subject) -> Iterator[Trial]:
    """Finite differences of the ops whose gradients call this one. Their cases are not this op's, to shrink."""

    def borrowed(caller: Subject, trial: Trial) -> Trial:
        how = f"through {caller.op.name} on {json.dumps(trial.spec)}, {trial.how}"
        return Trial(how, {}, lambda _: trial.run(trial.spec))

    for caller, spec in subject.backward_calls:
        yield from (borrowed(caller, trial) for trial in _gradients(caller, spec, _LAYOUTS[:2], alone=False))


def _fail(message: str) -> Callable[[Spec], None]:
    def run(_: Spec) -> None:
        raise Mismatch(message)

    return run


def _values(subject: Subject, spec: Spec, layout: Layout, floats: str = "float32", out: bool = False) -> Trial:
    how = f"values, {layout} {floats} inputs{' and out=' * out}"
    return Trial(how, spec, lambda spec: subject.check_values(spec, layout, floats, out))


def _gradients(
    subject: Subject, spec: Spec, layouts: list[Layout], floats: str = "float32", alone: bool = True
) -> Iterator[Trial]:
    """All inputs together, then each alone, since a record saves only what the wanted gradients need."""
    names = subject.gradient_inputs(spec)

    def trial(wanted: list[str], layout: Layout) -> Trial:
        how = f"gradients of {', '.join(wanted)}, {layout} {floats} inputs"
        return Trial(how, spec, lambda spec: subject.check_gradients(spec, wanted, layout, floats))

    yield from (trial(names, layout) for layout in layouts if names)
    yield from (trial([name], "dense") for name in names if alone and len(names) > 1)


def variant_trials(subject: Subject, way: str, samples: list[Spec], must_reach: bool = True) -> Iterator[Trial]:
    """Force one of `subject.ways` on every sample that it is right for. Strided inputs also come transposed."""
    found = _variant_trials(subject, way, samples, must_reach)
    return _on_units(found) if subject.op.autocast or subject.ways[way] == "matrix" else found


def _on_offer(subject: Subject, way: str, device: DeviceFacts) -> bool:
    return not subject.ways[way] or bool(getattr(device, subject.ways[way]))


@dataclass
class _Forced:
    """Makes trials take one of `subject.ways`, and counts the candidates that they find for it."""

    subject: Subject
    way: str
    candidates: int = 0
    reached: bool = False

    @property
    def label(self) -> str:
        return f"{'kind' if self.subject.chooser.plan else 'variant'} {self.way}"

    def of(self, trial: Trial, index: int = 0) -> Trial:
        def run(spec: Spec) -> None:
            with forcing(self.subject.chooser.name, self.way, index) as found:
                try:
                    trial.run(spec)
                finally:
                    self.candidates = found()
                    self.reached |= self.candidates > 0

        return Trial(f"{self.label}{f', candidate {index + 1}' * bool(index)}, {trial.how}", trial.spec, run)


def _variant_trials(subject: Subject, way: str, samples: list[Spec], must_reach: bool) -> Iterator[Trial]:
    op, forced = subject.op, _Forced(subject, way)
    if not _on_offer(subject, way, current().autocast_facts):
        return
    for spec in samples:
        for layout in _LAYOUTS[: 1 + any(one.strided for one in op.inputs)]:
            yield forced.of(_values(subject, spec, layout))
            yield from (forced.of(_values(subject, spec, layout), index) for index in range(1, forced.candidates))
        yield from map(forced.of, _gradients(subject, spec, ["dense"], alone=False))  # these read its hidden outputs
    yield from map(forced.of, _through_callers(subject) if must_reach else ())
    if must_reach and not forced.reached and subject.chooser is op:
        if op.plan and subject.planned:
            yield Trial(forced.label, {}, _fail(f"no sample has a candidate of the kind {way}"))
        elif not op.plan and way != op.variants[-1].name:
            yield Trial(forced.label, {}, _fail(f"no sample meets the needs of the variant '{way}'"))
