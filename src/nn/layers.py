"""Linear layers, embeddings and dropout."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from contextvars import ContextVar

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.nn import weights
from opwright.nn.module import Module, Parameter
from opwright.runtime.calls import check
from opwright.runtime.dtypes import DType
from opwright.runtime.tensor import empty, make

_unfilled: ContextVar[tuple[DType, bool] | None] = ContextVar("unfilled", default=None)


@contextlib.contextmanager
def unfilled(dtype: DType, hollow: bool = False) -> Iterator[None]:
    """Layers made in the block get matrices of this dtype with no values yet, for a caller that fills them all.

    A hollow matrix has one element for each row, so that a view's offset tells its first row. The caller replaces it.
    """
    token = _unfilled.set((dtype, hollow))
    try:
        yield
    finally:
        _unfilled.reset(token)


def _unfilled_matrix(shape: tuple[int, ...], dtype: DType, hollow: bool) -> Parameter:
    if not hollow:
        return Parameter(empty(Tensor, shape, dtype))
    rows = empty(Tensor, shape[:-1], dtype)
    return make(Parameter, rows._storage, 0, shape, (*rows.strides, 0), dtype, False)


def uniform(shape: tuple[int, ...], fan_in: int) -> Parameter:
    """As PyTorch initialises the weights and biases of linear layers and convolutions."""
    if len(shape) > 1 and (how := _unfilled.get()):
        return _unfilled_matrix(shape, *how)
    bound = fan_in**-0.5 if fan_in else 0.0
    return Parameter(ops.rand(shape).mul_(2 * bound).sub_(bound))


class Linear(Module):
    """`input @ weight.T + bias`, initialised as in PyTorch."""

    _quantizable: tuple[str, ...] = ("weight",)

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        self.in_features, self.out_features = in_features, out_features
        self.weight = uniform((out_features, in_features), in_features)
        self.bias = uniform((out_features,), in_features) if bias else None

    def forward(self, input: Tensor, *, residual: Tensor | None = None) -> Tensor:
        return weights.linear(input, self.weight, self.bias, residual)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"


class MergedLinear(Linear):
    """Several linear layers on one input, as one product with their outputs side by side.

    In a state dict, each part appears as a layer of its own name beside this one, as checkpoints have them.
    """

    def __init__(self, in_features: int, parts: Mapping[str, int], bias: bool = True) -> None:
        super().__init__(in_features, sum(parts.values()), bias)
        self.parts = dict(parts)

    def _state(self, path: str) -> Iterator[tuple[str, Tensor]]:
        parent = path[: path.rfind(".") + 1]
        for name, merged in super()._state(""):
            for part, piece in zip(self.parts, merged.split(list(self.parts.values())), strict=True):
                yield f"{parent}{part}.{name}", piece
        if isinstance(self.weight, weights.ByPart):
            for part, weight in self.weight.parts.items():
                yield from weights.state_of(f"{parent}{part}.weight", weight)


class Embedding(Module):
    """A table with a row for each index."""

    _quantizable: tuple[str, ...] = ("weight",)

    def __init__(self, num_embeddings: int, embedding_dim: int, padding_idx: int | None = None) -> None:
        self.num_embeddings, self.embedding_dim, self.padding_idx = num_embeddings, embedding_dim, padding_idx
        shape = num_embeddings, embedding_dim
        self.weight = _unfilled_matrix(shape, *how) if (how := _unfilled.get()) else Parameter(ops.randn(shape))
        if padding_idx is not None and not how:
            self.weight.detach()[padding_idx] = 0

    def forward(self, input: Tensor, *, dtype: DType | None = None) -> Tensor:
        return weights.embedding(input, self.weight, self.padding_idx, dtype)

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}"


class Dropout(Module):
    """While training, zeroes each element with probability `p` and scales the rest up."""

    def __init__(self, p: float = 0.5) -> None:
        if not 0 <= check.real("Dropout", "p", p) <= 1:
            raise check.failure("Dropout", "p must be from 0 to 1", p=p)
        self.p = p

    def forward(self, input: Tensor) -> Tensor:
        return ops.dropout(input, self.p, self.training)

    def extra_repr(self) -> str:
        return f"p={self.p}"
