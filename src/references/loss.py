"""Losses."""

from __future__ import annotations

import numpy as np

from opwright.references import Array
from opwright.references.activation import log_softmax
from opwright.references.matrix import linear


def _wanted(labels: Array, classes: int, smoothing: float) -> Array:
    return (1 - smoothing) * (labels[..., None] == np.arange(classes)) + smoothing / classes


def _capped(logits: Array, softcap: float | None) -> Array:
    return softcap * np.tanh(logits / softcap) if softcap else logits


def _loss(
    logits: Array, labels: Array, ignore_index: int, reduction: str, smoothing: float, weight: Array = None
) -> Array:
    """Classes run along the last dimension."""
    counted = labels != ignore_index
    terms = _wanted(labels, logits.shape[-1], smoothing) * log_softmax(logits, -1)
    losses = -(terms if weight is None else terms * weight).sum(-1) * counted
    divisor = counted.sum() if weight is None else weight[labels[counted]].sum()
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / divisor}[reduction]


def cross_entropy(
    input: Array, target: Array, weight: Array, ignore_index: int, reduction: str, label_smoothing: float
) -> Array:
    axis = min(input.ndim - 1, 1)
    logits = np.moveaxis(input, axis, -1)
    weight = np.ones(logits.shape[-1]) if weight is None else weight
    if target.dtype.kind == "f":
        wanted = (1 - label_smoothing) * np.moveaxis(target, axis, -1) + label_smoothing / len(weight)
        return _reduced(-(wanted * weight * log_softmax(logits, -1)).sum(-1), reduction)
    return _loss(logits, target, ignore_index, reduction, label_smoothing, weight)


def linear_cross_entropy(
    input: Array,
    linear_weight: Array,
    target: Array,
    linear_bias: Array,
    reduction: str,
    ignore_index: int | None,
    label_smoothing: float,
    softcap: float | None,
) -> Array:
    ignored = -100 if ignore_index is None else ignore_index
    return _loss(
        _capped(linear(input, linear_weight, linear_bias), softcap), target, ignored, reduction, label_smoothing
    )


def cross_entropy_rows(input: Array, labels: Array, ignore_index: int, label_smoothing: float, softcap: float) -> Array:
    rows = np.moveaxis(_capped(input, softcap), 1, -1).reshape(len(labels), input.shape[1])
    statistics = np.stack([rows.max(1), -log_softmax(rows, 1).max(1)], 1)
    return _loss(rows, labels, ignore_index, "none", label_smoothing), statistics


def cross_entropy_backward(
    grad: Array,
    input: Array,
    labels: Array,
    statistics: Array,
    ignore_index: int,
    label_smoothing: float,
    softcap: float,
) -> Array:
    logits = np.moveaxis(_capped(input, softcap), 1, -1)
    rows = logits.reshape(len(labels), input.shape[1])
    slope = np.exp(rows - statistics.sum(1, keepdims=True)) - _wanted(labels, input.shape[1], label_smoothing)
    slope = slope * (1 - (rows / softcap) ** 2) if softcap else slope
    return np.moveaxis((slope * (grad * (labels != ignore_index))[:, None]).reshape(logits.shape), -1, 1)


def counted_targets(labels: Array, ignore_index: int) -> Array:
    return (labels != ignore_index).astype(np.float64)


def loss_terms(input: Array, target: Array, kind: str, beta: float = 0.0, pos_weight: Array = None) -> Array:
    gap = np.abs(input - target)
    if kind == "squared":
        return gap**2
    if kind == "smooth":
        return np.where(gap < beta, gap**2 / (2 * beta or 1), gap - beta / 2)
    if kind == "huber":
        return beta * loss_terms(input, target, "smooth", beta)
    if kind == "probability":
        return -target * np.maximum(np.log(input), -100) - (1 - target) * np.maximum(np.log1p(-input), -100)
    if kind == "logistic":
        positive = 1 if pos_weight is None else pos_weight
        return target * positive * np.logaddexp(0, -input) + (1 - target) * np.logaddexp(0, input)
    if kind == "clipped":
        return -np.minimum(np.exp(input) * target, np.clip(np.exp(input), 1 - beta, 1 + beta) * target)
    if kind == "divergence":
        return target * (np.log(np.where(target == 0, 1, target)) - input)
    return np.exp(target) * (target - input)


def loss_slopes(
    grad: Array, input: Array, target: Array, kind: str, beta: float, pos_weight: Array, part: int
) -> Array:
    dx, dy = (1e-6, 0.0) if part == 1 else (0.0, 1e-6)
    above, below = (loss_terms(input + s * dx, target + s * dy, kind, beta, pos_weight) for s in (1, -1))
    return grad * (above - below) / 2e-6


def _reduced(terms: Array, reduction: str) -> Array:
    return {"none": terms, "sum": terms.sum(), "mean": terms.sum() / terms.size}[reduction]


def mse_loss(input: Array, target: Array, reduction: str) -> Array:
    return _reduced(loss_terms(input, target, "squared"), reduction)


def smooth_l1_loss(input: Array, target: Array, reduction: str, beta: float = 0.0) -> Array:
    return _reduced(loss_terms(input, target, "smooth", beta), reduction)


l1_loss = smooth_l1_loss


def huber_loss(input: Array, target: Array, reduction: str, delta: float) -> Array:
    return _reduced(loss_terms(input, target, "huber", delta), reduction)


def binary_cross_entropy(input: Array, target: Array, weight: Array, reduction: str) -> Array:
    return _reduced(loss_terms(input, target, "probability") * (1 if weight is None else weight), reduction)


def binary_cross_entropy_with_logits(
    input: Array, target: Array, weight: Array, reduction: str, pos_weight: Array
) -> Array:
    return _reduced(loss_terms(input, target, "logistic", 0, pos_weight) * (1 if weight is None else weight), reduction)


def kl_div(input: Array, target: Array, reduction: str, log_target: bool) -> Array:
    terms = loss_terms(input, target, "log_divergence" if log_target else "divergence")
    return terms.sum() / np.prod(input.shape[:1]) if reduction == "batchmean" else _reduced(terms, reduction)


def nll_terms(input: Array, labels: Array, ignore_index: int, weight: Array) -> Array:
    axis, counted = int(input.ndim > 1), labels != ignore_index
    safe = np.where(counted, labels, 0)
    shares = counted * (1.0 if weight is None else weight[safe])
    return -shares * np.take_along_axis(input, np.expand_dims(safe, axis), axis).squeeze(axis), shares


def nll_slopes(grad: Array, labels: Array, classes: int, ignore_index: int, weight: Array) -> Array:
    hot = (labels[..., None] == np.arange(classes)) & (labels[..., None] != ignore_index)
    return np.moveaxis(-grad[..., None] * hot * (1 if weight is None else weight), -1, int(labels.ndim > 0))


def nll_loss(input: Array, target: Array, weight: Array, ignore_index: int, reduction: str) -> Array:
    terms, shares = nll_terms(input, target, ignore_index, weight)
    return terms if reduction == "none" else terms.sum() / (shares.sum() if reduction == "mean" else 1)
