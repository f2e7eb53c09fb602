"""The choice among an op's variants, which the verifier can override."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from opwright.errors import LimitError
from opwright.plans import Candidate

C = TypeVar("C", bound=Candidate)

_forced: dict[str, str] = {}
_taken: set[tuple[str, str]] = set()


def pick(op: str, candidates: Sequence[C]) -> C:
    """A planner's best guess, unless a variant of the op is forced and it has a candidate for that."""
    if _forced and op in _forced:
        for candidate in candidates:
            if choose(op, candidate.variant, False):
                return candidate
    if not candidates:
        raise LimitError(f"{op}: none of its kernels fits this problem into the adapter's limits")
    return candidates[0]


def choose(op: str, variant: str, preferred: bool) -> bool:
    """Whether to take a variant whose needs are met: its `when`, unless a variant of the op is forced."""
    if not _forced or op not in _forced:
        return preferred
    if _forced[op] == variant:
        _taken.add((op, variant))
    return _forced[op] == variant


@contextlib.contextmanager
def forcing(op: str, variant: str) -> Iterator[Callable[[], bool]]:
    """Take one variant of an op wherever its needs allow, else the last. Yields a test of whether it was taken."""
    _forced[op] = variant
    _taken.discard((op, variant))
    try:
        yield lambda: (op, variant) in _taken
    finally:
        del _forced[op]
