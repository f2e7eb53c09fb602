"""The data's own names for a record's fields."""

from __future__ import annotations

from collections.abc import Sequence

from opwright.errors import ArgumentError, InputFileError


class Columns:
    """`--columns FIELD=NAME ...`. Names match in any letter case. `FIELD=` leaves the field of that name."""

    def __init__(self, given: Sequence[str], fields: frozenset[str]) -> None:
        pairs = [(field.strip().lower(), name.strip().lower()) for field, _, name in (x.partition("=") for x in given)]
        self._sources = dict(pairs)
        self._fields = {name: field for field, name in pairs if name}
        self._unseen = set(self._fields)
        if unknown := [field for field in self._fields.values() if field not in fields]:
            raise ArgumentError(
                f"--columns takes FIELD=NAME, such as prompt=question, and {unknown[0]!r} is not one of the fields: "
                + ", ".join(sorted(fields))
            )
        if len(self._sources) < len(pairs) or len(self._fields) < sum(bool(name) for _, name in pairs):
            raise ArgumentError("--columns names a field or a column twice")

    def __bool__(self) -> bool:
        return bool(self._sources)

    def field(self, name: str) -> str | None:
        """What a column is read as. None if it is left, or another takes its place."""
        plain = name.strip().lower()
        return self._fields.get(plain, None if plain in self._sources else name)

    def note(self, name: str) -> None:
        self._unseen.discard(name.strip().lower())

    def check_seen(self, where: object) -> None:
        if self._unseen:
            raise InputFileError(f"{where}: --columns names {min(self._unseen)!r}, which no record has")
