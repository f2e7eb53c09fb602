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
            if check == "random" or (
                check not in ("variants", "autocast") and any(trials(Subject("opwright", op), check))
            ):
                marks = [pytest.mark.units] if op.autocast else [pytest.mark.smoke] * (check in ("values", "rejects"))
                yield pytest.param(op, check, id=f"{op.name}-{check}", marks=marks)


@pytest.mark.parametrize(("op", "check"), list(cases()))
def test_op(op, check):
    assert run_all(trials(Subject("opwright", op), check))


@pytest.mark.units
@pytest.mark.parametrize(
    "name", ["linear", "matmul", "bmm", "linear_cross_entropy", "scaled_dot_product_attention", "conv2d"]
)
def test_under_autocast(name):
    (op,) = (op for op in OPS if op.name == name)
    assert run_all(trials(Subject("opwright", op), "autocast"))


@pytest.mark.parametrize(
    ("op", "way"),
    [
        pytest.param(op, way, id=f"{op.name}-{way}", marks=[pytest.mark.units] * (fact == "matrix"))
        for op in OPS
        for way, fact in Subject("opwright", op).ways.items()
    ],
)
def test_variant(op, way):
    if not run_all(variant_trials(Subject("opwright", op), way, op.entry["samples"])):
        pytest.skip("the adapter lacks a feature that this variant needs")
