"""Records from CSV and TSV as spreadsheets save them, from Parquet, and from Python."""

from __future__ import annotations

import csv
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from opwright._files import optional_package
from opwright.errors import InputFileError
from opwright.training import records, values
from opwright.training.columns import Columns
from opwright.training.report import Report

_SEPARATORS = ",;\t|"
_ONE_COLUMN = "\x1f"  # the separator of a table that has none, so that a text keeps its commas
_MOST_TITLE_LINES, _LONGEST_HEADER = 20, 1 << 16
_LONGEST_CELL = (1 << 31) - 1
_MESSAGES = re.compile(r"""\s*\[?\s*\{\s*["'](role|content|from|value)["']\s*:""")
_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class Header:
    line: int
    """How many lines stand above it."""
    names: list[str]
    separator: str
    spaced: bool
    """Whether a space follows each separator, and so is no part of a cell."""


def find_header(start: str, columns: Columns) -> Header | None:
    """Of a file's first lines and the separators, the pair that names the most fields, if those make a record."""
    found: list[tuple[int, Header]] = []
    lines = [line[:_LONGEST_HEADER] for line in start.split("\n", _MOST_TITLE_LINES + 1)[: _MOST_TITLE_LINES + 1]]
    for number, line in enumerate(lines):
        for separator in (_ONE_COLUMN, *_SEPARATORS):
            names = _names(next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
            fields = {field for name in names if (field := columns.field(name)) in records.FIELDS}
            # One name alone, below rows of several cells, may be a cell that happens to say "text".
            marks = _SEPARATORS if len(names) == 1 else separator
            below_rows = any(mark in above.strip(_SEPARATORS + " ") for above in lines[:number] for mark in marks)
            if records.is_whole(fields) and not (len(fields) == 1 and below_rows):
                spaced = separator in ",;|" and line.count(separator) == line.count(separator + " ")
                found.append((len(fields), Header(number, names, separator, spaced)))
    return max(found, key=lambda pair: pair[0])[1] if found else None


def is_plainly_one(header: Header, start: str) -> bool:
    """For a file that may be prose: it has a tab or several fields, and the next line has the separator too."""
    below = start.split("\n", header.line + 2)[header.line + 1 : header.line + 2]
    told = header.separator == "\t" or len(records.FIELDS.intersection(header.names)) > 1
    return told and not header.spaced and any(header.separator in line for line in below)


def _names(cells: Sequence[str]) -> list[str]:
    names = [cell.replace("\ufeff", "").strip().lower() for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


def no_header(path: Path, start: str) -> InputFileError:
    lines = (line for line in start.split("\n")[:_MOST_TITLE_LINES] if line.strip(_SEPARATORS + " "))
    return InputFileError(
        f"{path}: no header among its first lines names the columns of a record (it begins {next(lines, '')[:60]!r}). "
        f"A record needs {records.NEEDS}; {records.RENAMING}"
    )


def from_csv(path: Path, lines: Iterator[str], header: Header, report: Report) -> Iterator[tuple[str, Any]]:
    """An empty cell is no field. Empty rows, and the header again where files were joined, are passed over."""
    if title := [line for line in itertools.islice(lines, header.line) if line.strip(_SEPARATORS + ' "\n')]:
        report.notes.append(f"Lines left above the header of {path}: {len(title)}, from {title[0].strip()[:40]!r}")
    next(lines)
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=header.spaced, strict=True)
    names = [name or f"column {number}" for number, name in enumerate(header.names, 1)]
    while True:
        where = f"{path}:{header.line + reader.line_num + 2}"
        limit = csv.field_size_limit(_LONGEST_CELL)
        try:
            cells = next(reader, None)
        except csv.Error as error:
            remedy = 'a cell that holds a quote must be in quotes, with each of its own doubled: "a ""b"" c"'
            raise InputFileError(f"{where}: not valid CSV ({error}); {remedy}") from None
        finally:
            csv.field_size_limit(limit)
        if cells is None:
            return
        if any(map(str.strip, cells[len(names) :])):
            remedy = f"put a cell that holds {header.separator!r} in quotes, or name every column"
            raise InputFileError(f"{where}: the row has {len(cells)} cells, and the header {len(names)}; {remedy}")
        if any(map(str.strip, cells)) and _names(cells) != header.names:
            pairs = zip(names, cells, strict=False)
            yield where, values.json_object([(name, _cell(where, name, cell)) for name, cell in pairs])


def _cell(where: str, name: str, text: str) -> Any:
    """Messages are written in a cell as JSON."""
    if name == "weight" and text.strip() in ("1", "1.0", "1,0"):
        return 1
    if name == "text" or not _MESSAGES.match(text):
        return text or None
    try:
        found = json.loads(text, object_pairs_hook=values.json_object)
    except (ValueError, RecursionError):
        raise InputFileError(f"{where}: {name} looks like messages, but is not JSON; save it with json.dumps") from None
    return found if isinstance(found, list) or name in ("chosen", "rejected") else text


def from_parquet(path: Path, file: IO[bytes]) -> Iterator[tuple[str, Any]]:
    arrow = optional_package("pyarrow", "parquet", f"reading {path}")
    parquet = optional_package("pyarrow.parquet", "parquet", f"reading {path}")
    try:
        table = parquet.ParquetFile(file)
        if len(set(names := table.schema_arrow.names)) < len(names):
            raise InputFileError(f"{path}: two of its columns have one name; keep one")
        rows = (row for batch in table.iter_batches(_ROWS_AT_ONCE) for row in batch.to_pylist())
        yield from from_python(f"{path}, row", rows, from_arrow=True)
    except (arrow.ArrowException, OSError) as error:
        if isinstance(error, TimeoutError):  # a signal handler's; pyarrow's own have no errno to tell them by
            raise
        raise InputFileError(f"{path}: not a Parquet file, or a damaged one ({error})") from None


def from_python(name: str, rows: Iterable[Any], from_arrow: bool) -> Iterator[tuple[str, Any]]:
    """Each as if it had been saved as JSON, with NaN for null, as pandas has it.

    Arrow gives an object the keys of all the others in its column, as nulls. Those are dropped at any depth, or a tool
    call would be learnt with every other call's arguments.
    """
    hook = (lambda found: {key: x for key, x in found.items() if x is not None}) if from_arrow else None
    for number, row in enumerate(rows, 1):
        try:
            record = json.loads(json.dumps(row, default=_plain), parse_constant=lambda _: None, object_hook=hook)
        except (TypeError, ValueError, RecursionError) as error:
            raise InputFileError(f"{name} {number}: it cannot be written as JSON ({error})") from None
        yield f"{name} {number}", {**dict.fromkeys(row), **record} if isinstance(row, dict) and from_arrow else record


def _plain(value: Any) -> Any:
    """What JSON has no form for, such as a date or an image, may stand in a field that is left."""
    if isinstance(value, Mapping):
        return dict(value)
    return value.tolist() if hasattr(value, "tolist") else {"Python": type(value).__name__}
