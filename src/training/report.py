"""What reading the data has to tell the user."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from opwright.errors import InputFileError, OpwrightError

_MOST_FIELDS = 12


class Report:
    """`lenient` is for a run from before records were refused so strictly: it must be able to go on."""

    def __init__(self, lenient: bool = False) -> None:
        self.lenient = lenient
        self._counts: dict[str, tuple[str, int]] = {}
        self._fields: dict[str, None] = {}
        self._waived = ""
        self.notes: list[str] = []

    def count(self, what: str, where: str) -> None:
        first, count = self._counts.get(what, (where, 0))
        self._counts[what] = first, count + 1

    def leave_field(self, name: str) -> None:
        if len(self._fields) < _MOST_FIELDS:
            self._fields[name] = None

    def refuse(self, reason: str) -> None:
        """Inside `record`. It returns only if lenient, and the record is then used as far as it can be."""
        if not self.lenient:
            raise InputFileError(reason)
        self._waived = self._waived or reason

    @contextlib.contextmanager
    def record(self, where: str) -> Iterator[None]:
        """An error inside gains the record's file and line."""
        self._waived = ""
        try:
            yield
        except OpwrightError as error:
            if not self.lenient:
                raise InputFileError(f"{where}: {error}") from None
            self.count("left out, which a new run would refuse", f"{where}: {error}")
        else:
            if self._waived:
                self.count("kept, which a new run would refuse", f"{where}: {self._waived}")

    @property
    def fields_left(self) -> list[str]:
        return list(self._fields)

    def listing(self) -> Iterator[str]:
        yield from self.notes[:_MOST_FIELDS]
        if self._fields:
            yield f"Fields left: {', '.join(map(ascii, self._fields))}"

    @property
    def warnings(self) -> list[str]:
        return [
            f"{count:,} record{'s' * (count > 1)} {what}; the first is at {where}"
            for what, (where, count) in self._counts.items()
        ]
