"""The ways in which `Attention` can scale its rotary positions, and the rotation that each comes to."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from opwright.runtime.calls import check


@dataclass(frozen=True)
class YaRN:
    """Slows by `factor` the pairs that turn fewer than `beta_slow` times within `original_length`, and keeps those that
    turn more than `beta_fast` times. `attention_factor` multiplies what turns; None means 1 + 0.1 ln(factor).
    """

    factor: float
    original_length: int
    beta_fast: float = 32.0
    beta_slow: float = 1.0
    truncate: bool = True
    attention_factor: float | None = None


@dataclass(frozen=True)
class LongRoPE:
    """Slows each pair by its `short_factor`, or by its `long_factor` in a sequence longer than `original_length`.
    `attention_factor` multiplies what turns; None means sqrt(1 + ln(factor) / ln(original_length)).
    """

    short_factor: Sequence[float]
    long_factor: Sequence[float]
    original_length: int
    factor: float = 1.0
    attention_factor: float | None = None


@dataclass(frozen=True)
class ProportionalRoPE:
    """Only the first `fraction` of the pairs turn, each as it would among all of them, slowed by `factor`."""

    fraction: float
    factor: float = 1.0


Scaling = Sequence[float] | YaRN | LongRoPE | ProportionalRoPE


class Rotation(NamedTuple):
    """The arguments of `rope_packed`. A sequence longer than `switch` has other speeds."""

    theta_base: float
    speeds: tuple[float, ...] = ()
    amplitude: float = 1.0
    long_speeds: tuple[float, ...] = ()
    switch: int | None = None

    def is_long(self, length: int) -> bool:
        return self.switch is not None and length > self.switch

    def speeds_for(self, length: int) -> tuple[float, ...]:
        return self.long_speeds if self.is_long(length) else self.speeds


def rotation(theta_base: float, scaling: Scaling, rotary_dim: int, head_dim: int) -> Rotation:
    if not 0 < rotary_dim <= head_dim or rotary_dim % 2 or head_dim % 2:
        message = "head_dim and rotary_dim must be positive and even, and rotary_dim at most head_dim"
        raise check.failure("Attention", message, rotary_dim=rotary_dim, head_dim=head_dim)
    _require(_positive(theta_base), "theta_base must be finite and positive", theta_base=theta_base)
    pairs = rotary_dim // 2
    if isinstance(scaling, YaRN):
        return _yarn(theta_base, scaling, pairs)
    if isinstance(scaling, LongRoPE):
        return _long_rope(theta_base, scaling, pairs)
    if isinstance(scaling, ProportionalRoPE):
        valid = 0 <= scaling.fraction <= 1 and _positive(scaling.factor)
        _require(valid, "the fraction must be from 0 to 1, and the factor positive", rope_scaling=scaling)
        return Rotation(theta_base, _floats((np.arange(pairs) < int(scaling.fraction * pairs)) / scaling.factor))
    valid = _positive(*scaling) and (scaling[1] < scaling[2] if len(scaling) == 4 else len(scaling) < 2)
    _require(valid, "scaling is one or four positive numbers, with the low factor below the high", rope_scaling=scaling)
    if not scaling and rotary_dim == head_dim:
        return Rotation(theta_base)
    factor, *bands = scaling or (1,)
    # Features that turn often within the original length keep their speed, and those between the bands blend.
    turns = theta_base ** (-np.arange(pairs) / pairs) / (2 * np.pi)
    kept = np.interp(turns * bands[2], bands[:2], (0, 1)) if bands else np.zeros(pairs)
    return Rotation(theta_base, _floats(kept + (1 - kept) / factor))


def _yarn(theta_base: float, yarn: YaRN, pairs: int) -> Rotation:
    valid = theta_base > 1 and _positive(yarn.factor, yarn.original_length, yarn.beta_fast, yarn.beta_slow)
    _require(valid, "YaRN's numbers must be positive, and theta_base above 1", rope_scaling=yarn)
    first, last = (  # the pairs that turn so many times within the original length
        pairs * math.log(yarn.original_length / (2 * math.pi * turns), theta_base)
        for turns in (yarn.beta_fast, yarn.beta_slow)
    )
    if yarn.truncate:
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    slowed = np.clip((np.arange(pairs) - first) / (last - first or 0.001), 0, 1)
    usual = 1 + 0.1 * math.log(max(yarn.factor, 1))
    amplitude = usual if yarn.attention_factor is None else yarn.attention_factor
    return Rotation(theta_base, _floats(1 - slowed + slowed / yarn.factor), amplitude)


def _long_rope(theta_base: float, scaling: LongRoPE, pairs: int) -> Rotation:
    lists = scaling.short_factor, scaling.long_factor
    valid = all(len(factors) == pairs and _positive(*factors) for factors in lists) and scaling.original_length > 1
    _require(valid, f"LongRoPE needs {pairs} positive factors in each list, and a length above 1", rope_scaling=scaling)
    short, long = (_floats(1 / np.array(factors)) for factors in lists)
    usual = math.sqrt(1 + math.log(max(scaling.factor, 1), scaling.original_length))
    amplitude = usual if scaling.attention_factor is None else scaling.attention_factor
    return Rotation(theta_base, short, amplitude, long, scaling.original_length)


def _positive(*numbers: float) -> bool:
    return all(0 < number < math.inf for number in numbers)


def _require(holds: bool, message: str, **values: object) -> None:
    if not holds:
        raise check.failure("Attention", message, "value", **values)


def _floats(values: ArrayLike) -> tuple[float, ...]:
    return tuple(np.asarray(values, float).tolist())
