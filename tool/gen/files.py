"""Compares generated text with the files on disk, and brings the files up to date."""

from __future__ import annotations

import contextlib
import difflib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from opwright._signals import passing_on_signals
from opwright.errors import InputFileError
from opwright.gen.project import Project
from opwright.gen.render import BANNER


@dataclass(frozen=True)
class Change:
    """A file that differs from what the schema gives. None stands for no file."""

    path: Path
    old: bytes | None
    new: bytes | None

    @property
    def foreign(self) -> bool:
        """A file that the generator did not write, and so will neither overwrite nor delete."""
        return self.old is not None and BANNER.encode() not in self.old.partition(b"\n")[0]

    @property
    def kind(self) -> str:
        if self.foreign:
            return "not a generated file"
        if self.old is None or self.new is None:
            return "missing" if self.old is None else "orphaned"
        return "edited by hand" if self.old.split(b"\n")[:3] == self.new.split(b"\n")[:3] else "stale"

    def diff(self, name: str) -> str:
        old, new = ((data or b"").decode(errors="replace").splitlines(keepends=True) for data in (self.old, self.new))
        sides = ["/dev/null" if data is None else f"{side}/{name}" for side, data in (("a", self.old), ("b", self.new))]
        lines = difflib.unified_diff(old, new, sides[0], sides[1])
        return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def compare(project: Project, files: Mapping[Path, str]) -> list[Change]:
    present = [
        path
        for path in project.output.rglob("*")
        if path.is_file()
        and not any(part.startswith((".", "__pycache__")) for part in path.relative_to(project.output).parts)
    ]
    changes = []
    for path in sorted({*files, *present}):
        old = path.read_bytes() if path.is_file() else None
        new = files[path].encode() if path in files else None
        if old is None or old.replace(b"\r\n", b"\n") != new:  # git may check files out with CRLF
            changes.append(Change(path, old, new))
    return changes


@passing_on_signals()
def apply(changes: list[Change]) -> None:
    """Make every change, or none."""
    done: list[Change] = []
    try:
        for change in changes:
            _put(change.path, change.new)
            done.append(change)
    except BaseException as error:
        for earlier in done:
            with contextlib.suppress(OSError):
                _put(earlier.path, earlier.old)
        if isinstance(error, OSError):
            raise InputFileError(f"cannot write {changes[len(done)].path}: {error.strerror}; nothing changed") from None
        raise


def _put(path: Path, data: bytes | None) -> None:
    if data is None:
        path.unlink()
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        temporary.write_bytes(data)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
