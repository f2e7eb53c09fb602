"""Dropout as modules."""

from __future__ import annotations

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.nn.wrappers import Unary
from opwright.runtime.calls import check


class _Dropout(Unary, op=ops.dropout):
    p: float = 0.5
    inplace: bool = False

    def __post_init__(self) -> None:
        if not 0 <= check.real(type(self).__name__, "p", self.p) <= 1:
            raise check.failure(type(self).__name__, "p must be from 0 to 1", p=self.p)

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._op(input, self.p, self.training, self.inplace)


class Dropout(_Dropout):
    """While training, zeroes each element with probability `p` and scales the rest up."""


class Dropout1d(_Dropout, op=ops.dropout1d):
    """Drops whole channels of `[batch, channels, length]`."""


class Dropout2d(_Dropout, op=ops.dropout2d):
    """Drops whole channels of `[batch, channels, height, width]`."""
