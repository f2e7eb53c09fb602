"""Activations as modules."""

from __future__ import annotations

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.nn.wrappers import Unary


class ReLU(Unary, op=ops.relu):
    inplace: bool = False


class LeakyReLU(Unary, op=ops.leaky_relu):
    negative_slope: float = 0.01
    inplace: bool = False


class ELU(Unary, op=ops.elu):
    alpha: float = 1.0
    inplace: bool = False


class GELU(Unary, op=ops.gelu):
    approximate: str = "none"


class SiLU(Unary, op=ops.silu):
    inplace: bool = False


class Mish(Unary, op=ops.mish):
    inplace: bool = False


class Softplus(Unary, op=ops.softplus):
    beta: float = 1.0
    threshold: float = 20.0


class Tanh(Unary, op=ops.tanh): ...


class Sigmoid(Unary, op=ops.sigmoid): ...


class _AlongDim(Unary):
    """Without a `dim`, it guesses as PyTorch does: the first after the batch, if the rank suggests a batch."""

    dim: int | None

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._op(input, int(input.ndim not in (0, 1, 3)) if self.dim is None else self.dim)


class Softmax(_AlongDim, op=ops.softmax):
    dim: int | None = None


class LogSoftmax(_AlongDim, op=ops.log_softmax):
    dim: int | None = None
