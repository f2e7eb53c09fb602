"""Products on the matrix units, whose operands are float16 blocks with a scale each."""

from __future__ import annotations

from typing import NamedTuple

from opwright.composites.quantized import Quantized, Weight
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.v1 import DType, Hooks, device, float32


class Blocks(NamedTuple):
    """Matrices of `shape`, which ends in their rows and columns."""

    values: Tensor
    scales: Tensor
    shape: tuple[int, ...]
    transposed: bool = False
    """Whether the blocks hold the transpose."""

    @property
    def mT(self) -> Blocks:
        return Blocks(self.values, self.scales, (*self.shape[:-2], self.shape[-1], self.shape[-2]), not self.transposed)


def packed(matrix: Weight | Blocks) -> Blocks:
    """The blocks of matrices, or of their transposes if those are the ones that lie in rows."""
    if isinstance(matrix, Blocks):
        return matrix
    turned = matrix.transposed if isinstance(matrix, Quantized) else matrix.strides[-1] != 1 and matrix.strides[-2] == 1
    return by_rows(matrix.mT).mT if turned else by_rows(matrix)


def by_rows(matrix: Weight) -> Blocks:
    if isinstance(matrix, Quantized):
        assert not matrix.transposed
        return Blocks(*ops.quantized_blocks(matrix.values, matrix.scales, matrix.format), matrix.shape)
    return Blocks(*ops.to_blocks(matrix), matrix.shape)


def multiply(
    a: Blocks,
    b: Blocks,
    dtype: DType,
    *,
    alpha: float = 1,
    bias: Tensor | None = None,
    addend: Tensor | None = None,
    plus: tuple[Blocks, Blocks] | None = None,
    hooks: Hooks | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """As `gemm`. `plus` is a second pair of operands, each lying as the first does, whose product is added."""
    tails = [None] * 4 if plus is None else [plus[0].values, plus[0].scales, plus[1].values, plus[1].scales]
    if plus is not None and bias is not None and addend is not None and device().max_bindings < 11:
        addend, bias = ops.add(addend, bias.to(float32)), None
    sizes = a.shape[-2], b.shape[-1]
    return ops.block_gemm(
        a.values,
        a.scales,
        b.values,
        b.scales,
        *sizes,
        not a.transposed,
        b.transposed,
        dtype,
        alpha,
        bias,
        addend,
        *tails,
        hooks=hooks,
        out=out,
    )
