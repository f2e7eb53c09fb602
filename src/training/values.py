"""The JSON values in a record, each checked for what its field must hold."""

from __future__ import annotations

import json
import re
from typing import Any

from opwright.errors import InputFileError
from opwright.training.report import Report

SURROGATE = re.compile("[\ud800-\udfff]")
_DEEPEST = 64


class Ambiguous(dict[str, Any]):
    """A JSON object that gives a key two values."""

    key: str


def json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A decoder's `object_pairs_hook`, since it would otherwise drop the first of two values without a word."""
    value = dict(pairs)
    if len(value) < len(pairs) and (keys := [key for key, item in pairs if value[key] != item]):
        value = Ambiguous(value)
        value.key = keys[0]
    return value


def present(value: dict[str, Any], report: Report) -> dict[str, Any]:
    """A null is the same as no field."""
    if isinstance(value, Ambiguous):
        report.refuse(f"{json.dumps(value.key)} is given twice; keep one")
    return {key: item for key, item in value.items() if item is not None}


def string(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise InputFileError(f"{name} must be a string (got {json.dumps(value)[:40]})")
    if SURROGATE.search(value):
        raise InputFileError(f"{name} holds half of a surrogate pair, which is not a character")
    return value


def check_strings(name: str, value: Any, depth: int = 0) -> None:
    if depth > _DEEPEST:
        raise InputFileError(f"{name} is nested more than {_DEEPEST} deep")
    if isinstance(value, str):
        string(name, value)
    elif isinstance(value, list | dict):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            check_strings(name, item, depth + 1)


def decoded(name: str, value: Any, kind: type[list[Any] | dict[str, Any]]) -> Any:
    """A list or an object, which may have been saved as a string of JSON."""
    try:
        found = json.loads(value) if isinstance(value, str) and value.strip() else value or kind()
    except (ValueError, RecursionError):
        found = None
    if not isinstance(found, kind):
        wanted = "a list" if kind is list else "an object"
        raise InputFileError(f"{name} must be {wanted}, or a string of JSON for one (got {json.dumps(value)[:40]})")
    check_strings(name, found)
    return found


def objects(name: str, value: Any) -> list[dict[str, Any]]:
    return [decoded(f"each of {name}", item, dict) for item in decoded(name, value, list)]
