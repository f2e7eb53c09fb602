"""Activations as modules."""

from __future__ import annotations

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.nn.layers import blank, float_dtype
from opwright.nn.module import Module
from opwright.nn.wrappers import Unary
from opwright.runtime.device_names import AnyDevice
from opwright.runtime.dtypes import DType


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


class SELU(Unary, op=ops.selu):
    inplace: bool = False


class ReLU6(Unary, op=ops.relu6):
    inplace: bool = False


class Hardtanh(Unary, op=ops.hardtanh):
    min_val: float = -1.0
    max_val: float = 1.0
    inplace: bool = False


class Hardsigmoid(Unary, op=ops.hardsigmoid):
    inplace: bool = False


class Hardswish(Unary, op=ops.hardswish):
    inplace: bool = False


class GLU(Unary, op=ops.glu):
    dim: int = -1


class Softplus(Unary, op=ops.softplus):
    beta: float = 1.0
    threshold: float = 20.0


class Tanh(Unary, op=ops.tanh): ...


class Sigmoid(Unary, op=ops.sigmoid): ...


class LogSigmoid(Unary, op=ops.logsigmoid): ...


class _AlongDim(Unary):
    """Without a `dim`, it guesses as PyTorch does: the first after the batch, if the rank suggests a batch."""

    dim: int | None

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._op(input, int(input.ndim not in (0, 1, 3)) if self.dim is None else self.dim)


class Softmax(_AlongDim, op=ops.softmax):
    dim: int | None = None


class LogSoftmax(_AlongDim, op=ops.log_softmax):
    dim: int | None = None


class PReLU(Module):
    """A leaky ReLU that learns its slope: one, or one for each channel."""

    def __init__(
        self, num_parameters: int = 1, init: float = 0.25, device: AnyDevice = None, dtype: DType | None = None
    ) -> None:
        self.num_parameters, self.init = num_parameters, init
        self.weight = blank((num_parameters,), float_dtype(self, device, dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.weight.detach().fill_(self.init)

    def forward(self, input: Tensor) -> Tensor:
        return ops.prelu(input, self.weight)

    def extra_repr(self) -> str:
        return f"num_parameters={self.num_parameters}"
