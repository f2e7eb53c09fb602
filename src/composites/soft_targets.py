"""Cross entropy with class weights, or with probabilities as targets: a weighted sum of each row's log-softmax.

Unlike the plain loss, which reads the logits once, this holds float32 tensors of their size.
"""

from __future__ import annotations

from opwright.composites import lines
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.v1 import float32, functions, int32


def _log_probabilities(input: Tensor) -> tuple[Tensor, int]:
    """With the dimension of the classes."""
    dim = min(input.ndim - 1, 1)
    return lines.softmax(input, dim, True, float32), dim


def _weighted(shares: Tensor, weight: Tensor | None) -> Tensor:
    return shares if weight is None else shares * ops.view(weight, (len(weight), *[1] * (shares.ndim - 2)))


def _rows(input: Tensor) -> int:
    return input.numel() // max(input.shape[:2][-1], 1)


def _factors(
    input: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, smoothing: float
) -> tuple[Tensor, Tensor | int]:
    """What each log-probability is multiplied by, and what a mean is divided by."""
    classes = input.shape[:2][-1]
    even = smoothing / max(classes, 1)
    if target.dtype is not int32:
        return _weighted(ops.add(-even, ops.to(target, float32), alpha=smoothing - 1), weight), _rows(input)
    counted = ops.counted_targets(target, ignore_index)
    factors = ops.nll_slopes(counted * (1 - smoothing), target, classes, ignore_index)
    if smoothing:
        factors = ops.sub(factors, ops.unsqueeze(counted, min(target.ndim, 1)), alpha=even)
    return _weighted(factors, weight), ops.sum(ops.nll_terms(input, target, ignore_index, weight)[1])


def cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, reduction: str, smoothing: float
) -> tuple[Tensor, None]:
    logarithms, dim = _log_probabilities(input)
    if target.dtype is int32 and not smoothing:  # other classes may have logits of minus infinity
        return ops.to(
            ops.nll_loss(logarithms, target, weight, ignore_index=ignore_index, reduction=reduction), input.dtype
        ), None
    factors, divisor = _factors(input, target, weight, ignore_index, smoothing)
    loss = ops.sum(logarithms * factors, dim if reduction == "none" else None)
    return ops.to(loss / divisor if reduction == "mean" else loss, functions.promote(input, target)), None


def _spread(grad: Tensor, dim: int, reduction: str, divisor: Tensor | int) -> Tensor:
    """The gradient of each row's loss, in a shape that broadcasts over its classes."""
    grad = ops.to(grad, float32)
    return ops.unsqueeze(grad, dim) if reduction == "none" else grad / divisor if reduction == "mean" else grad


def input_gradient(
    grad: Tensor,
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    smoothing: float,
) -> Tensor:
    logarithms, dim = _log_probabilities(input)
    factors, divisor = _factors(input, target, weight, ignore_index, smoothing)
    # An ignored row gets zeros even if all are ignored, so that the divisor is zero too.
    slopes = ops.where(factors == 0, 0.0, factors * _spread(grad, dim, reduction, divisor))
    return lines.softmax_gradient(slopes, logarithms, dim, True)


def target_gradient(grad: Tensor, input: Tensor, weight: Tensor | None, reduction: str, smoothing: float) -> Tensor:
    logarithms, dim = _log_probabilities(input)
    return _weighted(logarithms * (_spread(grad, dim, reduction, _rows(input)) * (smoothing - 1)), weight)
