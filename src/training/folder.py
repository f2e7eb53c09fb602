"""A run's folder: its metrics, and its checkpoint."""

from __future__ import annotations

import collections
import dataclasses
import json
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from opwright.errors import InputFileError
from opwright.generated.tensor import Tensor
from opwright.models import tensor_files
from opwright.training.settings import Settings

FORMAT = 1
CHECKPOINT, METRICS, PROBES = "checkpoint.safetensors", "metrics.jsonl", "probes.jsonl"
_RESULTS = (
    "config.json",
    "model.safetensors",
    "model.safetensors.index.json",
    "adapter_config.json",
    "adapter_model.safetensors",
)


@dataclasses.dataclass(frozen=True)
class Origin:
    """What a run began from."""

    command: str
    config: Mapping[str, Any]
    frozen: str
    """A fingerprint of the weights that are not trained, and so not in the checkpoint."""


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    path: Path
    tensors: Mapping[str, tensor_files.Stored]
    origin: Origin
    settings: Settings
    progress: Mapping[str, int]

    @classmethod
    def read(cls, path: Path) -> Checkpoint:
        tensors, metadata = tensor_files.read(path)
        try:
            saved = json.loads(metadata["opwright"])
            if saved["format"] > FORMAT:
                raise InputFileError(f"{path}: its format is {saved['format']}; this opwright reads up to {FORMAT}")
            progress = {name: int(saved["progress"][name]) for name in ("step", "draws")}
            return cls(path, tensors, Origin(**saved["origin"]), Settings(**saved["settings"]), progress)
        except InputFileError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise InputFileError(f"{path}: not a checkpoint of opwright's, or a damaged one ({error!r})") from None


def default_folder(command: str, resume: bool) -> Path:
    """The next free folder under runs/, or the last one to resume."""
    taken = [int(n) for path in Path("runs").glob(f"{command}-*") if (n := path.name.partition("-")[2]).isdecimal()]
    return Path("runs") / f"{command}-{max(max(taken, default=0) + (not resume), 1)}"


def find_checkpoint(folder: Path, resume: bool) -> Checkpoint | None:
    """The checkpoint to go on from. A run that was killed before its first one starts again."""
    held = [name for name in (CHECKPOINT, *_RESULTS, METRICS) if (folder / name).exists()]
    if held and not resume:
        raise InputFileError(f"{folder} already holds a run or a model ({held[0]}); pass --resume, or another --out")
    if resume and held[:1] not in ([CHECKPOINT], [METRICS]):
        raise InputFileError(f"{folder} has no {CHECKPOINT} to resume from")
    return Checkpoint.read(folder / CHECKPOINT) if CHECKPOINT in held else None


class RunFolder:
    """Open for writing, by one process at a time. Steps after `kept` leave the logs, to be taken again."""

    def __init__(self, path: Path, resume: bool, kept: int) -> None:
        self.path = path
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._log = (path / METRICS).open("a+b" if resume else "x+b", buffering=0)
            _lock(self._log, path)
            self.history = list(_rewind(path / METRICS, kept))
            if resume and (path / PROBES).exists():
                collections.deque(_rewind(path / PROBES, kept), maxlen=0)
        except OSError as error:
            raise InputFileError(f"cannot write to {path}: {error.strerror}") from None

    def log(self, row: dict[str, Any]) -> None:
        self.history.append(row)
        try:
            self._log.write(json.dumps(row).encode() + b"\n")
        except OSError as error:
            raise InputFileError(f"cannot write {self.path / METRICS}: {error.strerror}") from None

    def log_probes(self, lines: Iterable[str]) -> None:
        with (self.path / PROBES).open("a", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in lines)

    def save(
        self, origin: Origin, settings: Settings, tensors: Mapping[str, Tensor], progress: Mapping[str, int]
    ) -> None:
        saved = {"format": FORMAT, "origin": dataclasses.asdict(origin), "settings": dataclasses.asdict(settings)}
        tensor_files.write(self.path / CHECKPOINT, tensors, {"opwright": json.dumps({**saved, "progress": progress})})

    def close(self) -> None:
        self._log.close()


def _rewind(log: Path, kept: int) -> Iterator[dict[str, Any]]:
    """Yield a log's rows up to a step, and then cut off the rest, with any half-written line."""
    with log.open("r+b") as file:
        end = 0
        for number, line in enumerate(file, 1):
            try:
                if not line.endswith(b"\n") or (row := json.loads(line))["step"] > kept:
                    break
            except (ValueError, KeyError, TypeError):
                raise InputFileError(f"{log}:{number}: not a line of {log.stem}") from None
            yield row
            end += len(line)
        file.truncate(end)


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
