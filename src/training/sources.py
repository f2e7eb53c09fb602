"""Which of the files that `--data` names are trained on, held out, or left."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from opwright.errors import InputFileError
from opwright.training import folder
from opwright.training.documents import RECORD_SUFFIXES, UNSUPPORTED_SUFFIXES

_TEXT_SUFFIXES = (".txt", ".text", ".md", ".markdown", ".rst", ".raw")
_NOT_DATA = re.compile(
    r"(readme|licen[cs]e|copying)([._-].*)?\.(md|rst|txt)|readme|licen[cs]e|copying"
    r"|dataset_(infos?|dict)\.json|thumbs\.db|desktop\.ini|.*(~|\.(bak|backup|old|orig|tmp|swp))"
)
_SPLIT = "(?P<train>train(ing)?)|(?P<valid>val(id(ation)?)?|dev|eval)|(?P<test>test(ing)?)"
_SHARD_OF_SPLIT = re.compile(rf"(.*\.)?({_SPLIT})([-_.]?\d+(-of-\d+)?(-[0-9a-f]+)?)?")
_WORD_OF_SPLIT = re.compile(rf"(?<![a-z])({_SPLIT})(?![a-z])")
_MOST_LISTED = 8


@dataclass
class Sources:
    train: list[Path] = field(default_factory=list)
    held_out: list[Path] = field(default_factory=list)
    left: list[Path] = field(default_factory=list)

    def listing(self) -> Iterator[str]:
        for heading, paths in (("Files used", self.train), ("Held out", self.held_out), ("Files left", self.left)):
            if paths:
                more = f" and {len(paths) - _MOST_LISTED:,} more" * (len(paths) > 2 * _MOST_LISTED)
                yield f"{heading}: {', '.join(map(str, paths[:_MOST_LISTED] if more else paths))}{more}"


def find(paths: Sequence[Path], out: Path) -> Sources:
    """A file that is named is trained on, whatever it is called. No file is opened, since it may be a pipe."""
    sources = Sources()
    try:
        for path in paths:
            if path.is_dir():
                _choose(path, out, sources)
            else:
                path.stat()
                sources.train.append(path)
    except OSError as error:
        raise InputFileError(f"cannot read {error.filename}: {error.strerror}") from None
    return sources


def _choose(root: Path, out: Path, sources: Sources) -> None:
    """Of the files that belong to no other split, those that are most plainly meant for training are taken."""
    if root.resolve() == out.resolve() or (root / folder.CHECKPOINT).exists():
        raise InputFileError(f"{root} is a run's folder, and a run is not data; name the files, or another --out")
    left: list[Path] = []
    splits: dict[str, dict[Path, tuple[int, int]]] = {"train": {}, "valid": {}, "test": {}}
    for path in _walk(root, {root.resolve(), out.resolve()}, left):
        split, doubt = _split(path.relative_to(root))
        splits[split][path] = doubt, _kind(path)
    if not splits["train"]:
        raise InputFileError(f"{root}: the folder has no files to train on; name a file to have it used")
    for split, chosen in (("train", sources.train), ("valid", sources.held_out)):
        best = min(splits[split].values(), default=None)
        for path, rank in splits[split].items():
            (chosen if rank == best else left).append(path)
    sources.left += sorted([*left, *splits["test"]])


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
    suffix = path.suffix.lower()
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
