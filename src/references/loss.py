"""Losses."""

from __future__ import annotations

import numpy as np

from opwright.references import Array
from opwright.references.activation import log_softmax
from opwright.references.matrix import linear


def _wanted(labels: Array, classes: int, smoothing: float) -> Array:
    return (1 - smoothing) * (labels[..., None] == np.arange(classes)) + smoothing / classes


def _loss(logits: Array, labels: Array, ignore_index: int, reduction: str, smoothing: float) -> Array:
    """Classes run along the last dimension."""
    counted = labels != ignore_index
    losses = -(_wanted(labels, logits.shape[-1], smoothing) * log_softmax(logits, -1)).sum(-1) * counted
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / counted.sum()}[reduction]


def cross_entropy(input: Array, target: Array, ignore_index: int, reduction: str, label_smoothing: float) -> Array:
    return _loss(np.moveaxis(input, min(input.ndim - 1, 1), -1), target, ignore_index, reduction, label_smoothing)


def linear_cross_entropy(
    input: Array,
    linear_weight: Array,
    target: Array,
    linear_bias: Array,
    reduction: str,
    ignore_index: int | None,
    label_smoothing: float,
) -> Array:
    ignored = -100 if ignore_index is None else ignore_index
    return _loss(linear(input, linear_weight, linear_bias), target, ignored, reduction, label_smoothing)


def cross_entropy_rows(input: Array, labels: Array, ignore_index: int, label_smoothing: float) -> Array:
    statistics = np.stack([input.max(1), -log_softmax(input, 1).max(1)], 1)
    return _loss(input, labels, ignore_index, "none", label_smoothing), statistics


def cross_entropy_backward(
    grad: Array, input: Array, labels: Array, statistics: Array, ignore_index: int, label_smoothing: float
) -> Array:
    slope = np.exp(input - statistics.sum(1, keepdims=True)) - _wanted(labels, input.shape[1], label_smoothing)
    return slope * (grad * (labels != ignore_index))[:, None]


def counted_targets(labels: Array, ignore_index: int) -> Array:
    return (labels != ignore_index).astype(np.float64)
