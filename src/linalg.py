"""The norms of `torch.linalg`."""

from __future__ import annotations

from collections.abc import Sequence

from opwright import _missing
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.calls import check
from opwright.runtime.dtypes import DType

__all__ = ["norm", "vector_norm"]
_Dims = int | Sequence[int] | None


def vector_norm(
    x: Tensor, ord: float = 2, dim: _Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """`opwright.norm`, with PyTorch's later names for its arguments."""
    return ops.norm(x, check.real("vector_norm", "ord", ord), dim, keepdim, dtype=dtype)


def norm(
    input: Tensor,
    ord: float | str | None = None,
    dim: _Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    axis: _Dims = None,
    keepdims: bool | None = None,
) -> Tensor:
    """A vector's norm, or over two dimensions the Frobenius norm. With no `ord` and no `dim`, all is one vector."""
    check.tensor("linalg.norm", "input", input, check.FLOAT)
    dim = dim if axis is None else check.synonym("linalg.norm", "dim", dim, None, "axis", axis)
    count = input.ndim if dim is None else len(check.integers("linalg.norm", "dim", dim))
    if ord is not None and count != (2 if ord == "fro" else 1):
        message = "ord must be a number over one dimension, or 'fro' over two; vector_norm takes several as one vector"
        raise check.failure("linalg.norm", message, input=input, ord=ord, dim=dim)
    return ops.norm(input, ord, dim, keepdim, dtype=dtype, keepdims=keepdims)


_missing.explain(globals(), "linalg has norm and vector_norm, and no decompositions")
