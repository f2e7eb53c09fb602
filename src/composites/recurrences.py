"""The gradients of the scans of RNN, GRU and LSTM."""

from __future__ import annotations

from opwright.composites.products import outer_sum
from opwright.generated import ops
from opwright.generated.tensor import Tensor


def gradients(
    cell: str,
    grad_y: Tensor,
    grad_h: Tensor,
    grad_c: Tensor | None,
    tape: Tensor,
    weight: Tensor,
    reverse: bool,
    wants_weight: bool,
    wants_h: bool,
    so_far: Tensor | None,
) -> tuple[Tensor | None, ...]:
    """For projected, the weight, the bias, h and c. `so_far` is added to the weight's."""
    of_product, of_projected, carried = ops.recurrence_backward(cell, grad_y, grad_h, tape, weight, reverse, grad_c)
    of_weight = of_h = None
    if wants_weight:
        of_weight = outer_sum(of_product, tape[0, 1:] if reverse else tape[0, :-1], weight.dtype, so_far)
    if wants_h:
        of_h = ops.linear(of_product[-1 if reverse else 0], weight.mT, residual=carried if cell == "gru" else None)
    return of_product if of_projected is None else of_projected, of_weight, of_product, of_h, carried
