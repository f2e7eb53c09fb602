"""A run's folder: its metrics, and its checkpoint."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import json
import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from opwright._files import write_bytes
from opwright._signals import passing_on_signals
from opwright.errors import InputFileError
from opwright.generated.tensor import Tensor
from opwright.models import saving, tensor_files, tokenizer_files
from opwright.runtime.device.tuning import Tuning
from opwright.training.settings import Settings

FORMAT = 2
CHECKPOINT, METRICS, PROBES = "checkpoint.safetensors", "metrics.jsonl", "probes.jsonl"
LOGS, PLOT, TRACE = (METRICS, PROBES), "loss.svg", "trace.json"
BEST = "best"
_OUTDATED = ".outdated"
"""It is there while the checkpoint is newer than the model or the adapter beside it."""
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "adapter_model.safetensors")
_RESULTS = (
    *(*_WEIGHTS, "model-?????-of-?????.safetensors", "config.json", "generation_config.json", "adapter_config.json"),
    *(*tokenizer_files.FILES, "tokenizer.model*", "*.tiktoken", "additional_chat_templates", PLOT, TRACE),
)
"""What a run may write, once it has a checkpoint."""
_MORE = rb"(margin|accuracy|(initial_)?held_out_(loss|margin|accuracy))"
_LINES = {
    METRICS: re.compile(rb'{"step": (\d+), "loss": [^,]+, "lr": [^,]+, "tokens": \d+(, "' + _MORE + rb'": [^,]+)*}\n'),
    PROBES: re.compile(rb'{"step": (\d+), "stage": "[^"]+", "module": .*}\r?\n'),
}


@dataclasses.dataclass(frozen=True)
class Origin:
    """What a run began from."""

    command: str
    config: Mapping[str, Any]
    frozen: str
    """A fingerprint of the weights that are not trained, and so not in the checkpoint."""


@dataclasses.dataclass(frozen=True)
class Reading:
    """How a run's files become tokens, which its next sitting must repeat."""

    date: str
    """The day for a chat template to write, in ISO form."""
    chat_template: str | None = None
    """What `--chat-template` held."""
    lenient: bool = False
    """The run began under version 1, which took records that are now refused."""
    version: int = 2
    """Of the rules for reading data. Checkpoints from version 1 have no `reading`."""
    columns: Sequence[str] = ()


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    path: Path
    tensors: Mapping[str, tensor_files.Stored]
    origin: Origin
    settings: Settings
    progress: Mapping[str, int]
    reading: Reading
    tuning: Tuning | None
    """None if it was written before there was any."""

    @classmethod
    @passing_on_signals()
    def read(cls, path: Path) -> Checkpoint:
        tensors, metadata = tensor_files.read(path)
        try:
            saved = json.loads(metadata["opwright"])
            if saved["format"] > FORMAT:
                raise InputFileError(f"{path}: its format is {saved['format']}; this opwright reads up to {FORMAT}")
            progress = {name: int(saved["progress"][name]) for name in ("step", "draws")}
            saved_on = datetime.date.fromtimestamp(path.stat().st_mtime)  # the best guess at the day it began
            reading = Reading(**saved.get("reading", {"date": saved_on.isoformat(), "lenient": True, "version": 1}))
            tuning = Tuning.from_json(saved["tuning"]) if "tuning" in saved else None
            origin, settings = Origin(**saved["origin"]), Settings(**saved["settings"])
            return cls(path, tensors, origin, settings, progress, reading, tuning)
        except InputFileError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise InputFileError(f"{path}: not a checkpoint of opwright's, or a damaged one ({error!r})") from None


def default_folder(command: str, resume: bool) -> Path:
    """The next free folder under runs/, or the last one to resume."""
    taken = [int(n) for path in Path("runs").glob(f"{command}-*") if (n := path.name.partition("-")[2]).isdecimal()]
    return Path("runs") / f"{command}-{max(max(taken, default=0) + (not resume), 1)}"


def holds_results(folder: Path) -> bool:
    """Whether it is the folder of a run or of a model."""
    return any((folder / name).exists() for name in (CHECKPOINT, METRICS, *_WEIGHTS))


def _has_weights(folder: Path) -> bool:
    return any(saving.find(folder, name) for name in _WEIGHTS)


def check_saved(folder: Path) -> str | None:
    """Refuses a run that has its weights only in its checkpoint. Gives a warning if it has older ones beside that."""
    if not (folder / CHECKPOINT).is_file() or (_has_weights(folder) and not (folder / _OUTDATED).exists()):
        return None
    saved = Checkpoint.read(folder / CHECKPOINT)
    what, step = "adapter" if saved.settings.lora else "model", saved.progress["step"]
    remedy = (
        f"Give the run's `opwright {saved.origin.command}` command again with `--resume --out "
        f"{shlex.quote(str(folder))}` to finish it, or add `--steps {step}` too, to write the {what} as it is"
    )
    if _has_weights(folder):
        return f"the {what} in {folder} is older than the checkpoint there, of step {step}. {remedy}"
    raise InputFileError(f"{folder} has a checkpoint of step {step}, but its run has not written the {what}. {remedy}")


def find_checkpoint(folder: Path, resume: bool) -> Checkpoint | None:
    """The checkpoint to go on from. A run that was killed before its first one starts again.

    A folder is refused if it holds a file that the run could write over, and did not write itself.
    """
    held = [path.name for pattern in (CHECKPOINT, *_RESULTS, *LOGS, BEST) for path in folder.glob(pattern)]
    if held and not resume:
        advice = "pass --resume, or another --out" if held[0] in (CHECKPOINT, METRICS) else "choose another --out"
        raise InputFileError(f"{folder} already holds a run or a model ({held[0]}); {advice}")
    if resume and held[:1] not in ([CHECKPOINT], [METRICS]):
        raise InputFileError(f"{folder} has no {CHECKPOINT} to resume from")
    return Checkpoint.read(folder / CHECKPOINT) if CHECKPOINT in held else None


class RunFolder:
    """Open for writing, by one process at a time. Steps after `kept` leave the logs, to be taken again."""

    @passing_on_signals()
    def __init__(self, path: Path, resume: bool, kept: int) -> None:
        self.path = path
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._log = (path / METRICS).open("a+b" if resume else "x+b", buffering=0)
            _lock(self._log, path)
            try:
                ends = {log: _end_of_step(log, kept) for name in LOGS if (log := path / name).exists()}
            except InputFileError:
                self.close()
                raise
            for log, end in ends.items():
                os.truncate(log, end)
            self.history = [json.loads(line) for line in (path / METRICS).read_bytes().splitlines()]
        except OSError as error:
            raise InputFileError(f"cannot write to {path}: {error.strerror}") from None

    def log(self, row: dict[str, Any]) -> None:
        self.history.append(row)
        try:
            self._log.write(json.dumps(row).encode() + b"\n")
        except OSError as error:
            if error.errno is None:  # not the system's, but such as a signal handler's TimeoutError
                raise
            raise InputFileError(f"cannot write {self.path / METRICS}: {error.strerror}") from None

    def log_probes(self, lines: Iterable[str]) -> None:
        with (self.path / PROBES).open("a", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in lines)

    def save(
        self,
        origin: Origin,
        settings: Settings,
        reading: Reading,
        tuning: Tuning,
        tensors: Mapping[str, Tensor],
        progress: Mapping[str, int],
    ) -> None:
        parts = {"origin": origin, "settings": settings, "reading": reading}
        saved = {"format": FORMAT, **{name: vars(part) for name, part in parts.items()}, "progress": progress}
        saved["tuning"] = tuning.to_json()
        if _has_weights(self.path):
            write_bytes(self.path / _OUTDATED, b"")
        tensor_files.write(self.path / CHECKPOINT, tensors, {"opwright": json.dumps(saved)})

    @contextlib.contextmanager
    def exporting(self) -> Iterator[Path]:
        """For writing the model or the adapter of the last checkpoint."""
        yield self.path
        (self.path / _OUTDATED).unlink(missing_ok=True)

    def close(self) -> None:
        self._log.close()


def _end_of_step(log: Path, kept: int) -> int:
    """Where a log's lines up to a step end. Every line must be one of ours, but for half of one after them."""
    end = 0
    with log.open("rb") as file:
        for number, line in enumerate(file, 1):
            if match := _LINES[log.name].fullmatch(line):
                end += len(line) * (int(match[1]) <= kept)
            elif line.endswith(b"\n") or number == 1:
                raise InputFileError(
                    f"{log}:{number}: opwright did not write this; move the file, or use another --out"
                )
    return end


def _lock(file: BinaryIO, folder: Path) -> None:
    """The system drops the lock with the process. Where there are no locks, the run goes on without one."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            raise InputFileError(f"another run is writing to {folder}") from None
        except OSError:
            return
