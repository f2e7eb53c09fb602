"""Constant tables, built on the host in float64."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray


def rotary_frequencies(head_dim: int, theta_base: float, scaling: tuple[float, ...]) -> NDArray[np.int32]:
    """Turns per position as 64-bit fractions: a row of high words, then a row of low words."""
    turns = theta_base ** (-np.arange(0, head_dim, 2) / head_dim) / (2 * np.pi)
    if scaling:
        factor, *bands = scaling
        # Features that turn often within the original length keep their speed, and those between the bands blend.
        kept = np.interp(turns * bands[2], bands[:2], (0, 1)) if bands else 0
        turns = turns * (kept + (1 - kept) / factor)
    low, high = np.modf(turns % 1.0 * 2.0**32)
    return np.stack([high, low * 2.0**32]).astype(np.uint32).view(np.int32)


def integers(values: tuple[int, ...]) -> NDArray[np.int32]:
    return np.array(values, np.int32)
