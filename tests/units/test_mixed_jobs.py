"""Preference tuning and evaluation, in the precision that they take by default on matrix units."""

import math

import pytest
from support import TINY_LLAMA

import opwright as ow
from opwright import models

pytestmark = pytest.mark.units
SMALL = {"batch_size": 2, "seq_len": 64, "quiet": True}


@pytest.fixture
def base(tmp_path):
    models.from_config(TINY_LLAMA | {"vocab_size": 256}).save_pretrained(tmp_path / "base")
    return tmp_path / "base"


@pytest.mark.parametrize("lora", [2, None])
def test_dpo_starts_level_with_its_reference_and_follows_float32(base, lora):
    pairs = [{"prompt": f"Is {n} a number?", "chosen": "yes, it is", "rejected": "no" + "!" * n} for n in range(4)]
    job = {"lora": lora, "beta": 0.5, "lr": 1e-3, "steps": 4, **SMALL}
    mixed, exact = (
        [row["loss"] for row in ow.finetune(base, pairs, **job, **more).history]
        for more in ({}, {"precision": "float32"})
    )
    assert mixed[0] == pytest.approx(math.log(2), abs=1e-3)
    assert exact != mixed == pytest.approx(exact, rel=1e-2)


def test_evaluation_is_near_float32s(base):
    records = [{"prompt": f"What is {n} + {n}?", "completion": f"It is {2 * n}."} for n in range(8)]
    mixed, exact = (ow.evaluate(base, records, **SMALL, **more) for more in ({}, {"precision": "float32"}))
    assert exact != mixed == pytest.approx(exact, rel=1e-3)
