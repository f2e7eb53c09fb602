"""The user's data files, read a piece at a time: plain text, JSON Lines, or a JSON array of records."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from opwright.errors import InputFileError

_BLOCK = 1 << 16
_KEYS = ("text", "prompt", "completion", "messages")
_ROLES = ("system", "developer", "user", "assistant", "tool", "function", "ipython")
_RECORD_SUFFIXES = (".jsonl", ".ndjson", ".json")
_OTHER_SUFFIXES = (".csv", ".tsv", ".parquet", ".arrow", ".gz", ".zip", ".zst", ".xz", ".bz2", ".pdf", ".docx", ".xlsx")
_OPENS_A_RECORD = re.compile(r'\s*(\[\s*)?\{\s*"')
_NAMES_A_KEY = re.compile(rf'"({"|".join(_KEYS)})"\s*:')
_BETWEEN_WORDS = re.compile(r"(?s:.*)(?<=\S)(?= \w)")
_SURROGATE = re.compile("[\ud800-\udfff]")
_SPACE = re.compile(r"[\s\ufeff]*")  # files that were joined end to end keep their byte-order marks


@dataclass(frozen=True)
class Text:
    """A document, or a piece of a long one."""

    where: str
    text: str
    opens: bool = True
    closes: bool = True


@dataclass(frozen=True)
class Completion:
    where: str
    prompt: str
    completion: str


@dataclass(frozen=True)
class Chat:
    where: str
    messages: list[dict[str, Any]]
    first_answer: int = 0
    """The assistant's messages before this one are only context."""
    tools: Any = None


Document = Text | Completion | Chat


def read(paths: Sequence[Path]) -> Iterator[Document]:
    """Every document of these files, and of all that the folders hold."""
    for path in [file for given in paths for file in _files(given)]:
        if path.suffix.lower() in _OTHER_SUFFIXES:
            raise InputFileError(f"{path}: {path.suffix} files are not supported; use text, JSON Lines or a JSON array")
        try:
            with path.open("rb") as raw:
                encoding = json.detect_encoding(raw.peek(4)[:4])
                with io.TextIOWrapper(raw, encoding, "surrogateescape" if "8" in encoding else "strict") as file:
                    start = file.read(_BLOCK)
                    records = _OPENS_A_RECORD.match(start) and _NAMES_A_KEY.search(start)
                    reader = _records if records or path.suffix.lower() in _RECORD_SUFFIXES else _plain_text
                    yield from reader(_Cursor(path, file, start))
        except OSError as error:
            raise InputFileError(f"cannot read {path}: {error.strerror}") from None
        except UnicodeError:
            raise InputFileError(f"{path}: not {encoding.upper()} text; save the file as UTF-8") from None


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = [
        p for p in path.rglob("*") if p.is_file() and not any(s.startswith(".") for s in p.relative_to(path).parts)
    ]
    if not found:
        raise InputFileError(f"{path}: the folder has no files")
    return sorted(found)


class _Cursor:
    """A place in a file, with the text that has been read from there on."""

    def __init__(self, path: Path, file: TextIO, start: str) -> None:
        self.path, self._file, self.text, self.at, self.line = path, file, "", 0, 1
        self._add(start)

    def where(self, position: int | None = None) -> str:
        return f"{self.path}:{self.line + self.text.count(chr(10), self.at, self.at if position is None else position)}"

    def _add(self, more: str) -> None:
        self.text, self.at = self.text[self.at :] + more, 0
        if "\0" in more:
            raise InputFileError(f"{self.path}: this is not a text file (it holds zero bytes)")
        if bad := _SURROGATE.search(self.text, len(self.text) - len(more)):
            raise InputFileError(f"{self.where(bad.start())}: not UTF-8 text; save the file as UTF-8")

    def read_more(self) -> bool:
        self._add(more := self._file.read(max(_BLOCK, len(self.text) - self.at)))
        return bool(more)

    def take(self, end: int) -> str:
        taken, self.at = self.text[self.at : end], end
        self.line += taken.count("\n")
        return taken

    def peek(self, skipped: re.Pattern[str] = _SPACE) -> str:
        """Pass what `skipped` matches, and give the next character; nothing at the end of the file."""
        while True:
            match = skipped.match(self.text, self.at)
            self.take(match.end() if match else self.at)
            if self.at < len(self.text) or not self.read_more():
                return self.text[self.at : self.at + 1]


def _plain_text(cursor: _Cursor) -> Iterator[Text]:
    """One document, without the blank lines around it. It is cut between words, where tokenizers cut too."""
    opens = True
    while cursor.peek(re.compile(r"([ \t]*\n)*" if opens else "")):
        where, end = cursor.where(), len(cursor.text) - cursor.at
        if not cursor.read_more():
            if text := cursor.take(len(cursor.text)).rstrip():
                yield Text(where, text, opens)
            elif not opens:
                yield Text(where, "", opens)
            return
        cut = _BETWEEN_WORDS.match(cursor.text, 0, end)
        if end := cut.end() if cut else len(cursor.text[:end].rstrip()):
            yield Text(where, cursor.take(end), opens, closes=False)
            opens = False


def _records(cursor: _Cursor) -> Iterator[Document]:
    if cursor.peek() != "[":
        while cursor.peek():
            yield _document(cursor.where(), _value(cursor, in_array=False))
        return
    mark = cursor.take(cursor.at + 1)
    if cursor.peek() == "]":
        mark = cursor.take(cursor.at + 1)
    while mark != "]":
        cursor.peek()
        yield _document(cursor.where(), _value(cursor, in_array=True))
        if cursor.peek() not in (",", "]"):
            raise InputFileError(f"{cursor.where()}: not valid JSON: a comma or ] must follow a record")
        mark = cursor.take(cursor.at + 1)
    if cursor.peek():
        raise InputFileError(f"{cursor.where()}: there is more after the array of records")


def _value(cursor: _Cursor, in_array: bool) -> Any:
    while True:
        try:
            value, end = _DECODER.raw_decode(cursor.text, cursor.at)
        except json.JSONDecodeError as error:
            # A line that breaks off shows its fault only on the next one.
            where = cursor.where(error.pos if in_array else None)
            cut_short = error.msg.startswith("Unterminated") or error.pos > len(cursor.text) - 16
            if not (cut_short and cursor.read_more()):
                raise InputFileError(f"{where}: not valid JSON: {error.msg.removesuffix(' at')}") from None
        except (RecursionError, ValueError):
            raise InputFileError(
                f"{cursor.where()}: the record is nested too deeply, or holds too long a number"
            ) from None
        else:
            cursor.take(end)
            return value


_DECODER = json.JSONDecoder()


def _document(where: str, record: Any) -> Document:
    if not isinstance(record, dict):
        raise InputFileError(f"{where}: a record must be a JSON object")
    given = {key: record[key] for key in _KEYS if record.get(key) is not None}
    if "messages" in given:
        return _chat(where, _messages(where, given["messages"]), 0, record)
    if "prompt" in given and "completion" in given:
        if not isinstance(given["prompt"], list):
            return Completion(where, *(_string(where, key, given[key]) for key in ("prompt", "completion")))
        context = _messages(where, given["prompt"])
        return _chat(where, context + _messages(where, given["completion"]), len(context), record)
    if "text" in given:
        return Text(where, _string(where, "text", given["text"]))
    keys = ", ".join(key + " (null)" * (record[key] is None) for key in list(record)[:8]) or "none"
    raise InputFileError(f"{where}: a record needs text, or prompt and completion, or messages (its keys: {keys})")


def _string(where: str, name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise InputFileError(f"{where}: {name} must be a string (got {json.dumps(value)[:40]})")
    if _SURROGATE.search(value):
        raise InputFileError(f"{where}: {name} holds half of a surrogate pair, which is not a character")
    return value


def _messages(where: str, value: Any) -> list[dict[str, Any]]:
    if not isinstance(value, list) or not all(isinstance(message, dict) for message in value):
        raise InputFileError(f"{where}: messages must be a list of objects, each with a role and content")
    messages = []
    for number, message in enumerate(value, 1):
        content = "" if message.get("content") is None and message.get("tool_calls") else message.get("content")
        if isinstance(content, list) and all(isinstance(part, dict) and "text" in part for part in content):
            content = "".join(_string(where, f"the text of message {number}", part["text"]) for part in content)
        role = _string(where, f"the role of message {number}", message.get("role")).strip().lower()
        if role not in _ROLES:  # a template would write a misspelt one as it is, and its answers would not be learnt
            raise InputFileError(f"{where}: the role of message {number} is {role!r}, not one of {', '.join(_ROLES)}")
        messages.append(
            {**message, "role": role, "content": _string(where, f"the content of message {number}", content)}
        )
    return messages


def _chat(where: str, messages: list[dict[str, Any]], first: int, record: dict[str, Any]) -> Chat:
    if all(message["role"] != "assistant" for message in messages[first:]):
        raise InputFileError(f"{where}: no message has the role assistant, so there is nothing to learn")
    return Chat(where, messages, first, record.get("tools"))
