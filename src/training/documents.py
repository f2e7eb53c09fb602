"""The user's data files, read a piece at a time: plain text, JSON Lines, or a JSON array of records."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

from opwright.errors import InputFileError
from opwright.training import records
from opwright.training.records import Document, Text
from opwright.training.report import Report

RECORD_SUFFIXES = (".jsonl", ".ndjson", ".json")
UNSUPPORTED_SUFFIXES = (
    *(".csv", ".tsv", ".parquet", ".arrow", ".pdf", ".docx", ".xlsx"),
    *(".gz", ".zip", ".zst", ".xz", ".bz2"),
)
_BLOCK = 1 << 16
_DECODER = json.JSONDecoder(object_pairs_hook=records.json_object)
_OPENS_A_RECORD = re.compile(r'\s*(\[\s*)?\{\s*"')
_NAMES_A_KEY = re.compile(rf'"({"|".join(records.FORMS)})"\s*:')
_BETWEEN_WORDS = re.compile(r"(?s:.*)(?<=\S)(?= \w)")
_SPACE = re.compile(r"[\s\ufeff]*")  # files that were joined end to end keep their byte-order marks


def read(paths: Sequence[Path], report: Report) -> Iterator[Document]:
    """Every document of these files. Each is opened once and read in order, so it may be a pipe."""
    for path in paths:
        suffix = path.suffix.lower()
        if suffix in UNSUPPORTED_SUFFIXES:
            raise InputFileError(f"{path}: {path.suffix} files are not supported; use text, JSON Lines or a JSON array")
        try:
            with path.open("rb") as raw:
                encoding = json.detect_encoding(raw.peek(4)[:4])
                with io.TextIOWrapper(raw, encoding, "surrogateescape" if "8" in encoding else "strict") as file:
                    cursor = _Cursor(path, file, start := file.read(_BLOCK))
                    if suffix in RECORD_SUFFIXES or (
                        _OPENS_A_RECORD.match(start) and (not suffix or _NAMES_A_KEY.search(start))
                    ):
                        yield from records.documents(_records(cursor), report)
                    else:
                        yield from _plain_text(cursor)
        except OSError as error:
            raise InputFileError(f"cannot read {path}: {error.strerror}") from None
        except UnicodeError:
            raise InputFileError(f"{path}: not {encoding.upper()} text; save the file as UTF-8") from None


def pieces(text: str) -> Iterator[str]:
    """A text in parts that are cheap to tokenize; at least one."""
    start = 0
    while len(text) - start > 2 * _BLOCK:
        cut = _BETWEEN_WORDS.match(text, start + 1, start + _BLOCK)
        yield text[start : (start := cut.end() if cut else start + _BLOCK)]
    yield text[start:]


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
        if bad := records.SURROGATE.search(self.text, len(self.text) - len(more)):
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


def _records(cursor: _Cursor) -> Iterator[tuple[str, Any]]:
    if cursor.peek() != "[":
        while cursor.peek():
            yield cursor.where(), _value(cursor, in_array=False)
        return
    mark = cursor.take(cursor.at + 1)
    if cursor.peek() == "]":
        mark = cursor.take(cursor.at + 1)
    while mark != "]":
        cursor.peek()
        yield cursor.where(), _value(cursor, in_array=True)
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
