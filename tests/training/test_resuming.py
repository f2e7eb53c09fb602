"""Nothing is lost: signals, kills, full disks and divergence."""

import datetime
import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
from support import ROOT, TINY_LLAMA, assert_close, metrics, wait_for_steps
from training_data import PLAIN, assistant, user, write_records

import opwright as ow
from opwright import models
from opwright.models import tensor_files
from opwright.training import folder
from opwright.training.trainer import Trainer

SIZES = ("--data", "text.txt", "--batch-size", 2, "--seq-len", 16)
TRAIN = ("train", *SIZES)
TUNE = ("finetune", "base", "--lora", 2, "--accumulate", 2, *SIZES)


@pytest.fixture(autouse=True)
def _work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("text.txt").write_text(" ".join(str(n * n) for n in range(99)))
    ow.manual_seed(0)
    models.from_config(TINY_LLAMA | {"vocab_size": 256, "attention_dropout": 0.2}).save_pretrained("base")


def after_step(monkeypatch, number, action):
    step = Trainer.step

    def watched(trainer):
        step(trainer)
        if trainer.steps_taken == number:
            monkeypatch.setattr(Trainer, "step", step)
            action(trainer)

    monkeypatch.setattr(Trainer, "step", watched)


@pytest.mark.parametrize(
    ("job", "number"),
    [(TRAIN, signal.SIGINT), (TUNE, signal.SIGTERM), (TUNE, signal.SIGHUP)],
    ids=["int", "term", "hup"],
)
def test_a_signal_saves_and_the_resumed_run_is_the_unbroken_one(command, monkeypatch, request, job, number):
    before = signal.signal(number, signal.SIG_DFL)  # the tests may be running under nohup
    request.addfinalizer(lambda: signal.signal(number, before))
    assert command(*job, "--steps", 9, "--out", "whole")[0] == 0
    after_step(monkeypatch, 4, lambda _: signal.raise_signal(number))
    status, output = command(*job, "--steps", 9, "--out", "broken")
    assert (status, "Stopped after step 4" in output, len(metrics("broken"))) == (128 + number, True, 4)
    assert command(*job, "--resume", "--out", "broken")[0] == 0
    for name in (path.relative_to("whole") for path in Path("whole").rglob("*.*")):
        assert Path("broken", name).read_bytes() == Path("whole", name).read_bytes(), name


@pytest.mark.parametrize(("signalled", "status"), [(True, 130), (False, 141)], ids=["Ctrl-C under tee", "closed"])
def test_a_run_saves_when_its_output_is_lost(command, monkeypatch, signalled, status):
    reader, writer = os.pipe()

    def lose(_):
        os.close(reader)
        if signalled:
            signal.raise_signal(signal.SIGINT)

    after_step(monkeypatch, 2, lose)
    monkeypatch.setattr("opwright.training.job._READ_EVERY", 0)
    with open(writer, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        assert command(*TUNE, "--steps", 9, "--out", "out")[0] == status
    assert folder.Checkpoint.read(Path("out", folder.CHECKPOINT)).progress["step"] == len(metrics("out")) < 9
    assert Path("out/adapter_model.safetensors").exists()


def test_a_hangup_is_ignored_under_nohup_and_no_output_is_needed(command, monkeypatch):
    after_step(monkeypatch, 1, lambda _: signal.raise_signal(signal.SIGHUP))
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with mock.patch("sys.stdout", None):
            assert command(*TUNE, "--steps", 2, "--out", "out")[0] == 0
    finally:
        signal.signal(signal.SIGHUP, before)


def test_a_template_that_writes_the_date_resumes_on_another_day(command, monkeypatch):
    class Tomorrow(datetime.datetime):
        @classmethod
        def now(cls):
            return super().now() + datetime.timedelta(1)

    Path("dated.jinja").write_text("{{ strftime_now('%d') }}" + PLAIN)
    write_records("chat.jsonl", {"messages": [user("q"), assistant("a")]})
    job = ("finetune", "base", "--data", "chat.jsonl", "--seq-len", 40, "--steps", 3)
    assert command(*job, "--chat-template", "dated.jinja", "--out", "whole")[0] == 0
    after_step(monkeypatch, 1, lambda _: signal.raise_signal(signal.SIGINT))
    assert command(*job, "--chat-template", "dated.jinja", "--out", "broken")[0] == 130
    monkeypatch.setattr(datetime, "datetime", Tomorrow)
    assert command(*job, "--resume", "--out", "broken")[0] == 0
    assert command(*job, "--chat-template", "dated.jinja", "--out", "later")[0] == 0
    assert metrics("broken") == metrics("whole") != metrics("later")
    assert Path("broken/chat_template.jinja").read_text() == Path("dated.jinja").read_text()


@pytest.mark.parametrize("resume", [(), ("--resume",)], ids=["new", "resumed"])
@pytest.mark.parametrize(
    "files",
    [
        {"metrics.jsonl": '{"step": 1, "loss": 2.5}\n'},
        {"metrics.jsonl": '{"step": 1, "accuracy": 0.5}'},
        {"metrics.jsonl": '{"step": 1, "loss": 2.5, "lr": 0.1, "tokens": 4}\n{"step": 2, "bleu": 3}\n'},
        {"metrics.jsonl": "", "probes.jsonl": '{"step": 1}\n'},
        {"metrics.jsonl": "", "loss.svg": "mine"},
        *({name: "mine"} for name in ("probes.jsonl", "trace.json", "tokenizer.json", "chat_template.jinja")),
    ],
    ids=str,
)
def test_another_tools_files_are_never_written_over(command, files, resume):
    Path("out").mkdir()
    for name, text in files.items():
        Path("out", name).write_text(text)
    assert command(*TUNE, "--steps", 1, "--out", "out", *resume)[0] == 2
    assert {path.name: path.read_text() for path in Path("out").iterdir()} == files


def test_a_run_that_died_before_its_first_checkpoint_starts_again(command, monkeypatch):
    monkeypatch.setattr("opwright.training.job._READ_EVERY", 0)
    after_step(monkeypatch, 2, lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        command(*TUNE, "--steps", 3, "--out", "out")
    assert command(*TUNE, "--steps", 3, "--out", "out", "--resume")[0] == 0
    assert [row["step"] for row in metrics("out")] == [1, 2, 3]


def test_a_stored_run_resumes_though_its_data_is_now_read_differently(command):
    """frozen_folder_run is never written again. It trained on every file and record of its folder, for two steps."""
    shutil.copytree(ROOT / "tests/training/frozen_folder_run", ".", dirs_exist_ok=True)
    job = ("finetune", ROOT / "tests/training/frozen_run/base", "--data", "data")
    assert '"system" would be dropped' in command(*job, "--out", "new")[1]
    status, output = command(*job, "--out", "run", "--resume", "--steps", 3)
    assert (status, "began with an earlier opwright" in output, len(metrics("run"))) == (0, True, 3), output
    assert f"1 record kept, which a new run would refuse; the first is at {Path('data/train.jsonl')}:1" in output
    assert f"1 record left out, which a new run would refuse; the first is at {Path('data/train.jsonl')}:3" in output
    status, output = command(*job, "--out", "run", "--resume", "--steps", 4)
    assert (status, "earlier opwright" in output) == (0, False)
    write_records("data/train.jsonl", {"text": "something else"})
    assert "had other data" in command(*job, "--out", "run", "--resume", "--steps", 5)[1]


def test_a_run_stored_in_format_1_resumes_and_its_adapter_loads(command, monkeypatch):
    """frozen_run is never written again: it stands for the checkpoints and adapters that people have kept."""
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/training/frozen_run", "frozen"))
    expected = json.loads(Path("expected.json").read_text())
    assert_close(models.from_pretrained("run")(ow.tensor([[1, 2, 3]]))[0, -1, :4], expected["logits"], 1e-4)
    assert command("finetune", "base", "--data", "text.txt", "--resume", "--out", "run")[0] == 0
    assert_close([row["loss"] for row in metrics("run")], expected["losses"], 1e-4)


def test_a_resumed_run_logs_each_steps_probes_once(command, monkeypatch):
    Path("probe.json").write_text(json.dumps({"format": 1, "probes": [{"stage": "logits", "tokens": -1, "dims": [0]}]}))
    job = (*TRAIN, "--steps", 6, "--save-every", 2, "--probe", "probe.json", "--out", "run")
    after_step(monkeypatch, 4, lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        command(*job)
    assert command(*job, "--resume")[0] == 0
    assert [json.loads(line)["step"] for line in Path("run/probes.jsonl").read_text().splitlines()] == [
        1,
        2,
        3,
        4,
        5,
        6,
    ]


def test_a_run_that_is_killed_while_it_saves_resumes(command):
    job = [*map(str, TRAIN), "--steps", "40", "--save-every", "1"]
    with subprocess.Popen([sys.executable, "-m", "opwright", *job, "--out", "killed"]) as process:
        wait_for_steps(process, "killed", 3)
        process.send_signal(signal.SIGSTOP)
        status, output = command(*job, "--out", "killed", "--resume")
        process.kill()
    assert (status, "another run is writing" in output) == (2, True)
    Path("killed/.checkpoint.safetensors.partial").write_bytes(b"half")
    with Path("killed/metrics.jsonl").open("a") as log:
        log.write('{"step": 4')
    assert command(*TRAIN, "--out", "killed", "--resume")[0] == command(*job[:-2], "--out", "whole")[0] == 0
    assert metrics("killed") == metrics("whole")
    assert sorted(os.listdir("killed")) == sorted(os.listdir("whole"))


def fill_the_disk(monkeypatch, _):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)


def spoil_a_weight(_, trainer):
    next(trainer.model.parameters()).detach().fill_(float("nan"))


@pytest.mark.parametrize(
    ("step", "fault", "message"),
    [(3, fill_the_disk, "No space left"), (3, spoil_a_weight, "loss is nan"), (4, spoil_a_weight, "not finite")],
)
def test_a_failure_leaves_the_last_good_checkpoint(command, monkeypatch, step, fault, message):
    with monkeypatch.context() as patch:
        after_step(patch, step, lambda trainer: fault(patch, trainer))
        status, output = command(*TRAIN, "--steps", 6, "--save-every", 2, "--out", "out")
    assert (status, message in output) == (2, True), output
    assert sorted(os.listdir("out")) == [folder.CHECKPOINT, folder.METRICS]
    status, output = command(*TRAIN, "--resume", "--out", "out")
    assert (status, "resuming after step 2" in output, len(metrics("out"))) == (0, True, 6)


def test_a_run_resumes_only_as_itself(command):
    def refusal(*job):
        status, output = command(*job, "--resume", "--out", "out")
        assert (status, len(metrics("out"))) == (2, 2)
        return output

    assert command(*TUNE, "--steps", 2, "--out", "out")[0] == 0
    assert "has --seed 0, so it cannot be resumed with 1" in refusal(*TUNE, "--seed", 1)
    assert "other data" in refusal(*TUNE, "--data", "text.txt")
    assert "already at step 2" in refusal(*TUNE, "--steps", 1)
    assert "a run of `opwright finetune`" in refusal(*TRAIN)
    models.from_config(TINY_LLAMA | {"vocab_size": 256}).save_pretrained("base")
    assert "another model" in refusal(*TUNE)
    path = Path("out", folder.CHECKPOINT)
    saved = json.loads(tensor_files.read(path)[1]["opwright"])
    tensor_files.write(path, {}, {"opwright": json.dumps(saved | {"format": 3})})
    assert "its format is 3" in refusal(*TUNE)
    path.write_bytes(path.read_bytes()[:-9])
    assert f"{path}: truncated" in refusal(*TUNE)
    assert "already holds" in command(*TUNE, "--out", "base")[1]
    assert "has no checkpoint" in command(*TUNE, "--out", "base", "--resume")[1]


def test_a_full_fine_tune_resumes_only_with_the_same_settings_in_its_config(command):
    job, path = ("finetune", "base", *SIZES, "--out", "out"), Path("base/config.json")
    assert command(*job, "--steps", 1)[0] == 0
    config = json.loads(path.read_text())
    path.write_text(json.dumps(config | {"rms_norm_eps": 0.5}))
    assert "another model" in command(*job, "--steps", 2, "--resume")[1]
    path.write_text(json.dumps(config | {"transformers_version": "9"}))
    assert command(*job, "--steps", 2, "--resume")[0] == 0


def test_a_finished_run_can_be_extended_and_sampled(command):
    assert command(*TRAIN, "--steps", 2)[0] == command(*TRAIN, "--steps", 4, "--resume")[0] == 0
    assert [row["step"] for row in metrics("runs/train-1")] == [1, 2, 3, 4]
    outputs = [command("sample", "runs/train-1", "--prompt", "é1", "--top-k", 5, "--seed", n) for n in (1, 1, 2)]
    assert outputs[0] == outputs[1] != outputs[2]
    assert outputs[0][1].startswith("é1")
