"""Which files are trained on, held out and left, by both commands."""

import os
import threading
from pathlib import Path

import pytest
from support import ROOT, metrics
from training_data import assistant, user, write_records

from opwright.errors import InputFileError
from opwright.training import sources

SIZES = ("--steps", 2, "--batch-size", 2, "--seq-len", 16)
JOBS = {"train": ("train", *SIZES), "finetune": ("finetune", ROOT / "tests/training/frozen_run/base", *SIZES)}
each_command = pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)


@pytest.fixture(autouse=True)
def _work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create(names):
    for path in map(Path, names.split()):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_records(path, {"text": f"{path} " * 9})


def found(*paths):
    chosen = sources.find(list(map(Path, paths)), Path("out"))
    return [" ".join(path.as_posix() for path in part) for part in (chosen.train, chosen.held_out, chosen.left)]


@pytest.mark.parametrize(
    "expected",
    [
        ["train.jsonl", "valid.jsonl", "README.md prepare.py test.jsonl train.jsonl.bak"],
        ["Train.jsonl", "dev.json", "all.jsonl train.csv train.py train_old.jsonl"],
        ["d/train-00000-of-00002.jsonl d/train-00001-of-00002.jsonl", "d/validation-00000-of-00001.jsonl", ""],
        ["train/a.txt train/b.txt", "val/a.txt", "notes.txt test/a.txt"],
        ["chat_train.jsonl", "chat_val.jsonl", "chat_test.jsonl"],
        ["a.md dev-notes.txt train-journeys.txt", "", ".env LICENSE a.md~ fetch.py photo.png"],
        ["Makefile a.py train.py", "", "README.md"],
    ],
)
def test_a_folders_files_are_sorted_by_their_names(expected):
    create(" ".join(expected))
    assert found(".") == expected


def test_a_named_file_is_used_and_a_run_or_model_is_not():
    create("a.txt test.txt out/a.txt runs/train-1/metrics.jsonl base/model.safetensors base/config.json metrics.jsonl")
    assert found(".", "test.txt") == ["a.txt test.txt", "", "base metrics.jsonl out runs/train-1 test.txt"]
    with pytest.raises(InputFileError, match="a run is not data"):
        found("out")
    with pytest.raises(InputFileError, match="no files to train on"):
        found("runs")


def test_links_are_followed_once_and_what_cannot_be_read_is_refused(monkeypatch):
    create("data/a.txt elsewhere/b.txt")
    for name, target in (("linked", "../elsewhere"), ("loop", "."), ("same.txt", "a.txt")):
        Path("data", name).symlink_to(target)
    assert found("data") == ["data/a.txt data/linked/b.txt", "", "data/loop data/same.txt"]
    Path("data/broken").symlink_to("gone")
    with pytest.raises(InputFileError, match=r"cannot read data.broken"):
        found("data")

    def denied(path):  # permissions do not bind root
        raise PermissionError(13, "Permission denied", str(path))

    monkeypatch.setattr(Path, "iterdir", denied)
    with pytest.raises(InputFileError, match="cannot read elsewhere: Permission denied"):
        found("elsewhere")


@each_command
def test_a_folder_trains_as_its_train_file_does_and_holds_out_its_valid_file(command, job):
    create("train.jsonl valid.jsonl test.jsonl README.md")
    status, output = command(*job, "--data", ".")
    assert (status, output.splitlines()[:3]) == (
        0,
        ["Files used: train.jsonl", "Held out: valid.jsonl", "Files left: README.md, test.jsonl"],
    )
    assert command(*job, "--data", ".", "--resume")[0] == 0
    write_records("valid.jsonl", {"text": "other words"})
    assert command(*job, "--data", ".")[0] == 0
    first, second = (metrics(f"runs/{job[0]}-{n}") for n in (1, 2))
    assert [row["loss"] for row in first] == [row["loss"] for row in second]
    assert first[-1]["held_out_loss"] != second[-1]["held_out_loss"]


@each_command
def test_a_pipe_gives_the_losses_of_the_file(command, job):
    text = " ".join(map(str, range(40_000))).encode()
    Path("big.txt").write_bytes(text)
    reader, writer = os.pipe()

    def write():
        with open(writer, "wb") as pipe:
            pipe.write(text)

    threading.Thread(target=write, daemon=True).start()
    with open(reader):
        assert command(*job, "--data", f"/dev/fd/{reader}", "--out", "piped")[0] == 0
    assert command(*job, "--data", "big.txt", "--out", "read")[0] == 0
    assert metrics("piped") == metrics("read")


@pytest.mark.parametrize(
    ("answer", "message"),
    [(assistant("", tool_calls=[{"name": "f"}]), "would drop its tool_calls"), (assistant("a", weight=0), "weight 0")],
)
def test_train_refuses_a_chat_that_it_cannot_write(command, answer, message):
    write_records("a.jsonl", {"messages": [user("q"), answer, user("q"), assistant("a")]})
    status, output = command(*JOBS["train"], "--data", "a.jsonl")
    assert (status, "a.jsonl:1: `opwright train`" in output, message in output) == (2, True, True)
