"""Replacing several files of a folder as one.

The new files are written in `.saving`, which is then renamed to `.saved`: from that moment they are the folder's. They
are moved to their places one by one, and until that is done `find` looks in `.saved` first. An empty file there stands
for one to remove.
"""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from opwright.errors import InputFileError

_PARTIAL, _WHOLE = ".saving", ".saved"


def find(folder: Path, name: str) -> Path | None:
    if (path := folder / _WHOLE / name).is_file():
        return path if path.stat().st_size else None
    return folder / name if (folder / name).is_file() else None


@contextlib.contextmanager
def together(folder: Path, outdated: Iterable[str] = ()) -> Iterator[Path]:
    """A place to write files in. They replace the folder's own, and whatever else matches the `outdated` patterns."""
    stage = folder / _PARTIAL
    try:
        _move(folder)
        shutil.rmtree(stage, ignore_errors=True)
        stage.mkdir(parents=True)
        yield stage
        for pattern in outdated:
            for path in folder.glob(pattern):
                (stage / path.name).touch()
        try:
            stage.rename(folder / _WHOLE)
            _move(folder)
        except KeyboardInterrupt:  # other programs know nothing of `.saved`
            _move(folder)
            raise
    except OSError as error:
        if error.errno is None:  # not the system's, but such as a signal handler's TimeoutError
            raise
        raise InputFileError(f"cannot write to {folder}: {error.strerror}") from None
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def _move(folder: Path) -> None:
    """The configs go first and come back last, so that no program can load old files with new ones."""
    if not (whole := folder / _WHOLE).is_dir():
        return
    for path in whole.glob("*config.json"):
        (folder / path.name).unlink(missing_ok=True)
    for path in sorted(
        whole.iterdir(), key=lambda path: (path.name.endswith("config.json"), path.name == "config.json")
    ):
        if path.stat().st_size:
            path.replace(folder / path.name)
        else:
            (folder / path.name).unlink(missing_ok=True)
            path.unlink()
    whole.rmdir()
