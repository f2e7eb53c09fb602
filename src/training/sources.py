"""Which of the files that `--data` names are trained on, held out, or left."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opwright.errors import ArgumentTypeError, InputFileError
from opwright.training import folder
from opwright.training.documents import RECORD_SUFFIXES, TABLE_SUFFIXES, UNSUPPORTED_SUFFIXES, Records, Source, unzipped
from opwright.training.options import FILE

_TEXT_SUFFIXES = (".txt", ".text", ".md", ".markdown", ".rst", ".raw")
_NOT_DATA = re.compile(
    r"(readme|licen[cs]e|copying)([._-].*)?\.(md|rst|txt)|readme|licen[cs]e|copying"
    r"|dataset_(infos?|dict)\.json|thumbs\.db|desktop\.ini|.*(~|\.(bak|backup|old|orig|tmp|swp))"
)
_SPLIT = "(?P<train>train(ing)?)|(?P<valid>val(id(ation)?)?|dev|eval)|(?P<test>test(ing)?)"
_SHARD_OF_SPLIT = re.compile(rf"(.*\.)?({_SPLIT})([-_.]?\d+(-of-\d+)?(-[0-9a-f]+)?)?")
_WORD_OF_SPLIT = re.compile(rf"(?<![a-z])({_SPLIT})(?![a-z])")
_MOST_LISTED = 8


Given = str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | Iterable[Mapping[str, Any]]
"""A file or a folder, several, or records."""


@dataclass
class Sources:
    train: list[Source] = field(default_factory=list)
    held_out: list[Source] = field(default_factory=list)
    left: list[Path] = field(default_factory=list)

    def listing(self) -> Iterator[str]:
        for heading, paths in (("Files used", self.train), ("Held out", self.held_out), ("Files left", self.left)):
            if any(isinstance(path, Path) for path in paths):
                more = f" and {len(paths) - _MOST_LISTED:,} more" * (len(paths) > 2 * _MOST_LISTED)
                yield f"{heading}: {', '.join(map(str, paths[:_MOST_LISTED] if more else paths))}{more}"


def find(data: Given, out: Path, eval_data: Given | None = None) -> Sources:
    """A file that is named is trained on, whatever it is called. No file is opened, since it may be a pipe."""
    if eval_data is None:
        return _find(_listed("data", data), out, "train", [])
    held = _find(_listed("eval_data", eval_data), out, "valid", [])
    found = _find(_listed("data", data), out, "train", held.train)
    left = (path for path in (*found.held_out, *found.left, *held.left) if path not in (*found.train, *held.train))
    return Sources(found.train, held.train, [path for path in dict.fromkeys(left) if isinstance(path, Path)])


def to_evaluate(data: Given) -> Sources:
    """The files are in `train`. Of a folder they are its validation files, or else its test files, or else its data."""
    return _find(_listed("data", data), Path(os.devnull), "valid", [])


def _listed(name: str, data: Given) -> list[Source]:
    if isinstance(data, str | os.PathLike):
        return [Path(data).expanduser()]
    if isinstance(data, Mapping | bytes) or not (isinstance(data, Iterable) or hasattr(data, "__getitem__")):
        advice = '; pass one split, as in data["train"], or a list of records' * isinstance(data, Mapping)
        raise ArgumentTypeError(f"{name} must be paths or an iterable of records (got {type(data).__name__}){advice}")
    rest: Iterator[Any] = iter(data)
    first = list(itertools.islice(rest, 1))
    if first and (isinstance(first[0], os.PathLike) or (isinstance(first[0], str) and isinstance(data, Sequence))):
        return [Path(FILE.checked(f"each of {name}", path)).expanduser() for path in (*first, *rest)]
    return [Records(name, itertools.chain(first, rest), from_arrow=hasattr(data, "features"))]


def _find(given: Sequence[Source], out: Path, wanted: str, taken: Sequence[Source]) -> Sources:
    sources, passed = Sources(), {path.resolve() for path in taken if isinstance(path, Path)}
    try:
        for path in given:
            if isinstance(path, Path) and path.is_dir():
                _choose(path, out, wanted, passed, sources)
                continue
            if isinstance(path, Path):
                path.stat()
            sources.train.append(path)
    except OSError as error:
        if error.errno is None:  # not the system's, but such as a signal handler's TimeoutError
            raise
        raise InputFileError(f"cannot read {error.filename}: {error.strerror}") from None
    return sources


def _choose(root: Path, out: Path, wanted: str, passed: set[Path], sources: Sources) -> None:
    """Of the files that belong to no other split, those that are most plainly meant for training are taken."""
    if root.resolve() == out.resolve() or (root / folder.CHECKPOINT).exists():
        raise InputFileError(f"{root} is a run's folder, and a run is not data; name the files, or another --out")
    left: list[Path] = []
    splits: dict[str, dict[Path, tuple[int, int]]] = {"train": {}, "valid": {}, "test": {}}
    for path in _walk(root, {root.resolve(), out.resolve(), *passed}, left):
        split, doubt = _split(unzipped(path).relative_to(root))
        splits[split][path] = doubt, _kind(path)
    used = "train" if wanted == "train" else next(filter(splits.get, ("valid", "test")), "train")
    if not splits[used]:
        raise InputFileError(f"{root}: the folder has no files to train on; name a file to have it used")
    for split, chosen in ((used, sources.train), ("valid", sources.held_out)):
        ranks = splits.pop(split, {})
        best = min(ranks.values(), default=None)
        kept = _without_copies([path for path, rank in ranks.items() if rank == best])
        chosen += sorted(kept)
        left += ranks.keys() - kept
    sources.left += sorted([*left, *itertools.chain(*splits.values())])


def _without_copies(paths: Sequence[Path]) -> set[Path]:
    """`a.csv` and `a.jsonl.gz` beside `a.jsonl` are taken for the same records, saved another way."""

    def name(path: Path) -> Path:
        plain = unzipped(path)
        return plain.with_name(plain.stem.lower()) if plain.suffix.lower() in RECORD_SUFFIXES else plain

    def order(path: Path) -> tuple[int, bool]:
        suffix = unzipped(path).suffix.lower()
        return (suffix == ".parquet") + 2 * (suffix in TABLE_SUFFIXES), unzipped(path) != path

    first = {name(path): order(path) for path in sorted(paths, key=order, reverse=True)}
    return {path for path in paths if order(path) == first[name(path)]}


def _walk(parent: Path, seen: set[Path], left: list[Path]) -> Iterator[Path]:
    """Links are followed, to each place once."""
    for path in sorted(parent.iterdir()):
        if path.name.startswith(".") or _NOT_DATA.fullmatch(path.name.lower()) or path.name in folder.LOGS:
            left.append(path)
            continue
        path.stat()  # a broken link may be the data
        if path.resolve() in seen or (folder.holds_results(path) if path.is_dir() else not path.is_file()):
            left.append(path)
            continue
        seen.add(path.resolve())
        yield from _walk(path, seen, left) if path.is_dir() else [path]


def _kind(path: Path) -> int:
    """0 for what is read as data, 1 for data that would be refused, and 2 for the rest, such as source code."""
    suffix = unzipped(path).suffix.lower()
    return 0 if suffix in RECORD_SUFFIXES + _TEXT_SUFFIXES else 1 if suffix in UNSUPPORTED_SUFFIXES else 2


def _split(path: Path) -> tuple[str, int]:
    """The split that a file's place names, and how loosely: 0 for `train-01.txt`, 1 for `chat_train.jsonl`, or 2."""
    if _kind(path) < 2 or not path.suffix:
        stem = path.stem.lower()
        exact = (_SHARD_OF_SPLIT.fullmatch(name.lower()) for name in (stem, *reversed(path.parent.parts)))
        loose = path.suffix.lower() in RECORD_SUFFIXES + UNSUPPORTED_SUFFIXES  # train-journeys.txt is only a text
        for doubt, match in enumerate(
            [next(filter(None, exact), None), _WORD_OF_SPLIT.search(stem) if loose else None]
        ):
            if match:
                return next(split for split, word in match.groupdict().items() if word), doubt
    return "train", 2
