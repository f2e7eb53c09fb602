"""Runs all of an op's checks, shrinks its first failure, and prints what was found."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from opwright._signals import passing_on_signals
from opwright.errors import OpwrightError
from opwright.runtime.device import current
from opwright.verify import cases, shapes
from opwright.verify.cases import Spec
from opwright.verify.compare import RACE, Mismatch
from opwright.verify.subject import Subject
from opwright.verify.trials import CHECKS, SLOW_CHECKS, Trial, trials

_COLUMNS = (*CHECKS, *SLOW_CHECKS)


@dataclass(frozen=True)
class Failure:
    check: str
    how: str
    spec: Spec
    message: str
    steady: bool = False
    """Whether `spec` failed every time, so that it is enough to show the fault."""


@dataclass
class Report:
    passed: dict[str, int] = field(default_factory=dict)
    """How many trials passed, for each check that was reached."""
    failure: Failure | None = None


def check_ops(
    subjects: Sequence[Subject], random_shapes: int, case: Spec | None, command: Callable[[str, Spec | None], str]
) -> list[str]:
    """Print a row for each op, and return the failures. `command` spells the way to check an op, or a case of it."""
    if case is not None:
        cases.check_case([subject.op for subject in subjects], case)
    print(f"Calls that passed each check, on {current().adapter.description}\n")
    width = max([2, *(len(subject.op.name) for subject in subjects)])
    print(f"{'op':<{width}}  " + "  ".join(_COLUMNS))
    failures = []
    for subject in subjects:
        name, report = subject.op.name, verify(subject, random_shapes, case)
        failure = report.failure
        cells = {x: "FAIL" if failure and failure.check == x else report.passed.get(x) or "-" for x in _COLUMNS}
        row = "  ".join(f"{cell:>{len(check)}}" for check, cell in cells.items())
        print(f"{name:<{width}}  {row}  {'FAILED' if failure else 'ok'}", flush=True)
        if failure:
            lines = [f"{failure.how}: {failure.message}"]
            lines += [f"{'smallest failing ' * failure.steady}case: {json.dumps(failure.spec)}"] * bool(failure.spec)
            lines += [f"reproduce: {command(name, failure.spec if failure.steady else case)}"]
            print(*(f"    {line}" for line in lines), sep="\n")
            failures.append(f"{name}: " + "\n    ".join(lines))
    print(f"\n{len(subjects) - len(failures)} passed, {len(failures)} failed")
    return failures


@passing_on_signals()
def verify(subject: Subject, random_shapes: int, case: Spec | None = None) -> Report:
    """Run the checks up to the first failure: on the entry's samples, or on `case` alone."""
    report = Report()
    for check in _COLUMNS:
        report.passed[check] = 0
        try:
            for trial in trials(subject, check, None if case is None else [case], random_shapes):
                if error := _outcome(trial, trial.spec):
                    report.failure = Failure(check, trial.how, trial.spec, _describe(error))
                    if trial.spec and check != "rejects":
                        report.failure = _examined(subject, trial, report.failure, type(error), shrink=case is None)
                    return report
                report.passed[check] += 1
        except Exception as error:  # raised while a trial was being chosen
            report.failure = Failure(check, check, {}, _describe(error))
            return report
    return report


def _describe(error: Exception) -> str:
    return str(error) if isinstance(error, Mismatch | OpwrightError) else f"{type(error).__name__}: {error}"


@passing_on_signals()
def _outcome(trial: Trial, spec: Spec) -> Exception | None:
    try:
        trial.run(spec)
    except Exception as error:  # a reference or a composite is the user's code, and may raise anything
        return error
    return None


def _examined(subject: Subject, trial: Trial, first: Failure, kind: type[Exception], shrink: bool) -> Failure:
    """The smallest case that fails in the same way each time it is tried, or else the first failure."""
    found = first

    def fails(spec: Spec) -> bool:
        nonlocal found
        for _ in range(2):
            # A kernel that reads workgroup memory too early would find the right values there, left by its last run.
            with subject.reseeded(1):
                _outcome(trial, spec)
            if not isinstance(error := _outcome(trial, spec), kind):
                return False
            message = _describe(error)
        found = replace(first, spec=spec, message=message, steady=True)
        return True

    passes_now = _outcome(trial, trial.spec) is None
    if fails(trial.spec) and shrink:
        with contextlib.suppress(Exception):  # an op that cannot run at all has no smaller case
            shapes.shrink(subject, trial.spec, fails)
    if (passes_now or not found.steady) and RACE not in found.message:
        return replace(found, message=f"{found.message}. The same call also passed. {RACE}")
    return found
