"""Runs all of an op's checks, and shrinks its first failure."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field

from opwright._signals import passing_on_signals
from opwright.errors import OpwrightError
from opwright.verify import shapes
from opwright.verify.cases import Spec
from opwright.verify.compare import Mismatch
from opwright.verify.subject import Subject
from opwright.verify.trials import CHECKS, Trial, trials


@dataclass(frozen=True)
class Failure:
    check: str
    how: str
    spec: Spec
    message: str


@dataclass
class Report:
    passed: dict[str, int] = field(default_factory=dict)
    """How many trials passed, for each check that was reached."""
    failure: Failure | None = None


@passing_on_signals()
def verify(subject: Subject, random_shapes: int, case: Spec | None = None) -> Report:
    """Run the checks up to the first failure: on the entry's samples, or on `case` alone."""
    report = Report()
    for check in CHECKS:
        report.passed[check] = 0
        try:
            for trial in trials(subject, check, None if case is None else [case], random_shapes):
                if message := _outcome(trial, trial.spec):
                    report.failure = (
                        _smallest(subject, check, trial, message)
                        if case is None
                        else Failure(check, trial.how, case, message)
                    )
                    return report
                report.passed[check] += 1
        except Exception as error:  # raised while a trial was being chosen
            report.failure = Failure(check, check, {}, _describe(error))
            return report
    return report


def _describe(error: Exception) -> str:
    return str(error) if isinstance(error, Mismatch | OpwrightError) else f"{type(error).__name__}: {error}"


@passing_on_signals()
def _outcome(trial: Trial, spec: Spec) -> str:
    try:
        trial.run(spec)
    except Exception as error:  # a reference or a composite is the user's code, and may raise anything
        return _describe(error)
    return ""


def _smallest(subject: Subject, check: str, trial: Trial, message: str) -> Failure:
    spec = trial.spec
    if spec and check != "rejects":
        with contextlib.suppress(Exception):  # an op that cannot run at all has no smaller case
            spec = shapes.shrink(subject, spec, lambda smaller: bool(_outcome(trial, smaller)))
    return Failure(check, trial.how, spec, message if spec is trial.spec else _outcome(trial, spec))
