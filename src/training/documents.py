"""The user's data files, read a piece at a time: plain text, or records in JSON or in a table."""

from __future__ import annotations

import contextlib
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from opwright.errors import InputFileError
from opwright.training import records, tables, values
from opwright.training.columns import Columns
from opwright.training.records import Document, Text
from opwright.training.report import Report

JSON_SUFFIXES, TABLE_SUFFIXES = (".jsonl", ".ndjson", ".json"), (".csv", ".tsv")
RECORD_SUFFIXES = (*JSON_SUFFIXES, ".parquet", *TABLE_SUFFIXES)
UNSUPPORTED_SUFFIXES = (
    ".arrow",
    ".pdf",
    ".docx",
    ".xlsx",
    ".xls",
    ".ods",
    ".zip",
    ".tar",
    ".tgz",
    ".zst",
    ".xz",
    ".bz2",
)
_BLOCK = 1 << 16
_DECODER = json.JSONDecoder(object_pairs_hook=values.json_object)
_OPENS_A_RECORD = re.compile(r'\s*(\[\s*)?\{\s*"')
_NAMES_A_KEY = re.compile(rf'"({"|".join(records.FORMS)})"\s*:')
_BETWEEN_WORDS = re.compile(r"(?s:.*)(?<=\S)(?= \w)")
_SPACE = re.compile(r"[\s\ufeff]*")  # files that were joined end to end keep their byte-order marks


@dataclass(frozen=True)
class Records:
    """Data that Python passes."""

    name: str
    rows: Iterable[Any]
    from_arrow: bool

    def __str__(self) -> str:
        return f"{self.name} from Python"


Source = Path | Records


def unzipped(path: Path) -> Path:
    """The name that tells its format."""
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def read(sources: Sequence[Source], report: Report, columns: Sequence[str] = ()) -> Iterator[Document]:
    """Every document of these files. Each is opened once and, but for Parquet, read in order, so it may be a pipe."""
    renamed = Columns(columns, records.FIELDS)
    for source in sources:
        if isinstance(source, Records):
            rows = tables.from_python(f"{source.name}, record", source.rows, source.from_arrow)
            yield from records.documents(rows, report, renamed)
        else:
            yield from _file(source, report, renamed)
    renamed.check_seen(sources[0] if len(sources) == 1 else "the data")


def _file(path: Path, report: Report, columns: Columns) -> Iterator[Document]:
    suffix = unzipped(path).suffix.lower()
    if suffix in UNSUPPORTED_SUFFIXES:
        raise InputFileError(f"{path}: {suffix} files are not supported; use text, JSON Lines, JSON, CSV or Parquet")
    try:
        with contextlib.ExitStack() as stack:
            raw: Any = stack.enter_context(path.open("rb"))
            if raw.peek(2)[:2] == b"\x1f\x8b":
                raw = stack.enter_context(gzip.open(raw))
            if suffix == ".parquet":
                yield from records.documents(tables.from_parquet(path, raw), report, columns)
                return
            encoding = json.detect_encoding(raw.peek(4)[:4])
            file = stack.enter_context(
                io.TextIOWrapper(raw, encoding, "surrogateescape" if "8" in encoding else "strict")
            )
            yield from _text_file(_Cursor(path, file, file.read(_BLOCK)), suffix, report, columns)
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputFileError(f"{path}: a damaged gzip file ({error})") from None
    except OSError as error:
        if error.errno is None:  # not the system's, but such as a signal handler's TimeoutError
            raise
        raise InputFileError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise InputFileError(f"{path}: not {encoding.upper()} text; save the file as UTF-8") from None


def _text_file(cursor: _Cursor, suffix: str, report: Report, columns: Columns) -> Iterator[Document]:
    """Where the name does not tell, as a pipe's and that of a spreadsheet saved as text do not, its start does."""
    start = cursor.text
    if suffix in JSON_SUFFIXES or (
        _OPENS_A_RECORD.match(start) and (not suffix or columns or _NAMES_A_KEY.search(start))
    ):
        return records.documents(_records(cursor), report, columns)
    header = (
        tables.find_header(start, columns) if suffix in (*TABLE_SUFFIXES, ".txt", "") and not report.lenient else None
    )
    if header and (suffix in TABLE_SUFFIXES or columns or tables.is_plainly_one(header, start)):
        return records.documents(tables.from_csv(cursor.path, cursor.lines(), header, report), report, columns)
    if suffix in TABLE_SUFFIXES:
        raise tables.no_header(cursor.path, start)
    return _plain_text(cursor)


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
        if bad := values.SURROGATE.search(self.text, len(self.text) - len(more)):
            raise InputFileError(f"{self.where(bad.start())}: not UTF-8 text; save the file as UTF-8")

    def read_more(self) -> bool:
        self._add(more := self._file.read(max(_BLOCK, len(self.text) - self.at)))
        return bool(more)

    def take(self, end: int) -> str:
        taken, self.at = self.text[self.at : end], end
        self.line += taken.count("\n")
        return taken

    def lines(self) -> Iterator[str]:
        while True:
            if (end := self.text.find("\n", self.at)) >= 0:
                yield self.take(end + 1)
            elif not self.read_more():
                yield from filter(None, [self.take(len(self.text))])
                return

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
