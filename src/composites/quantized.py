"""A quantised matrix, as products and layers take it. kernels/quantized/loader.wgsl describes its tensors."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TypeAlias

from opwright.generated import formulas, ops
from opwright.generated.tensor import Tensor
from opwright.runtime.v1 import DType, float32


@dataclass(frozen=True, eq=False)
class Quantized:
    """A frozen matrix, or a stack of them, whose rows are held in a few bits for each weight."""

    values: Tensor
    scales: Tensor
    format: str
    transposed: bool = False
    """Whether it stands for the transpose of what its tensors hold."""
    requires_grad = False

    @property
    def shape(self) -> tuple[int, ...]:
        *batch, rows, count = self.scales.shape
        columns = count * formulas.weights_per_scale(self.format)
        return (*batch, columns, rows) if self.transposed else (*batch, rows, columns)

    @property
    def mT(self) -> Quantized:
        return replace(self, transposed=not self.transposed)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int | slice) -> Quantized:
        """Some of its rows, or of a stack's matrices, in the same memory."""
        assert not self.transposed
        return Quantized(self.values[index], self.scales[index], self.format)

    def dequantize(self, dtype: DType = float32) -> Tensor:
        matrix = ops.dequantize(self.values, self.scales, self.format, dtype=dtype)
        return matrix.mT if self.transposed else matrix


Weight: TypeAlias = Tensor | Quantized


def weight_of(values: Tensor, scales: Tensor | None, format: str) -> Weight:
    """From an op's arguments, where a plain matrix has no scales."""
    return values if scales is None else Quantized(values, scales, format)


def arguments_of(weight: Weight) -> tuple[Tensor, Tensor | None, str]:
    return (weight.values, weight.scales, weight.format) if isinstance(weight, Quantized) else (weight, None, "none")
