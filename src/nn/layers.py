"""Linear layers and embeddings, and how layers get their parameters."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any, Self

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.nn import weights
from opwright.nn.module import Module, Parameter
from opwright.runtime.calls import check
from opwright.runtime.device_names import AnyDevice
from opwright.runtime.dtypes import DType, float32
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


def float_dtype(layer: Module, device: AnyDevice, dtype: DType | None) -> DType:
    """Check a layer's `device=` and `dtype=`, and return the dtype of its parameters."""
    name = type(layer).__name__
    check.device(name, "device", device)
    if dtype is not None and not check.dtype(name, "dtype", dtype).is_floating_point:
        raise check.failure(name, "dtype must be a float", "type", dtype=dtype)
    return dtype or float32


def blank(shape: tuple[int, ...], dtype: DType) -> Parameter:
    """A parameter for `reset_parameters` to fill."""
    shape = check.integers("Parameter", "size", shape)
    dtype, hollow = (_unfilled.get() if len(shape) > 1 else None) or (dtype, False)
    if not hollow:
        return Parameter(empty(Tensor, shape, dtype))
    rows = empty(Tensor, shape[:-1], dtype)
    return make(Parameter, rows._storage, 0, shape, (*rows.strides, 0), dtype, False)


def draw_uniform(fan_in: int, *parameters: Tensor | None) -> None:
    """As PyTorch initialises the weights and biases of linear layers and convolutions."""
    bound = fan_in**-0.5 if fan_in else 0.0
    for parameter in parameters:
        if parameter is not None and not (parameter.ndim > 1 and _unfilled.get()):
            values = parameter.detach()
            drawn = ops.rand(values.shape, out=values if values.dtype is float32 else None).mul_(2 * bound).sub_(bound)
            if drawn is not values:
                values.copy_(drawn)


def uniform(shape: tuple[int, ...], fan_in: int, dtype: DType = float32) -> Parameter:
    parameter = blank(shape, dtype)
    draw_uniform(fan_in, parameter)
    return parameter


class Linear(Module):
    """`input @ weight.T + bias`, initialised as in PyTorch."""

    _quantizable: tuple[str, ...] = ("weight",)

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: AnyDevice = None,
        dtype: DType | None = None,
    ) -> None:
        dtype = float_dtype(self, device, dtype)
        self.in_features, self.out_features = in_features, out_features
        self.weight = blank((out_features, in_features), dtype)
        self.bias = blank((out_features,), dtype) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        draw_uniform(self.weight.shape[1], self.weight, self.bias)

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

    max_norm, norm_type, scale_grad_by_freq, sparse = None, 2.0, False, False

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: AnyDevice = None,
        dtype: DType | None = None,
    ) -> None:
        given = {
            "max_norm": max_norm,
            "norm_type": norm_type,
            "scale_grad_by_freq": scale_grad_by_freq,
            "sparse": sparse,
        }
        for name, value in given.items():
            check.unsupported("Embedding", name, value, getattr(Embedding, name))
        shape, dtype = (num_embeddings, embedding_dim), float_dtype(self, device, dtype)
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise check.failure("Embedding", "padding_idx must be a row", "index", padding_idx=padding_idx, shape=shape)
        if _weight is not None and _weight.shape != shape:
            raise check.failure("Embedding", "_weight must have the table's shape", _weight=_weight, shape=shape)
        self.num_embeddings, self.embedding_dim = shape
        self.padding_idx = None if padding_idx is None else padding_idx % num_embeddings
        self.weight = blank(shape, dtype) if _weight is None else Parameter(_weight)
        if _weight is None:
            self.reset_parameters()
        if _freeze:
            self.weight.requires_grad_(False)

    @classmethod
    def from_pretrained(
        cls, embeddings: Tensor, freeze: bool = True, padding_idx: int | None = None, **settings: Any
    ) -> Self:
        check.tensor("Embedding.from_pretrained", "embeddings", embeddings, check.FLOAT, rank=2)
        rows, width = embeddings.shape
        return cls(rows, width, padding_idx, _weight=embeddings, _freeze=freeze, **settings)

    def reset_parameters(self) -> None:
        if _unfilled.get():
            return
        values = ops.randn(self.weight.shape, dtype=self.weight.dtype, out=self.weight.detach())
        if self.padding_idx is not None:
            values[self.padding_idx] = 0

    def forward(self, input: Tensor, *, dtype: DType | None = None) -> Tensor:
        return weights.embedding(input, self.weight, self.padding_idx, dtype)

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.num_embeddings}, {self.embedding_dim}{padding}"
