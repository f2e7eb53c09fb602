"""Mistakes in a schema, collected so that one run reports them all."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from opwright.errors import InputFileError

_MAX_SHOWN = 200


class Source(Protocol):
    name: str

    def position(self, path: tuple[str | int, ...], key: bool) -> tuple[int, int]: ...


@dataclass(frozen=True)
class Where:
    """A value in a schema file, or its key. Its line and column are worked out only if they are shown."""

    source: Source
    path: tuple[str | int, ...] = ()
    key: bool = False

    def __truediv__(self, step: str | int) -> Where:
        return Where(self.source, (*self.path, step))

    def at_key(self, name: str) -> Where:
        return Where(self.source, (*self.path, name), key=True)

    def position(self) -> tuple[str, int, int]:
        return self.source.name, *self.source.position(self.path, self.key)

    def __str__(self) -> str:
        return ":".join(map(str, self.position()))


@dataclass(frozen=True, order=True)
class Problem:
    file: str
    line: int
    column: int
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}: error: {self.message}"


class SchemaError(InputFileError):
    """A schema has mistakes. `problems` lists them in file order."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(set(problems))
        count = len(self.problems)
        lines = [*map(str, self.problems[:_MAX_SHOWN]), f"{count} error{'s' * (count != 1)}"]
        super().__init__("\n".join(lines))


class Problems:
    """Collects problems. `about` gives a view that names the op or kernel in each."""

    def __init__(self, found: list[Problem] | None = None, subject: str = "") -> None:
        self.found = [] if found is None else found
        self._subject = subject

    def about(self, kind: str, name: str) -> Problems:
        return Problems(self.found, f"{kind} {str(name)[:80]!r}: ")

    def add(self, where: Where, message: str) -> None:
        self.found.append(Problem(*where.position(), self._subject + message))

    def unknown(self, where: Where, kind: str, name: str, known: Iterable[str]) -> None:
        self.add(where, f"unknown {kind} {str(name)[:80]!r}{suggest(name, known)}")

    def raise_if_any(self) -> None:
        if self.found:
            raise SchemaError(self.found)


def suggest(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, sorted(known), n=1)
    return f"; did you mean '{close[0]}'?" if close else ""
