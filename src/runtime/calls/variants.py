"""The choice among an op's variants, which a tuning or the verifier can override."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from opwright.errors import LimitError
from opwright.plans.core import Candidate, Offer
from opwright.runtime.device import current

C = TypeVar("C", bound=Candidate)

_forced: dict[str, _Forced] = {}
_deciders: list[Callable[[str, Offer[Any]], Any]] = []
verifying: list[str] = []
"""The ops that the verifier is calling. While there is one, composites check their results against their entries."""


@dataclass
class _Forced:
    name: str
    index: int
    found: int = 0
    """The most candidates of that name that a call has had."""


def pick(op: str, candidates: Sequence[C]) -> C:
    """The tuned choice or the planner's first, unless a variant or kind that has a candidate is forced on the op."""
    if _forced and (forced := _forced.get(op)):
        matches = [one for one in candidates if forced.name in (one.variant, type(one).__name__)]
        forced.found = max(forced.found, len(matches))
        candidates = matches[forced.index :] or matches or candidates
    if not candidates:
        raise LimitError(f"{op}: none of its kernels fits this problem into the adapter's limits")
    if _deciders and isinstance(candidates, Offer):
        return cast("C", _deciders[-1](op, candidates))
    if (tuning := current().tuning).choices and isinstance(candidates, Offer):
        if op not in candidates.chosen:
            candidates.chosen[op] = tuning.choose(op, candidates)
        return cast("C", candidates.chosen[op])
    return candidates[0]


@contextlib.contextmanager
def deciding(decide: Callable[[str, Offer[Any]], Any]) -> Iterator[None]:
    """Let `decide` pick for each op and its planner's offer, in place of the tuning."""
    _deciders.append(decide)
    try:
        yield
    finally:
        _deciders.remove(decide)


def choose(op: str, variant: str, preferred: bool) -> bool:
    """Whether to take a variant whose needs are met: its `when`, unless a variant of the op is forced."""
    if not _forced or op not in _forced:
        return preferred
    _forced[op].found |= _forced[op].name == variant
    return _forced[op].name == variant


@contextlib.contextmanager
def forcing(op: str, name: str, index: int = 0) -> Iterator[Callable[[], int]]:
    """Take a variant of an op, or a kind of candidate by its class's name, wherever it is right.

    `index` picks among several such candidates. Yields a function that says how many there were: 0 if none was taken.
    """
    forced = _forced[op] = _Forced(name, index)
    try:
        yield lambda: forced.found
    finally:
        del _forced[op]
