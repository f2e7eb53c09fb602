"""What `opwright tune` found for an adapter, and its file in the user's cache folder."""

from __future__ import annotations

import dataclasses
import hashlib
import logging
import math
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from opwright._files import read_json, write_json
from opwright._version import VERSION
from opwright.errors import InputFileError
from opwright.plans.core import Candidate, Offer
from opwright.runtime.backends.protocol import Adapter

C = TypeVar("C", bound=Candidate)
FORMAT = 1
WIDE = 2.0
"""The `slack` with which planners offer candidates for timing."""
_MOST_CORES = 1 << 16


@dataclass(frozen=True)
class Choice:
    """The fastest candidate at one size of a bucket. At another, it stands for the most similar one."""

    kind: str
    cores: int
    """The core count for which its planner offered it."""
    fields: Mapping[str, float]

    @classmethod
    def of(cls, candidate: Candidate, cores: int) -> Choice:
        return cls(type(candidate).__name__, cores, _numbers(candidate))

    def distance(self, candidate: Candidate) -> float:
        pairs = ((value, self.fields.get(name, value)) for name, value in _numbers(candidate).items())
        return sum(abs(math.log1p(abs(one)) - math.log1p(abs(other))) for one, other in pairs)


@dataclass(frozen=True)
class Tuning:
    """With the adapter and the runtime, this decides which kernels run, and so the bits of their results."""

    adapter: str
    cores: int
    choices: Mapping[str, Choice] = field(default_factory=dict)

    def choose(self, op: str, offer: Offer[C]) -> C:
        """Always one that the planner offers for this very problem, so no file can make a result wrong."""
        if choice := self.choices.get(bucket(op, offer)):
            alike = (one for one in offer.again(cores=choice.cores, slack=WIDE) if type(one).__name__ == choice.kind)
            return min(alike, key=choice.distance, default=offer[0])
        return offer[0]

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **dataclasses.asdict(self)}

    @classmethod
    def from_json(cls, saved: Any) -> Tuning:
        """Raises ValueError if it is not what `to_json` gives."""
        try:
            if saved["format"] != FORMAT:
                raise ValueError(f"its format is {saved['format']!r}, not {FORMAT}")
            choices = {
                key: Choice(one["kind"], _cores(one["cores"]), {name: float(x) for name, x in one["fields"].items()})
                for key, one in saved["choices"].items()
            }
            return cls(saved["adapter"], _cores(saved["cores"]), choices)
        except (AttributeError, KeyError, OverflowError, TypeError) as error:
            raise ValueError(f"it is damaged ({error!r})") from None


def _cores(value: object) -> int:
    if type(value) is not int or not 0 < value <= _MOST_CORES:
        raise ValueError(f"{value!r} is not a count of cores")
    return value


def _numbers(candidate: Any) -> dict[str, float]:
    values = {one.name: getattr(candidate, one.name) for one in dataclasses.fields(candidate)}
    return {name: float(value) for name, value in values.items() if isinstance(value, int | float)}


def bucket(op: str, offer: Offer[Any]) -> str:
    """Names the problems that share a choice: sizes past 8 are rounded to two steps in each doubling."""

    def rounded(value: object) -> object:
        if type(value) is int and value > 8:
            return round(2 ** (round(2 * math.log2(value)) / 2))
        return tuple(map(rounded, value)) if isinstance(value, tuple) else value

    units = " on matrix units" * any(one.requires == "matrix" for one in offer)
    return f"{op} {offer.planner}({', '.join(str(rounded(value)) for value in offer.problem)}){units}"


def name_of(adapter: Adapter) -> str:
    return f"{adapter.name}, {adapter.api}, {adapter.runtime}"


def cache_folder() -> Path:
    if named := os.environ.get("OPWRIGHT_CACHE"):
        return Path(named)
    usual = {"win32": "~/AppData/Local", "darwin": "~/Library/Caches"}.get(sys.platform, "~/.cache")
    variable = "LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME"
    return Path(os.environ.get(variable) or os.path.expanduser(usual)) / "opwright"


def path_for(adapter: Adapter, settings: object) -> Path:
    """One for each adapter, driver and set of `settings`."""
    digest = hashlib.sha256(repr((adapter.driver, settings)).encode()).hexdigest()[:12]
    return cache_folder() / "tuning" / f"{re.sub(r'[^a-z0-9]+', '-', name_of(adapter).lower())[:100]}.{digest}.json"


def save(tuning: Tuning, path: Path, driver: str) -> None:
    write_json(path, {"opwright": VERSION, "driver": driver, **tuning.to_json()})


def load(path: Path, adapter: Adapter) -> Tuning | None:
    """None if there is no file, or with a note if it cannot be used."""
    try:
        if not os.path.lexists(path):
            if any(path.parent.glob(f"{path.name.partition('.')[0]}.*.json")):
                raise ValueError("this adapter was tuned only with another driver or other settings")
            return None
        saved = read_json(path)
        if saved.get("opwright") != VERSION:
            raise ValueError(f"{path} is for another version of opwright")
        if (tuning := Tuning.from_json(saved)).adapter != name_of(adapter):
            raise ValueError(f"{path} is for another adapter")
        return tuning
    except (InputFileError, OSError, ValueError) as error:
        logging.getLogger("opwright").warning("opwright: running untuned (%s); `opwright tune` mends that", error)
        return None
