"""`finetune` under a memory limit."""

import re
import signal
from pathlib import Path

import pytest
from support import TINY_LLAMA, allocated, assert_close, metrics

import opwright as ow
from opwright import models
from opwright.training import fitting
from opwright.training.settings import Settings

TUNE = ("finetune", "base", "--data", "text.txt", "--lora", 2, "--batch-size", 4, "--seq-len", 64, "--steps", 3)


@pytest.fixture(autouse=True)
def _work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("text.txt").write_text(" ".join(str(n * n) for n in range(400)))
    ow.manual_seed(0)
    models.from_config(TINY_LLAMA | {"vocab_size": 256, "num_hidden_layers": 6}).save_pretrained("base")
    yield
    ow.set_memory_limit(None)


def leave_room(kib):
    ow.set_memory_limit(allocated() + (kib << 10))


def losses(folder):
    return [row["loss"] for row in metrics(folder)] + [metrics(folder)[-1]["held_out_loss"]]


def test_less_memory_changes_the_way_and_not_the_losses(command):
    status, output = command(*TUNE, "--out", "free")
    assert (status, "To fit" in output) == (0, False)
    leave_room(900)
    status, output = command(*TUNE, "--out", "tight")
    assert status == 0
    assert re.search("To fit in memory, each batch of 4 takes [24] passes and activations are checkpointed\n", output)
    assert_close(losses("tight"), losses("free"))


def test_a_resumed_run_keeps_its_way_and_its_bits_where_there_is_more_memory(command):
    leave_room(2400)
    assert command(*TUNE, "--out", "whole")[0] == 0
    leave_room(2400)
    options = {"lora": 2, "batch_size": 4, "seq_len": 64, "steps": 3, "save_every": 1, "out": "broken"}
    with pytest.raises(KeyboardInterrupt):
        ow.finetune("base", "text.txt", callback=lambda _: signal.raise_signal(signal.SIGINT), **options)
    assert len(metrics("broken")) < 3
    ow.set_memory_limit(None)
    status, output = command(*TUNE, "--out", "broken", "--resume")
    assert (status, "takes 2 passes" in output, metrics("broken")) == (0, True, metrics("whole"))
    assert Path("broken/adapter_model.safetensors").read_bytes() == Path("whole/adapter_model.safetensors").read_bytes()


def test_a_step_that_cannot_fit_names_the_options_left_and_writes_nothing(command):
    leave_room(600)
    status, output = command(*TUNE, "--out", "run")
    assert re.search(r"out of device memory .*iB requested.*; try --quantize nf4, or a lower --seq-len", output)
    assert (status, Path("run").exists()) == (2, False)


@pytest.mark.parametrize(("precision", "rounds"), [("float32", False), ("mixed", True)])
def test_only_mixed_precision_ever_rounds_the_checkpoints(precision, rounds):
    settings = Settings(1, 6, 8, 1e-3, 0, 0.0, 1, 0, 2, 4.0, 0.999, 1, "", precision, passes=3, activations="inputs")
    ways = [(way.activations, way.passes) for way in fitting._ways(settings)]
    assert ways == [("inputs", 3), ("inputs", 6), *[("rounded inputs", 6)] * rounds]
