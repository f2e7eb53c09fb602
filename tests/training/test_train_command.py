import json
import re

import pytest
from support import metrics, opwright

from opwright.training import corpus, display
from opwright.training.report import Report

SHORT = ("--steps", 3, "--batch-size", 2, "--seq-len", 16)


def losses(folder):
    return [row["loss"] for row in metrics(folder)]


def test_a_short_job_learns(tmp_path, command):
    status, output = command("train", "--steps", 30, "--batch-size", 2, "--seq-len", 16, "--out", tmp_path)
    assert (status, 5.3 < losses(tmp_path)[0] < 5.8) == (0, True)
    assert float(re.search(r"Held-out loss: ([\d.]+)", output)[1]) < 4.2


@pytest.mark.sweep
def test_the_default_job_learns(tmp_path):
    done = opwright("train", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert 5.3 < losses(tmp_path / "runs/train-1")[0] < 5.8
    assert float(re.search(r"Held-out loss: ([\d.]+)", done.stdout)[1]) < 2.6
    assert all(text in done.stdout for text in ("tokens/s", "s left", "Loss, in nats", "Sample"))


def test_a_seed_repeats_a_run_and_no_run_overwrites_another(tmp_path, command):
    (tmp_path / "text.txt").write_text("the quick brown fox [/bold] " * 20)
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        status, output = command(
            "train", *SHORT, "--data", tmp_path / "text.txt", "--seed", seed, "--out", tmp_path / name, "--profile"
        )
        assert status == 0
    assert losses(tmp_path / "a") == losses(tmp_path / "b") != losses(tmp_path / "c")
    assert "linear backward" in output
    assert json.loads((tmp_path / "c/trace.json").read_text())["traceEvents"]
    status, output = command("train", *SHORT, "--out", tmp_path / "a")
    assert (status, "already holds a run" in output, len(losses(tmp_path / "a"))) == (2, True, 3)


def test_a_run_that_diverges_stops(tmp_path, command):
    status, output = command("train", *SHORT, "--lr", "1e38", "--out", tmp_path)
    assert (status, "try a lower --lr" in output, (tmp_path / "model.safetensors").exists()) == (2, True, False)


def test_a_batch_that_the_host_could_not_hold_is_refused(tmp_path, command):
    status, output = command("train", "--batch-size", 10**15, "--out", tmp_path / "out")
    assert (status, "lower --batch-size" in output, (tmp_path / "out").exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "cannot read"),
        (b"short", "need at least"),
        (b"one\ncaf\xe9\n", "text:2: not UTF-8"),
        (b"ab\0cd" * 99, "not a text file"),
    ],
)
def test_unusable_text_is_a_short_error_and_leaves_nothing(tmp_path, command, data, message):
    if data is not None:
        (tmp_path / "text").write_bytes(data)
    status, output = command("train", "--data", tmp_path / "text", "--out", tmp_path / "out")
    assert (status, message in output, (tmp_path / "out").exists()) == (2, True, False)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("text", ["one\nnaïve\n", "one\r\nnaïve"])
def test_text_reads_the_same_however_it_was_saved(tmp_path, encoding, text):
    (tmp_path / "a.txt").write_bytes(text.encode(encoding))
    assert corpus.read_text([tmp_path / "a.txt"], Report()) == "one\nnaïve\n".encode()


def test_held_out_bytes_are_never_trained_on():
    split = corpus.Corpus.split(bytes(range(250)), 4)
    assert sorted([*split.train, *split.held_out]) == list(range(250))
    assert split.held_out.tolist() == [*range(95, 100), *range(195, 200)]


def test_the_loss_curve_falls_with_the_loss():
    rows = display.loss_curve([4, 3, 2, 1], height=4, ascii_only=True).splitlines()
    assert [len(row.partition("|")[2]) for row in rows[:4]] == [1, 2, 3, 4]
