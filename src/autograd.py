"""Gradients of chosen tensors, and functions with a backward of your own. `docs/training.md` describes them."""

from opwright import _missing
from opwright.runtime.autograd.function import Function
from opwright.runtime.autograd.gradients import backward, grad

__all__ = ["Function", "backward", "grad"]

_missing.explain(globals())
