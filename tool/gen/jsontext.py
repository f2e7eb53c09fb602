"""Reads one JSON file as people save it, and remembers where each value stood."""

from __future__ import annotations

import bisect
import json
import math
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from opwright.gen.problems import Problem, SchemaError, Where

MAX_BYTES = 16 << 20
MAX_DEPTH = 32
_MAX_NUMBER = 40  # characters
_TOKEN = re.compile(r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"?|//.*|/\*(?s:.*?)(?:\*/|\Z)|[\[\]{}:,]|[^\s\[\]{}:,"/]+|/')
_Path = tuple[str | int, ...]


class Text(str):
    """A string of a schema, which knows where it stood."""

    where: Where


class Node(dict[str, Any]):
    """An object of a schema, which knows where it stood. Its keys are `Text`, in sorted order."""

    where: Where


def located(text: str, where: Where) -> Text:
    result = Text(text)
    result.where = where
    return result


class JsonFile:
    def __init__(self, name: str, data: bytes) -> None:
        self.name = name
        if len(data) > MAX_BYTES:
            raise SchemaError([Problem(name, 1, 1, f"the file is larger than {MAX_BYTES >> 20} MiB")])
        encoding = json.detect_encoding(data)
        try:
            self._text = re.sub(r"\r\n?", "\n", data.decode(encoding))
        except UnicodeDecodeError as error:
            message = f"the file is not {encoding.upper()} (byte 0x{data[error.start]:02x}); save it as UTF-8"
            raise SchemaError([Problem(name, data.count(b"\n", 0, error.start) + 1, 1, message)]) from None
        self._offsets: dict[tuple[_Path, bool], int] = {}

    def parse(self) -> Any:
        """Return the file's value, with objects as `Node` and strings as `Text`."""
        if problems := [Problem(self.name, *self._line_column(at), message) for at, message in self._scan()]:
            raise SchemaError(problems)
        try:
            value = json.loads(self._text)
        except json.JSONDecodeError as error:
            message = "the file is empty" if not self._text.strip() else f"not JSON: {error.msg.removesuffix(' at')}"
            raise SchemaError([Problem(self.name, error.lineno, error.colno, message)]) from None
        return _locate(value, Where(self))

    def position(self, path: _Path, key: bool) -> tuple[int, int]:
        while path and (path, key) not in self._offsets:
            path, key = path[:-1], False
        return self._line_column(self._offsets.get((path, key), 0))

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self._text))]

    def _line_column(self, offset: int) -> tuple[int, int]:
        line = bisect.bisect_right(self._line_starts, offset)
        return line, offset - self._line_starts[line - 1] + 1

    def _scan(self) -> Iterator[tuple[int, str]]:
        """Note each value's offset, and yield the faults that `json` would accept or explain badly."""
        path: list[str | int] = []
        last, last_at = "", 0
        for match in _TOKEN.finditer(self._text):
            token, at = match[0], match.start()
            if token.startswith(("//", "/*")):
                yield at, "JSON has no comments; put the text in a 'doc' or '$comment' field"
                continue
            if token in ("]", "}"):
                if last == ",":
                    yield last_at, f"JSON allows no comma before '{token}'"
                del path[-1:]
            elif token == ",":
                if path and isinstance(path[-1], int):
                    path[-1] += 1
            elif path and isinstance(path[-1], str) and last in ("{", ",") and token[0] == '"':
                path[-1] = _unquote(token)
                if self._offsets.setdefault((tuple(path), True), at) != at:
                    first = self._line_column(self._offsets[tuple(path), True])[0]
                    yield at, f"duplicate key {token}; it first stands on line {first}"
            elif token != ":":
                self._offsets[tuple(path), False] = at
                if token in ("[", "{"):
                    path.append(0 if token == "[" else "")
                    if len(path) > MAX_DEPTH:
                        yield at, f"values nest deeper than {MAX_DEPTH} levels"
                        return
                elif _unusable_number(token):
                    yield at, f"{token[:_MAX_NUMBER]} is not a finite number of at most {_MAX_NUMBER} characters"
            last, last_at = token, at


def dumps(value: Any, indent: int = 0, used: int = 0) -> str:
    """JSON as people write it: a list or an object is on one line if it fits. `used` columns come before it."""
    text = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, list | dict) or indent + used + len(text) < 120:
        return text
    keys = [f"{json.dumps(key)}: " for key in value] if isinstance(value, dict) else [""] * len(value)
    items = zip(keys, value.values() if isinstance(value, dict) else value, strict=True)
    lines = [" " * (indent + 2) + key + dumps(item, indent + 2, len(key)) for key, item in items]
    return f"{text[0]}\n" + ",\n".join(lines) + f"\n{' ' * indent}{text[-1]}"


def _unquote(token: str) -> str:
    try:
        return str(json.loads(token)) if "\\" in token else token[1:-1]
    except json.JSONDecodeError:
        return token


def _unusable_number(token: str) -> bool:
    try:
        return token[0] != '"' and (not math.isfinite(float(token)) or len(token) > _MAX_NUMBER)
    except ValueError:
        return False


def _locate(value: Any, where: Where) -> Any:
    if isinstance(value, str):
        return located(value, where)
    if isinstance(value, list):
        return [_locate(item, where / index) for index, item in enumerate(value)]
    if isinstance(value, dict):
        node = Node((located(key, where.at_key(key)), _locate(value[key], where / key)) for key in sorted(value))
        node.where = where
        return node
    return value
