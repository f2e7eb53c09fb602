"""Classification losses with their reductions, and cross entropy fused with the linear layer before it."""

from __future__ import annotations

from collections.abc import Sequence

from opwright.composites.blocks import Blocks, packed
from opwright.composites.products import as_rows, multiply, suits_units
from opwright.composites.quantized import Quantized, Weight
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.plans.elements import head_parts, rows_of_logits
from opwright.runtime.v1 import float32

Slopes = tuple[Tensor | None, Tensor | None, Tensor | None]
"""For the input, the weight and the bias."""
_ELSEWHERE = -1  # the label of a row whose class lies in another part of the head


def _count(target: Tensor, ignore_index: int) -> Tensor:
    return ops.sum(ops.counted_targets(target, ignore_index))


def _as_lines(input: Tensor) -> Tensor:
    """Logits with their classes along dimension 1: as they are if they are row-major, and otherwise as rows."""
    if input.ndim <= 2:
        return as_rows(input)
    return input if input.is_contiguous() else as_rows(ops.permute(input, (0, *range(2, input.ndim), 1)))


def cross_entropy(
    input: Tensor, target: Tensor, ignore_index: int, reduction: str, smoothing: float, learning: bool
) -> tuple[Tensor, Tensor | None]:
    losses, statistics = ops.cross_entropy_rows(
        _as_lines(input), target.flatten(), ignore_index, smoothing, keep=learning
    )
    loss = ops.view(losses, target.shape) if reduction == "none" else ops.sum(losses)
    return ops.to(loss / _count(target, ignore_index) if reduction == "mean" else loss, input.dtype), statistics


def cross_entropy_gradient(
    grad: Tensor, input: Tensor, target: Tensor, statistics: Tensor, ignore_index: int, reduction: str, smoothing: float
) -> Tensor:
    logits = _as_lines(input)
    each = ops.expand(grad / _count(target, ignore_index) if reduction == "mean" else grad, target.shape).flatten()
    slope = ops.cross_entropy_backward(each, logits, target.flatten(), statistics, ignore_index, smoothing)
    if input.ndim <= 2 or logits is input:
        return ops.view(slope, input.shape)
    return ops.permute(ops.view(slope, (*target.shape, input.shape[1])), (0, -1, *range(1, input.ndim - 1)))


def nll_loss(
    input: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, reduction: str
) -> tuple[Tensor, Tensor | None]:
    """The loss and, for a mean, what it was divided by."""
    terms, shares = ops.nll_terms(input, target, ignore_index, weight)
    if reduction != "mean":
        return ops.to(terms if reduction == "none" else ops.sum(terms), input.dtype), None
    divisor = ops.sum(shares)
    return ops.to(ops.sum(terms) / divisor, input.dtype), divisor


def _in_chunks(
    input: Tensor,
    weight: Weight,
    bias: Tensor | None,
    target: Tensor,
    ignore_index: int,
    smoothing: float,
    softcap: float,
    row_weights: Tensor | None,
    needs: Sequence[bool],
) -> tuple[Tensor, Slopes]:
    """Each row's loss, and the gradients of their sum weighted by `row_weights`, while each chunk's logits exist."""
    rows, labels = as_rows(input), target.flatten()
    by_parts = head_parts(len(rows), *weight.shape) if suits_units(rows, weight) else None
    if by_parts and bias is None and not smoothing and not needs[1]:
        step, classes = by_parts
        found = []
        for part in (slice(start, start + step) for start in range(0, len(rows), step)):
            shares = row_weights[part] if row_weights is not None and needs[0] else None
            found.append(_by_classes(rows[part], weight, labels[part], ignore_index, softcap, shares, classes))
        parts = [slope for _, slope in found if slope is not None]
        return _joined([loss for loss, _ in found]), (
            ops.view(_joined(parts), input.shape) if parts else None,
            None,
            None,
        )
    head = packed(weight) if suits_units(rows, weight) else weight
    step = rows_of_logits(len(weight), isinstance(head, Blocks))
    losses, of_input = [], []
    of_weight = of_bias = None
    for start in range(0, max(len(rows), 1), step):
        part = slice(start, start + step)
        logits = multiply(rows[part], head.mT, float32, bias=bias)
        loss, statistics = ops.cross_entropy_rows(logits, labels[part], ignore_index, smoothing, softcap)
        losses.append(loss)
        if row_weights is not None:
            assert statistics is not None
            terms = row_weights[part], logits, labels[part], statistics, ignore_index, smoothing, softcap
            slopes: Tensor | Blocks
            if isinstance(head, Blocks) and not needs[2]:
                slopes = Blocks(*ops.cross_entropy_slope_blocks(*terms), logits.shape)
            else:
                slopes = ops.cross_entropy_backward(*terms)
                if needs[2]:
                    of_bias = ops.sum(slopes, 0) if of_bias is None else of_bias + ops.sum(slopes, 0)
            if needs[0]:
                of_input.append(multiply(slopes, head, input.dtype))
            if needs[1]:
                of_weight = multiply(slopes.mT, rows[part], float32, addend=of_weight)
            del terms, slopes
        del logits  # before the next chunk's are made
    return _joined(losses), (ops.view(_joined(of_input), input.shape) if of_input else None, of_weight, of_bias)


def _by_classes(
    rows: Tensor, weight: Weight, labels: Tensor, ignore_index: int, softcap: float, shares: Tensor | None, step: int
) -> tuple[Tensor, Tensor | None]:
    """Each row's loss and, times `shares`, its gradient, with only `step` classes of a frozen head packed at a time.

    Each part has a softmax of its own, and its gradient joins a running mean, weighted by the part's probability. That
    weight also falls on the term of the label, so the rest of that term is added at the end.
    """
    counted = labels != ignore_index
    labels = ops.where(counted, labels, 0)
    if isinstance(weight, Quantized):  # the lookup also reports a label that is out of range
        wanted = ops.quantized_embedding(labels, weight.values, weight.scales, weight.format, dtype=float32)
    else:
        wanted = ops.embedding(labels, weight, dtype=float32)
    shifted = labels - ops.arange(0, len(weight), step).unsqueeze(1)
    inside = ops.where(shifted < 0, False, shifted < step)
    own, x = ops.where(inside, shifted, _ELSEWHERE), packed(rows)
    losses, log_sums, so_far, mean = [], [], ops.full((), -1e30), None
    for index, start in enumerate(range(0, len(weight), step)):
        head = packed(weight[start : start + step])
        logits = multiply(x, head.mT, float32)
        loss, statistics = ops.cross_entropy_rows(logits, own[index], _ELSEWHERE, 0.0, softcap)
        assert statistics is not None
        losses.append(loss)
        log_sums.append(ops.sum(statistics, 1))
        if shares is not None:
            probability, so_far = ops.sigmoid(log_sums[-1] - so_far), ops.logaddexp(so_far, log_sums[-1])
            terms = probability, logits, own[index], statistics, _ELSEWHERE - 1, 0.0, softcap
            slopes = Blocks(*ops.cross_entropy_slope_blocks(*terms), logits.shape)
            mean = None if mean is None else mean * (1.0 - probability).unsqueeze(1)
            mean = multiply(slopes, head, float32, addend=mean)
            del terms, slopes
        del head, logits  # before the next part's are made
    sums = ops.stack(log_sums)
    log_share = ops.sum(ops.where(inside, ops.log_softmax(sums, 0), 0.0), 0)  # of the label's part
    loss = ops.sum(ops.stack(losses), 0) - log_share
    if mean is None or shares is None:
        return ops.where(counted, loss, 0.0), None
    rest = 1.0 - ops.exp(log_share)
    if softcap:
        rest = rest * (1.0 - ((ops.logsumexp(sums, 0) - loss) / softcap) ** 2)
    slope = (mean - rest.unsqueeze(1) * wanted) * shares.unsqueeze(1)
    return ops.where(counted, loss, 0.0), ops.to(ops.where(counted.unsqueeze(1), slope, 0.0), rows.dtype)


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else ops.cat(parts)


def linear_cross_entropy(
    input: Tensor,
    weight: Weight,
    bias: Tensor | None,
    target: Tensor,
    ignore_index: int,
    reduction: str,
    smoothing: float,
    softcap: float,
    needs: Sequence[bool],
) -> tuple[Tensor, Tensor | None, Tensor | None, Tensor | None]:
    """The loss and, if it is a scalar, its gradients: computing them now saves computing the logits twice."""
    if reduction == "none":
        losses, slopes = _in_chunks(input, weight, bias, target, ignore_index, smoothing, softcap, None, needs)
        return ops.to(ops.view(losses, target.shape), input.dtype), *slopes
    share = 1.0 / _count(target, ignore_index) if reduction == "mean" else ops.ones(())
    row_weights = ops.expand(share, target.numel()) if any(needs) else None
    losses, slopes = _in_chunks(input, weight, bias, target, ignore_index, smoothing, softcap, row_weights, needs)
    return ops.to(ops.sum(losses) * share, input.dtype), *slopes


def scaled(grad: Tensor, *slopes: Tensor | None) -> Slopes:
    of_input, of_weight, of_bias = (None if slope is None else slope * grad for slope in slopes)
    return of_input, of_weight, of_bias


def row_gradients(
    grad: Tensor,
    input: Tensor,
    weight: Weight,
    bias: Tensor | None,
    target: Tensor,
    ignore_index: int,
    smoothing: float,
    softcap: float,
    needs: Sequence[bool],
) -> Slopes:
    return _in_chunks(input, weight, bias, target, ignore_index, smoothing, softcap, grad.flatten(), needs)[1]
