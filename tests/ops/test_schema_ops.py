"""Every op of the schema, on the device, against its reference."""

import json

import pytest

from opwright.gen.pipeline import built_in_schema
from opwright.verify.subject import Subject
from opwright.verify.trials import CHECKS, trials, variant_trials

OPS = built_in_schema().ops


def run_all(found):
    ran = False
    for trial in found:
        ran = True
        try:
            trial.run(trial.spec)
        except Exception as error:
            error.add_note(f"{trial.how}: {json.dumps(trial.spec)}")
            raise
    return ran


def cases():
    for op in OPS:
        for check in CHECKS:
            if check == "random" or (check != "variants" and any(trials(Subject("opwright", op), check))):
                marks = [pytest.mark.smoke] * (check in ("values", "rejects"))
                yield pytest.param(op, check, id=f"{op.name}-{check}", marks=marks)


@pytest.mark.parametrize(("op", "check"), list(cases()))
def test_op(op, check):
    assert run_all(trials(Subject("opwright", op), check))


@pytest.mark.parametrize(
    ("op", "way"),
    [pytest.param(op, way, id=f"{op.name}-{way}") for op in OPS for way in Subject("opwright", op).ways],
)
def test_variant(op, way):
    if not run_all(variant_trials(Subject("opwright", op), way, op.entry["samples"])):
        pytest.skip("the adapter lacks a feature that this variant needs")
