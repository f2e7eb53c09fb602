"""Other people's layouts of a record, written again in the fields that `records` reads."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from opwright.errors import ArgumentError, InputFileError

_SPEAKERS = {
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "model", "function_call"), "assistant"),
    **dict.fromkeys(("observation", "function_response"), "tool"),
    "human": "user",
}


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


def alpaca(instruction: str, input: str) -> str:
    """What the user says."""
    return "\n\n".join(part for part in (instruction, input) if part.strip())


def sharegpt(turn: dict[str, Any]) -> dict[str, Any]:
    """A turn with `from` and `value` as a message. Any other is one already."""
    if "role" in turn or "from" not in turn:
        return turn
    message = dict(turn)
    speaker, value = str(message.pop("from")).strip().lower(), message.pop("value", None)
    parts = {"tool_calls": _calls(value)} if speaker == "function_call" else {} if value is None else {"content": value}
    if "loss" in message:
        parts["train"] = message.pop("loss")
    if twice := [name for name in parts if message.get(name, parts[name]) != parts[name]]:
        raise InputFileError(f"a turn with `from` gives its {twice[0]} twice; keep one")
    return {**message, "role": _SPEAKERS.get(speaker, speaker), **parts}


def _calls(value: Any) -> list[Any]:
    try:
        found = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise InputFileError("the value of a function_call must be JSON, with a name and arguments") from None
    calls = found if isinstance(found, list) else [found]
    if not all(isinstance(call, dict) and "name" in call for call in calls):
        raise InputFileError("the value of a function_call must have a name and arguments")
    return [{"type": "function", "function": call} for call in calls]
