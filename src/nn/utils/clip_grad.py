"""Gradient clipping."""

from __future__ import annotations

from collections.abc import Iterable

from opwright.composites import sums
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.autograd import no_grad
from opwright.runtime.calls import check


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    return [p.grad for p in ([parameters] if isinstance(parameters, Tensor) else parameters) if p.grad is not None]


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients in place so that their joint norm is at most `max_norm`, and return the norm they had.

    It all happens on the device. `AdamW(max_grad_norm=...)` clips without the extra pass over the gradients.
    `foreach` only chooses a route inside PyTorch.
    """
    check.unsupported("clip_grad_norm_", "norm_type", norm_type, 2.0)
    check.unsupported("clip_grad_norm_", "error_if_nonfinite", error_if_nonfinite, False)
    if not check.real("clip_grad_norm_", "max_norm", max_norm) >= 0:
        raise check.failure("clip_grad_norm_", "max_norm cannot be negative", max_norm=max_norm)
    grads = _gradients(parameters)
    if not grads:
        return ops.zeros(())
    with no_grad():
        norm, factor = ops.clip_factor(sums.squares(grads), max_norm)
        for grad in grads:
            grad.mul_(factor)
    return norm


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None) -> None:
    """Clamp the gradients in place, to at most `clip_value` either way."""
    if not check.real("clip_grad_value_", "clip_value", clip_value) >= 0:
        raise check.failure("clip_grad_value_", "clip_value cannot be negative", clip_value=clip_value)
    with no_grad():
        for grad in _gradients(parameters):
            ops.clamp(grad, -clip_value, clip_value, out=grad)
