"""PyTorch's functions that are a few calls of other ops."""

from __future__ import annotations

import numpy as np

from opwright.references import Array
from opwright.references.creation import rand_exponential


def atanh(input: Array) -> Array:
    return np.arctanh(input)


def logit(input: Array, eps: float | None) -> Array:
    p = input if eps is None else np.clip(input, eps, 1 - eps)
    return np.log(p) - np.log1p(-p)


def xlogy(input: Array, other: Array) -> Array:
    return np.where((input == 0) & ~np.isnan(other), 0, input * np.log(other))


def diff(input: Array, n: int, dim: int, prepend: Array, append: Array) -> Array:
    return np.diff(np.concatenate([x for x in (prepend, input, append) if x is not None], dim) if n else input, n, dim)


def trace(input: Array) -> Array:
    return np.trace(input)


def fill_diagonal_(input: Array, fill_value: float) -> Array:
    return np.where(np.eye(len(input), input.shape[1], dtype=bool), fill_value, input)


def tensor_split(input: Array, indices_or_sections: Array, dim: int) -> Array:
    return tuple(np.array_split(input, indices_or_sections, dim))


def atleast_1d(input: Array) -> Array:
    return np.atleast_1d(input)


def atleast_2d(input: Array) -> Array:
    return np.atleast_2d(input)


def gumbel_softmax(logits: Array, tau: float, dim: int, random_key: int) -> Array:
    """The soft draw."""
    noisy = (logits - np.log(rand_exponential(logits.shape, random_key))) / tau
    weights = np.exp(noisy - noisy.max(dim, keepdims=True, initial=-np.inf))
    return weights / weights.sum(dim, keepdims=True)
