"""The calls that check an op: every sample in several layouts and dtypes, every variant, gradients and rejects."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from opwright.runtime.autograd import autocast
from opwright.runtime.calls.variants import forcing
from opwright.runtime.device import current
from opwright.verify import shapes
from opwright.verify.cases import Layout, Spec
from opwright.verify.compare import Mismatch
from opwright.verify.subject import Subject

CHECKS = ("values", "strided", "16-bit", "out", "gradients", "variants", "autocast", "rejects", "random")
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
    """The trials of one of `CHECKS`, on the entry's samples or on the given ones. `count` is of random shapes."""
    found = _trials(subject, check, samples, count)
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
        if not samples:
            yield Trial("values", {}, _fail("the entry has no samples"))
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
    elif check == "variants":
        for way in subject.ways:
            yield from variant_trials(subject, way, samples, must_reach=own)
    elif check == "autocast" and op.composite and not op.autocast:
        for spec in filter(subject.uses_units, samples):
            yield from (_values(subject, spec, layout) for layout in _LAYOUTS[:2])
            yield from _gradients(subject, spec, ["dense"], alone=False)
    elif check == "rejects" and own:
        yield from (Trial("reject", spec, subject.check_reject) for spec in op.entry.get("rejects", ()))
    elif check == "random" and own:
        for spec in shapes.random_cases(subject, samples, count):
            yield _values(subject, spec, "dense")
            yield from _gradients(subject, spec, ["dense"], alone=False)
            yield from (t for way in subject.ways for t in variant_trials(subject, way, [spec], must_reach=False))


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


def _variant_trials(subject: Subject, way: str, samples: list[Spec], must_reach: bool) -> Iterator[Trial]:
    op = subject.op
    label = f"{'kind' if op.plan else 'variant'} {way}"
    reached = not subject.planned if op.plan else way == op.variants[-1].name
    candidates = 0

    def forced(trial: Trial, index: int = 0) -> Trial:
        def run(spec: Spec) -> None:
            nonlocal reached, candidates
            with forcing(op.name, way, index) as found:
                try:
                    trial.run(spec)
                finally:
                    candidates = found()
                    reached |= candidates > 0

        return Trial(f"{label}{f', candidate {index + 1}' * bool(index)}, {trial.how}", trial.spec, run)

    if subject.ways[way] and not getattr(current().autocast_facts, subject.ways[way]):
        return
    for spec in samples:
        for layout in _LAYOUTS[: 1 + any(one.strided for one in op.inputs)]:
            yield forced(_values(subject, spec, layout))
            yield from (forced(_values(subject, spec, layout), index) for index in range(1, candidates))
        yield from map(forced, _gradients(subject, spec, ["dense"], alone=False))  # these read its hidden outputs
    if must_reach and not reached:
        fault = f"has a candidate of the kind {way}" if op.plan else f"meets the needs of the variant '{way}'"
        yield Trial(label, {}, _fail(f"no sample {fault}"))
