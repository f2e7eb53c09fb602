"""Reading and writing the files that users keep."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from opwright._signals import passing_on_signals
from opwright.errors import InputFileError, MissingPackageError


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is whole and on the disk. Until then `path` is untouched."""
    temporary = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        if error.errno is None:  # not the system's, but such as a signal handler's TimeoutError
            raise
        raise InputFileError(f"cannot write {path}: {error.strerror}") from None


def write_bytes(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


def write_json(path: Path, value: object) -> None:
    write_bytes(path, (json.dumps(value, indent=2) + "\n").encode())


@passing_on_signals()
def read_text(path: Path) -> str:
    """The text of a small file in UTF-8, UTF-16 or UTF-32."""
    try:
        data = path.read_bytes()
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise InputFileError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InputFileError(f"{path}: not {error.encoding.upper()} text") from None


def read_json_value(path: Path) -> Any:
    text = read_text(path)
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputFileError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from None
    except ValueError:
        raise InputFileError(f"{path}: a number has too many digits") from None
    except RecursionError:
        raise InputFileError(f"{path}: the JSON is nested too deeply") from None


def read_json(path: Path) -> dict[str, Any]:
    value = read_json_value(path)
    if not isinstance(value, dict):
        raise InputFileError(f"{path}: it must hold a JSON object")
    return value


def optional_package(name: str, extra: str, purpose: str) -> Any:
    try:
        return importlib.import_module(name)
    except (ImportError, RuntimeError) as error:
        raise MissingPackageError(
            f"{purpose} needs {name}; install opwright with its `{extra}` extra ({error})"
        ) from None
