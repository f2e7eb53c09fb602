"""Gradients of chosen tensors, and functions with a backward of your own. `docs/training.md` describes them."""

from opwright import _missing
from opwright.generated.tensor import Tensor
from opwright.runtime.autograd.function import Function
from opwright.runtime.autograd.gradients import backward, grad
from opwright.runtime.calls import check

__all__ = ["Function", "Variable", "backward", "grad"]


def Variable(data: Tensor, requires_grad: bool = False) -> Tensor:
    """PyTorch's old wrapper, which gives a leaf on the same memory."""
    check.tensor("Variable", "data", data, check.ANY)
    return data.detach().requires_grad_(requires_grad)


_missing.explain(globals())
