"""Random fills, and the steps of hand-written optimizers."""

from __future__ import annotations

import numpy as np

from opwright.references import Array, creation, draws


def uniform_(input: Array, from_: float, to: float, random_key: int) -> Array:
    return from_ + (to - from_) * creation.rand(input.shape, random_key)


def normal_(input: Array, mean: float, std: float, random_key: int) -> Array:
    return mean + std * creation.randn(input.shape, random_key)


def exponential_(input: Array, lambd: float, random_key: int) -> Array:
    return creation.rand_exponential(input.shape, random_key) / lambd


def bernoulli_(input: Array, p: Array, random_key: int) -> Array:
    return draws.bernoulli(input, 0.5 if p is None else p, random_key)


def addcmul(input: Array, tensor1: Array, tensor2: Array, value: float) -> Array:
    return input + value * tensor1 * tensor2


def addcdiv(input: Array, tensor1: Array, tensor2: Array, value: float) -> Array:
    return input + value * tensor1 / tensor2


def clamp_min(input: Array, min: Array) -> Array:
    return np.maximum(input, min)


def clamp_max(input: Array, max: Array) -> Array:
    return np.minimum(input, max)
