"""Experts under autocast. Each expert's rows start at a whole block, so the dense products' operands serve."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from opwright.composites.blocks import Blocks, by_rows
from opwright.composites.quantized import Weight
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.v1 import DType, float32

Some = tuple[Tensor | None, ...]
Layer = tuple[Weight, Tensor | None, Tensor | None, Tensor | None]


class _Projection(NamedTuple):
    """x @ (weight + up @ down).T + bias, with the matrices of each row's expert."""

    offsets: Tensor
    weight: Weight
    bias: Tensor | None
    down: Tensor | None
    up: Tensor | None

    def _multiply(
        self, a: Blocks, b: Blocks, dtype: DType, bias: Tensor | None = None, plus: tuple[Blocks, Blocks] | None = None
    ) -> Tensor:
        tails = [None] * 4 if plus is None else [plus[0].values, plus[0].scales, plus[1].values, plus[1].scales]
        return ops.grouped_block_gemm(
            a.values, a.scales, b.values, b.scales, self.offsets, b.shape[-1], b.transposed, dtype, bias, *tails
        )

    def _outer(self, a: Blocks, b: Blocks, dtype: DType) -> Tensor:
        sizes = a.shape[1], b.shape[1]
        return ops.grouped_block_outer(a.values, a.scales, b.values, b.scales, self.offsets, *sizes, dtype)

    def forward(self, x: Blocks, dtype: DType) -> tuple[Tensor, Tensor | None]:
        """The result, and x @ down.T."""
        low = plus = None
        if self.down is not None and self.up is not None:
            low = self._multiply(x, by_rows(self.down).mT, float32)
            plus = by_rows(low), by_rows(self.up).mT
        return self._multiply(x, by_rows(self.weight).mT, dtype, self.bias, plus), low

    def backward(self, grad: Blocks, x: Blocks | None, low: Tensor | None, dtype: DType, needs: Sequence[bool]) -> Some:
        """The gradients of x, weight, bias, down and up. Only those of weight and down read x."""
        plus = of_weight = of_bias = of_down = of_up = None
        if self.down is not None and self.up is not None and low is not None:
            plus = by_rows(self._multiply(grad, by_rows(self.up), float32)), by_rows(self.down)
            of_down = self._outer(plus[0], x, self.down.dtype) if x and needs[3] else None
            of_up = self._outer(grad, by_rows(low), self.up.dtype) if needs[4] else None
        if needs[2]:
            of_bias = ops.squeeze(self._outer(grad, by_rows(ops.ones(grad.shape[0], 1)), float32), 2)
        of_x = self._multiply(grad, by_rows(self.weight), dtype, plus=plus) if needs[0] else None
        if x and needs[1] and isinstance(self.weight, Tensor):
            of_weight = self._outer(grad, x, self.weight.dtype)
        return of_x, of_weight, of_bias, of_down, of_up


def _gathered(input: Tensor, routes: Tensor, rows: Tensor, weights: Tensor | None = None) -> Blocks:
    return Blocks(*ops.gathered_blocks(input, routes, rows, weights), (len(routes), input.shape[-1]))


def _gated(projected: Tensor, activation: str, clamp: Sequence[float]) -> Blocks:
    if activation == "clamped":
        return by_rows(ops.clamped_swiglu(projected, *clamp))
    return Blocks(*ops.swiglu_blocks(projected, activation), (len(projected), projected.shape[1] // 2))


def _slopes(grad: Tensor, projected: Tensor, activation: str, clamp: Sequence[float]) -> Blocks:
    if activation == "clamped":
        return by_rows(ops.clamped_swiglu_backward(grad, projected, *clamp))
    return Blocks(*ops.swiglu_slope_blocks(grad, projected, activation), projected.shape)


def forward(
    input: Tensor,
    experts: Tensor,
    weights: Tensor,
    layers: tuple[Layer, Layer],
    residual: Tensor | None,
    activation: str,
    clamp: Sequence[float],
    dtype: DType,
    num_experts: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor | None, Tensor | None]:
    _, offsets, routes, rows = ops.moe_plan(experts, num_experts, 32)
    first, second = (_Projection(offsets, *layer) for layer in layers)
    projected, first_low = first.forward(_gathered(input, routes, rows), dtype)
    outputs, second_low = second.forward(_gated(projected, activation, clamp), dtype)
    result = ops.moe_combine(outputs, routes, rows, weights, residual=residual, dtype=input.dtype)
    return result, offsets, routes, rows, projected, outputs, first_low, second_low


def gradients(
    grad: Tensor,
    input: Tensor,
    weights: Tensor,
    layers: tuple[Layer, Layer],
    plan: tuple[Tensor, Tensor, Tensor],
    projected: Tensor,
    lows: Some,
    activation: str,
    clamp: Sequence[float],
    needs: Sequence[bool],
) -> Some:
    """Of the input, and of each layer's four tensors. The gathered input and the gate's output are made again."""
    offsets, routes, rows = plan
    first, second = (_Projection(offsets, *layer) for layer in layers)
    hidden = _gated(projected, activation, clamp) if needs[5] or needs[7] else None
    of_hidden, *of_second = second.backward(
        _gathered(grad, routes, rows, weights), hidden, lows[1], projected.dtype, (True, *needs[5:])
    )
    assert of_hidden is not None
    slopes = _slopes(of_hidden, projected, activation, clamp)
    del hidden, of_hidden
    x = _gathered(input, routes, rows) if needs[1] or needs[3] else None
    of_rows, *of_first = first.backward(slopes, x, lows[0], projected.dtype, needs[:5])
    of_input = None if of_rows is None else ops.moe_combine(of_rows, routes, rows, dtype=input.dtype)
    return of_input, *of_first, *of_second
