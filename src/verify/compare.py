"""Compares device results with float64 ones."""

from __future__ import annotations

from typing import Any

import numpy as np

from opwright.runtime.dtypes import DType

TOLERANCES = {"float32": 2e-5, "float16": 2e-3, "bfloat16": 1.6e-2}
"""An element may be off by this much of the sum of its own size and the largest element's."""
RACE = "Look for a race: a missing barrier, two stores to one place, or memory that is read before it is written"


class Mismatch(AssertionError):
    """The device and the entry disagree."""


def compare(what: str, actual: Any, expected: Any, precision: DType) -> None:
    expected = np.asarray(expected)
    if actual.shape != expected.shape:
        raise Mismatch(f"{what} has the shape {list(actual.shape)}; the reference gives {list(expected.shape)}")
    if actual.dtype.kind != expected.dtype.kind:
        raise Mismatch(f"{what} is {actual.dtype}; the reference gives {expected.dtype}")
    if actual.dtype.kind == "f":
        # A few sums say little of the size of their terms, which are about one.
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1.0 if expected.size < 8 else 1e-3)
        with np.errstate(invalid="ignore"):
            excess = np.abs(actual - expected) / (TOLERANCES[precision.name] * (np.abs(expected) + scale))
        agree = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        excess = np.where(agree, 0, np.nan_to_num(excess, nan=np.inf))
    else:
        excess = 2.0 * (actual != expected)
    if np.any(excess > 1):
        worst = np.unravel_index(np.argmax(excess), excess.shape)
        hint = "; it was never written, or comes from reading past an input" if np.isnan(actual[worst]) else ""
        raise Mismatch(
            f"{what}: {np.sum(excess > 1)} of {excess.size} elements are wrong; the worst, at {list(map(int, worst))}, "
            f"is {actual[worst]:.7g} and should be {expected[worst]:.7g}{hint}"
        )
