"""Times one call of an op: as it is, with each variant and candidate forced, and backward."""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from opwright.plans.core import Candidate, Offer
from opwright.runtime.autograd import autocast, enable_grad
from opwright.runtime.calls.variants import deciding, forcing
from opwright.runtime.device import current
from opwright.runtime.observe import Launched, timing
from opwright.runtime.observe.profiler import Row
from opwright.verify import cases
from opwright.verify.cases import Spec
from opwright.verify.subject import Subject

_Timed = tuple[str, Sequence[Launched]]


def bench(subject: Subject, case: Spec | None, mixed: bool) -> None:
    """Print a row for each way. The times are the device's, without the host's or the compiler's."""
    spec, device = subject.example(case, largest=True), current()
    mixed |= subject.op.autocast
    note = (" under autocast" if device.autocast_facts.matrix else ", which has no matrix units") * mixed
    print(f"{subject.op.name} {json.dumps(spec)}\non {device.adapter.description}{note}")
    print("That is its largest sample. Give a case of the size that you care about.\n" * (case is None))
    print(f"{'time, ms':>10}  {'rate':>16}  {'launches':>8}  way")
    with autocast(mixed):
        for forward, ways in ((True, _forward(subject, spec)), (False, _backward(subject, spec))):
            work: tuple[int, int] | None = None
            for way, launched in ways:
                # Every way is credited with the work of the first, so that extra passes do not count as speed.
                work = work or (sum(one.work.bytes for one in launched), sum(one.work.flops for one in launched))
                row = Row(way, len(launched), timing.seconds(launched, 0.05 if forward else 0.1), 1.0, *work)
                print(f"{row.seconds * 1e3:>10.4f}  {row.rate:>16}  {row.calls:>8}  {way}", flush=True)


def _forward(subject: Subject, spec: Spec) -> Iterator[_Timed]:
    op, tuning = subject.op, current().tuning
    given, _ = cases.for_device(op, cases.draw(op, spec, subject.seed), "dense")
    call = functools.partial(subject.call, given)
    offers: dict[tuple[str, str], tuple[Offer[Any], Candidate]] = {}

    def decide(forced: tuple[Any, Candidate] | None, name: str, offer: Offer[Any]) -> Candidate:
        key = name, f"{offer.planner}{offer.problem}"
        usual = offers.setdefault(key, (offer, tuning.choose(name, offer)))[1]
        return forced[1] if forced and forced[0] == key else usual

    yield "as it runs", _under(deciding(functools.partial(decide, None)), call)
    for key, (offer, usual) in list(offers.items()):  # a composite has those of the ops that it calls
        for candidate in dict.fromkeys([usual, *offer]):
            way = f"{key[0]}: " * (key[0] != op.name) + repr(candidate) + " (chosen)" * (candidate == usual)
            yield way, _under(deciding(functools.partial(decide, (key, candidate))), call)
    for variant in () if op.plan else op.variants:
        with forcing(op.name, variant.name) as found:
            launched = timing.launches(call)
            if found() or variant is op.variants[-1]:
                yield f"variant {variant.name}", launched


def _under(context: contextlib.AbstractContextManager[None], call: Callable[[], object]) -> list[Launched]:
    with context:
        return timing.launches(call)


def _backward(subject: Subject, spec: Spec) -> Iterator[_Timed]:
    with enable_grad():
        backward = subject.forward(spec)[1]
    if backward:
        yield "backward, as it runs", timing.launches(backward)
