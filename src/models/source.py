"""Where a model's files are: a folder, a GGUF file, or a repository on the Hugging Face hub."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

from opwright._files import optional_package, read_json
from opwright._signals import passing_on_signals
from opwright.errors import ArgumentTypeError, InputFileError
from opwright.models import saving
from opwright.models.config import check_nesting
from opwright.models.gguf.file import is_gguf, open_file

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def read_settings(path: Path) -> dict[str, Any]:
    values = read_json(path)
    check_nesting(values, str(path))
    return values


class Source:
    def __init__(self, name: str | os.PathLike[str], revision: str | None = None) -> None:
        if not isinstance(name, str | os.PathLike):
            raise ArgumentTypeError(f"a model is named by a folder or a hub id (got {type(name).__name__})")
        self.name, self.revision, path = os.fspath(name), revision, Path(name).expanduser()
        self.folder = path if path.is_dir() else None
        self._unreachable = False
        self._downloads: dict[str, Path | None] = {}
        named_gguf = self.folder is None and path.suffix.lower() == ".gguf"
        self.gguf = open_file(path) if path.is_file() and (named_gguf or is_gguf(path)) else None
        if self.folder or self.gguf:
            return
        if path.exists():
            raise InputFileError(f"{self.name} is a file; name the folder that holds it")
        if named_gguf:
            raise InputFileError(f"{self.name}: there is no such file")
        if not (isinstance(name, str) and _HUB_ID.fullmatch(name)):
            raise InputFileError(f"{self.name}: there is no such folder")

    def __str__(self) -> str:
        return self.name

    @property
    def lasting_name(self) -> str:
        """A name that works from any working folder."""
        return str(self.gguf.path if self.gguf else self.folder.resolve() if self.folder else self.name)

    def find(self, file: str) -> Path | None:
        """The file, downloaded if need be, or None if the model has none of that name."""
        if self.gguf:
            return self.gguf.find(file)
        if self.folder is not None:
            return saving.find(self.folder, file)
        if file not in self._downloads:
            self._downloads[file] = self._download(file)
        return self._downloads[file]

    @passing_on_signals()
    def _download(self, file: str) -> Path | None:
        hub = optional_package("huggingface_hub", "hf", f"{self.name} is not a folder, and loading from the hub")
        try:
            return Path(hub.hf_hub_download(self.name, file, revision=self.revision))
        except Exception as error:  # the client raises its HTTP library's errors as well as its own
            unreachable = isinstance(error, hub.errors.LocalEntryNotFoundError)
            known = unreachable and any(self._cached(hub, name) for name in ("config.json", "adapter_config.json"))
            self._unreachable |= unreachable
            if known or (isinstance(error, hub.errors.EntryNotFoundError) and not unreachable):
                return None
            cause = " ".join(str(error).split())[:300]
            raise InputFileError(f"{self.name} is not a folder, and the hub did not give its {file}: {cause}") from None

    def _cached(self, hub: Any, file: str) -> bool:
        return isinstance(hub.try_to_load_from_cache(self.name, file, revision=self.revision), str)

    def lacks(self, file: str, advice: str = "") -> InputFileError:
        if self._unreachable:
            return InputFileError(f"{self.name}: {file} is not in the cache, and the hub did not give it")
        return InputFileError(f"{self.name} has no {file}{advice and '; '}{advice}")

    def file(self, file: str, advice: str = "") -> Path:
        path = self.find(file)
        if path is None:
            raise self.lacks(file, advice)
        return path

    def settings(self, file: str) -> dict[str, Any]:
        """What a JSON file holds; nothing if there is no such file."""
        path = self.find(file)
        return {} if path is None else read_settings(path)
