"""Reverse-mode autograd: the gradient mode, the engine, hooks and checkpointing."""

from opwright.runtime.autograd.checkpointing import checkpoint
from opwright.runtime.autograd.engine import Record, clear_grads, needs_grad, no_gradient
from opwright.runtime.autograd.gradients import Differentiable
from opwright.runtime.autograd.modes import autocast, enable_grad, is_grad_enabled, no_grad

__all__ = [
    "Differentiable",
    "Record",
    "autocast",
    "checkpoint",
    "clear_grads",
    "enable_grad",
    "is_grad_enabled",
    "needs_grad",
    "no_grad",
    "no_gradient",
]
