"""`opwright.finetune` and `opwright.evaluate`, and their commands."""

import gc
import json
import math
import os
import re
import shlex
import signal
from pathlib import Path

import numpy as np
import pytest
from support import TINY_LLAMA, assert_close, metrics
from training_data import PLAIN, assistant, user, write_records

import opwright as ow
from opwright import models
from opwright.training import objectives
from opwright.training.trainer import Trainer

RECORDS = [{"prompt": f"{n}+{n}=", "completion": str(2 * n)} for n in range(8)]
PAIRS = [{"prompt": f"{n}?", "chosen": "yes", "rejected": "no" + "!" * (n % 2)} for n in range(4)]
SMALL = {"batch_size": 2, "seq_len": 64, "quiet": True, "precision": "float32"}
FLAGS = ("--batch-size", 2, "--seq-len", 64, "--precision", "float32")
TUNE = ("finetune", "base", "--data", "data.jsonl", *FLAGS)


@pytest.fixture(autouse=True)
def _work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_records("data.jsonl", *RECORDS)
    ow.manual_seed(0)
    models.from_config(TINY_LLAMA | {"vocab_size": 256}).save_pretrained("base")


def log_likelihood(model, prompt, answer):
    tokens = list(f"{prompt}{answer}\n".encode())
    logits = model(ow.tensor([tokens[:-1]])).detach().numpy()[0].astype(np.float64)
    logs = logits - np.log(np.exp(logits).sum(-1, keepdims=True))
    return logs[np.arange(len(tokens) - 1), tokens[1:]][len(prompt) - 1 :].sum()


def test_the_function_is_the_command(command, capsys):
    seen = []
    model, history = ow.finetune("base", iter(RECORDS), lora=2, epochs=1.5, out="a", callback=seen.append, **SMALL)
    assert capsys.readouterr().out == ""
    assert command(*TUNE, "--lora", 2, "--epochs", 1.5, "--out", "b")[0] == 0
    assert seen == history == metrics("b")
    assert [row["step"] for row in history] == [1, 2, 3, 4, 5, 6]
    tokenizer = models.load_tokenizer("a")
    ids = ow.tensor([tokenizer.prompt("1+1=")])
    assert np.array_equal(model(ids).detach(), models.from_pretrained("b")(ids).detach())
    assert tokenizer.decode(tokenizer.encode("é")) == "é"
    assert len(ow.finetune("base", RECORDS, epochs=2, out="a", resume=True, **SMALL).history) == 8


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({"learning_rate": 1}, TypeError, "there is no option 'learning_rate'"),
        ({"lora": True}, TypeError, "lora must be a positive integer"),
        ({"lr": -1}, ValueError, "lr must be a positive number"),
        ({"data": {"train": RECORDS}}, TypeError, "pass one split"),
        ({"data": [RECORDS[0], {"prompt": "Q"}]}, ValueError, "data, record 2: a record needs"),
        ({"epochs": 1, "steps": 1}, RuntimeError, "give one"),
        ({"beta": 0.2}, RuntimeError, "the data has none"),
        ({"lora_dropout": 0.1}, RuntimeError, "--lora-dropout needs --lora"),
        ({"lora": 2, "lora_targets": "query"}, ValueError, "no projection is named 'query'"),
        ({"eval_data": PAIRS}, ValueError, "eval_data, record 1: it is the first preference"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(given, error, message):
    with pytest.raises(error, match=message):
        ow.finetune(**{"model": "base", "data": RECORDS, **SMALL, **given})
    assert sorted(os.listdir()) == ["base", "data.jsonl"]


def test_a_callback_that_raises_and_ctrl_c_save_the_run_first(monkeypatch):
    monkeypatch.setattr("opwright.training.job._READ_EVERY", 0)
    job = {"model": "base", "data": RECORDS, "lora": 2, "steps": 5, "out": "out", **SMALL}
    with pytest.raises(ZeroDivisionError):
        ow.finetune(**job, callback=lambda _: 1 / 0)
    with pytest.raises((KeyboardInterrupt, SystemExit)):  # the latter in a background job, which ignores Ctrl-C
        ow.finetune(**job, resume=True, callback=lambda _: signal.raise_signal(signal.SIGINT))
    assert (len(metrics("out")), Path("out/adapter_model.safetensors").exists()) == (4, True)


def test_a_dry_run_needs_no_weights_and_marks_what_is_trained(command):
    Path("base/model.safetensors").unlink()
    Path("base/chat_template.jinja").write_text(PLAIN)
    write_records("data.jsonl", *({"messages": [user("Q\x1b"), assistant(text)]} for text in ("A", "B" * 99)))
    status, output = command("finetune", "base", "--data", "data.jsonl", "--dry-run", "--seq-len", 32)
    assert (status, sorted(os.listdir())) == (0, ["base", "data.jsonl"]), output
    assert "Files used: data.jsonl" in output
    assert "2 records, of which 1 cut short and 0 left out; 63 tokens, of which the loss covers 15" in output
    assert "<user>Q\\x1b<end><assistant>«A<end>»" in output


@pytest.mark.parametrize(("records", "length"), [(8, "12 steps (epochs: 3)"), (1000, "475 steps (epochs: 1)")])
def test_the_default_length_is_whole_epochs(capsys, records, length):
    ow.finetune("base", RECORDS[:1] * records, batch_size=2, dry_run=True)
    assert length in capsys.readouterr().out


def test_held_out_losses_are_evals_and_the_best_adapter_is_kept(command):
    """The held-out loss falls while the model learns digits, and rises as it rules out letters."""
    answers = ["4", "4x", "4xyz"]
    write_records("held.jsonl", *[{"prompt": "1+1=", "completion": answer} for answer in answers])
    job = ("--lora", 4, "--lr", 0.05, "--steps", 12, "--eval-every", 2, "--out", "out")
    status, output = command(*TUNE, "--eval-data", "held.jsonl", *job)
    losses = [row["held_out_loss"] for row in metrics("out")[1::2]]
    assert (status, re.findall(r"step (\d+)/12  held-out loss", output)) == (0, list(map(str, range(0, 13, 2))))
    assert min(losses) < losses[-1] - 1e-3
    for name, loss in {"base": metrics("out")[0]["initial_held_out_loss"], "out/best": min(losses)}.items():
        assert ow.evaluate(name, "held.jsonl", **SMALL)["loss"] == pytest.approx(loss, abs=1e-5)
    status, output = command("eval", "base", "--adapter", "out", "--data", "held.jsonl", "--json", "--quiet", *FLAGS)
    loss = -sum(log_likelihood(models.from_pretrained("out"), "1+1=", answer) for answer in answers) / 10
    assert json.loads(output) == pytest.approx({"loss": loss, "perplexity": math.exp(loss), "tokens": 10}, 1e-4)
    assert losses[-1] == pytest.approx(loss, abs=1e-4)


def test_an_adapter_has_its_targets_and_goes_on_with_new_data():
    controls = {"lora": 2, "lora_targets": ["v_proj", "q_proj"], "lora_dropout": 0.25}
    ow.finetune("base", RECORDS, **controls, steps=2, lr=0.05, out="a", **SMALL)
    new = [{"prompt": "a", "completion": "b"}]
    history = ow.finetune("a", new, lora_dropout=0, steps=1, out="b", **SMALL).history
    assert_close(history[0]["loss"], -log_likelihood(models.from_pretrained("a"), "a", "b") / 2, 1e-5)
    first, second = (json.loads(Path(name, "adapter_config.json").read_text()) for name in "ab")
    assert (first["target_modules"], first["lora_dropout"]) == (["q_proj", "v_proj"], 0.25)
    assert second == first | {"lora_dropout": 0}
    with pytest.raises(RuntimeError, match="the adapter has --lora 2, not 4"):
        ow.finetune("a", new, lora=4, **SMALL)


@pytest.mark.parametrize("start", ["lora", "full", "adapter"])
def test_dpo_measures_the_model_against_what_it_began_as(start):
    if start == "adapter":
        ow.finetune("base", RECORDS, lora=2, steps=2, lr=0.05, out="tuned", **SMALL)
    name = "tuned" if start == "adapter" else "base"
    job = {"lora": 2 if start == "lora" else None, "beta": 0.5, "lr": 0.01, "accumulate": 2, "out": "out", **SMALL}
    model = ow.finetune(name, PAIRS, steps=2, **job).model
    first, *_, last = ow.finetune(name, PAIRS, steps=3, resume=True, **job).history
    assert (first["loss"], first["margin"]) == pytest.approx((math.log(2), 0), abs=1e-5)
    reference = models.from_pretrained(name)

    def reward(*example):
        return 0.5 * (log_likelihood(model, *example) - log_likelihood(reference, *example))

    margins = np.array([reward(x["prompt"], x["chosen"]) - reward(x["prompt"], x["rejected"]) for x in PAIRS])
    expected = np.log1p(np.exp(-margins)).mean(), margins.mean(), 1
    assert (last["loss"], last["margin"], last["accuracy"]) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("quantize", [None, "nf4"])
def test_the_reference_of_an_adapter_takes_no_memory(quantize):
    models.from_config(TINY_LLAMA | {"hidden_size": 64, "intermediate_size": 64}).save_pretrained("wide")
    model = models.from_pretrained("wide", quantize=quantize).requires_grad_(False)
    gc.collect()
    before = ow.memory_stats().allocated
    reference = objectives.snapshot(model)
    assert ow.memory_stats().allocated == before
    assert np.array_equal(reference(ow.tensor([[1, 2]])), model(ow.tensor([[1, 2]])))


def test_eval_quantises_as_finetune_does():
    models.from_config(TINY_LLAMA | {"vocab_size": 256, "hidden_size": 64, "intermediate_size": 64}).save_pretrained(
        "wide"
    )
    job = {"lora": 2, "quantize": "nf4", "steps": 1, "eval_data": RECORDS, "out": "out", **SMALL}
    [row] = ow.finetune("wide", RECORDS, **job).history
    whole, packed = (ow.evaluate("wide", RECORDS, quantize=x, **SMALL)["loss"] for x in (None, "nf4"))
    assert packed == pytest.approx(row["initial_held_out_loss"], abs=1e-5) != whole
    assert ow.evaluate("out", RECORDS, **SMALL)["loss"] == pytest.approx(row["held_out_loss"], abs=1e-5)


def test_a_killed_run_says_how_to_get_its_adapter(command, monkeypatch):
    def killed(after, *more):
        with monkeypatch.context() as patch:
            step = Trainer.step
            patch.setattr(Trainer, "step", lambda trainer: 1 / 0 if trainer.steps_taken == after else step(trainer))
            with pytest.raises(ZeroDivisionError):
                command(*job, *more)

    job = (*TUNE, "--lora", 2, "--epochs", 20, "--save-every", 1, "--out", "my run")
    sample = ("sample", "my run", "--prompt", "1", "--max-new-tokens", 1)
    killed(1)
    status, output = command(*sample)
    assert (status, output) == command("merge", "my run", "--out", "merged")
    assert (status, "has not written the adapter" in output) == (2, True)
    status, output = command(*job, *shlex.split(" ".join(re.findall("`(--.*?)`", output))))
    assert status == 0, output
    assert (len(metrics("my run")), "checkpoint" in command(*sample)[1]) == (1, False)
    killed(2, "--resume")
    status, output = command(*sample)
    assert (status, "older than the checkpoint there, of step 2" in output) == (0, True)
