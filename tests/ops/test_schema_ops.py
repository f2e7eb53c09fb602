"""Every op of the schema, on the device, against its reference."""

import json
import os

import pytest
from support import is_a_stated_limit

from opwright.gen.pipeline import built_in_schema
from opwright.runtime.calls.variants import forcing
from opwright.verify.subject import Subject
from opwright.verify.trials import CHECKS, SLOW_CHECKS, trials, variant_trials

OPS = built_in_schema().ops
WAYS = [(op, way, fact) for op in OPS for way, fact in Subject("opwright", op).ways.items()]
# Tiled kernels take seconds to compile for each sample and layout, and `test_op` already runs on the serial ones.
SWEPT = ("Tiled", "Serial")


def run_all(found):
    ran = False
    for trial in found:
        ran = True
        try:
            trial.run(trial.spec)
        except Exception as error:
            if os.environ.get("OPWRIGHT_LIMITS") and is_a_stated_limit(str(error), extra=1):  # Mesa's, for its loops
                continue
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
                if check == "random" and not op.autocast and (op.plan or op.variants):  # it forces every candidate
                    marks = [pytest.mark.sweep]
                yield pytest.param(op, check, id=f"{op.name}-{check}", marks=marks)


@pytest.mark.parametrize(("op", "check"), list(cases()))
def test_op(op, check):
    assert run_all(trials(Subject("opwright", op), check))


@pytest.mark.sweep
@pytest.mark.parametrize("check", SLOW_CHECKS)
@pytest.mark.parametrize("name", ["add", "cumsum", "softmax", "embedding"])
def test_slow_check(name, check):
    """A few ops that share workgroup memory. test_long_axes.py stretches them all, and further."""
    assert run_all(trials(Subject("opwright", built_in_schema().op_by_name[name]), check))


@pytest.mark.units
@pytest.mark.parametrize(
    "name", ["linear", "matmul", "bmm", "linear_cross_entropy", "scaled_dot_product_attention", "conv2d"]
)
def test_under_autocast(name):
    (op,) = (op for op in OPS if op.name == name)
    assert run_all(trials(Subject("opwright", op), "autocast"))


def tier(way, fact):
    return [pytest.mark.units] if fact == "matrix" else [pytest.mark.sweep] * (way in SWEPT)


@pytest.mark.parametrize(
    ("op", "way"), [pytest.param(op, way, id=f"{op.name}-{way}", marks=tier(way, fact)) for op, way, fact in WAYS]
)
def test_variant(op, way):
    if not run_all(variant_trials(Subject("opwright", op), way, op.entry.get("samples", []))):
        pytest.skip("the adapter lacks a feature that this variant needs")


@pytest.mark.parametrize("op", [op for op, way, fact in WAYS if way == "Tiled" and not fact], ids=lambda op: op.name)
def test_the_tiled_kernel_on_one_sample(op):
    """A software adapter never chooses it, and the sweep that forces it on every sample takes minutes."""
    with forcing(op.name, "Tiled") as found:
        for spec in op.entry["samples"]:
            Subject("opwright", op).check_values(spec)
            if found():
                break
        assert found()
