"""Short examples that share a row."""

import dataclasses

import numpy as np
import pytest
from support import TINY_LLAMA
from training_data import examples, write_records

import opwright as ow
from opwright import debug, models
from opwright.models.tokenizer import Tokenizer
from opwright.training.data import IGNORED
from opwright.training.objectives import NextToken
from opwright.training.packing import Packer
from opwright.training.ranks import Ranks
from opwright.training.settings import Settings
from opwright.training.trainer import Trainer


@pytest.fixture
def data(tmp_path):
    sizes = np.random.default_rng(0).geometric(0.12, (60, 2))
    write_records(tmp_path / "a.jsonl", *({"prompt": "ab"[a % 2] * a, "completion": f"{a}" * b} for a, b in sizes))
    return examples(tmp_path / "a.jsonl", Tokenizer(), 64)


def test_a_run_has_the_losses_of_its_examples_apart(data):
    apart = Settings(2, 4, 64, 1e-2, 0, 0.0, 2, 0, None, None, 0.999, 1, data.fingerprint)
    runs, shapes = [], []
    for settings in (apart, dataclasses.replace(apart, share_rows=True)):
        ow.manual_seed(0)
        model = models.from_config(TINY_LLAMA | {"vocab_size": 256, "num_hidden_layers": 1})
        trainer = Trainer(NextToken(model), data, settings, Ranks())
        with debug.probe(model, "embedding", dims=[0]) as probe:
            for _ in range(settings.steps):
                trainer.step()
        shapes.append({len(reading.values) for reading in probe.readings})
        runs.append([*(x for row in trainer.read() for x in row.row().values()), trainer.held_out(True)["loss"]])
    np.testing.assert_allclose(runs[1], runs[0], rtol=1e-5)
    assert shapes == [{4}, {1}]


def test_every_batch_fits_one_of_a_few_sizes(data):
    packer = Packer.fitted(data, 24, 64, 0)
    assert 2 < len(packer.sizes) <= 9
    for step in range(200, 230):
        ids, targets = data.batch(24, 0, step)
        row, wanted, numbers = packer.pack(ids, targets)
        assert row.shape[1] in packer.sizes
        assert wanted[wanted != IGNORED].tolist() == targets[targets != IGNORED].tolist()
        assert row[wanted != IGNORED].tolist() == ids[targets != IGNORED].tolist()
        assert (np.diff(numbers) >= 0).all()
    full = np.ones((24, 64), np.int32)
    assert packer.pack(full, full)[2] is None
