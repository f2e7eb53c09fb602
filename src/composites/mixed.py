"""The layers' work under autocast. Each operand is packed once for all of its products, and saved as it was packed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from opwright.composites.attention import sink_gradient, summed_over_sharing
from opwright.composites.blocks import Blocks, by_rows, multiply
from opwright.composites.products import as_rows
from opwright.composites.quantized import Weight
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.v1 import DType, float32

Some = tuple[Tensor | None, ...]
Factors = tuple[Weight, Tensor | None, Tensor | None]


class _Projection(NamedTuple):
    """x @ (weight + up @ down).T. The weight is packed at each use, since a kept copy would double its memory."""

    weight: Weight
    down: Tensor | None
    up: Tensor | None

    def forward(self, x: Blocks, dtype: DType, bias: Tensor | None, residual: Tensor | None) -> tuple[Tensor, Some]:
        """The result, and the blocks of x @ down.T."""
        plus = None
        if self.down is not None and self.up is not None:
            plus = by_rows(multiply(x, by_rows(self.down).mT, float32)), by_rows(self.up).mT
        addend = None if residual is None else as_rows(residual)
        result = multiply(x, by_rows(self.weight).mT, dtype, bias=bias, addend=addend, plus=plus)
        return result, (None, None) if plus is None else plus[0][:2]

    def backward(self, grad: Blocks, kept: Some, dtype: DType, needs: Sequence[bool]) -> Some:
        """The gradients of x, weight, down and up, from the blocks of x and of x @ down.T."""

        def outer(left: Blocks, values: Any, scales: Any, like: Any) -> Tensor:
            return multiply(left.mT, Blocks(values, scales, (grad.shape[0], like.shape[1])), like.dtype)

        plus = None
        if self.down is not None and self.up is not None:
            plus = by_rows(multiply(grad, by_rows(self.up), float32)), by_rows(self.down)
        return (
            multiply(grad, by_rows(self.weight), dtype, plus=plus) if needs[0] else None,
            outer(grad, kept[0], kept[1], self.weight) if needs[1] else None,
            outer(plus[0], kept[0], kept[1], self.down) if plus and needs[2] else None,
            outer(grad, kept[2], kept[3], self.up) if plus and needs[3] else None,
        )


def _like(rows: Tensor | None, shape: tuple[int, ...]) -> Tensor | None:
    return None if rows is None else ops.view(rows, shape)


def linear(
    input: Tensor,
    weight: Weight,
    bias: Tensor | None,
    down: Tensor | None,
    up: Tensor | None,
    residual: Tensor | None,
    keep: bool,
) -> tuple[Tensor, Tensor | None, Tensor | None, Tensor | None, Tensor | None]:
    x = by_rows(as_rows(input))
    result, low = _Projection(weight, down, up).forward(x, input.dtype, bias, residual)
    values, scales = x[:2] if keep else (None, None)
    return ops.view(result, (*input.shape[:-1], len(weight))), values, scales, low[0], low[1]


def linear_gradients(
    grad: Tensor, weight: Weight, down: Tensor | None, up: Tensor | None, kept: Some, needs: Sequence[bool]
) -> Some:
    of_input, *others = _Projection(weight, down, up).backward(by_rows(as_rows(grad)), kept, grad.dtype, needs)
    return _like(of_input, (*grad.shape[:-1], weight.shape[1])), *others


def _gated(projected: Tensor, activation: str) -> Blocks:
    return Blocks(*ops.swiglu_blocks(projected, activation), (len(projected), projected.shape[1] // 2))


def gated_mlp(
    input: Tensor, first: Factors, second: Factors, residual: Tensor | None, activation: str, dtype: DType
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor | None, Tensor | None, Tensor | None, Tensor | None]:
    x = by_rows(as_rows(input))
    projected, first_low = _Projection._make(first).forward(x, dtype, None, None)
    result, second_low = _Projection._make(second).forward(_gated(projected, activation), input.dtype, None, residual)
    result = ops.view(result, (*input.shape[:-1], result.shape[1]))
    return result, projected, x.values, x.scales, first_low[0], first_low[1], second_low[0], second_low[1]


def gated_mlp_gradients(
    grad: Tensor,
    first: Factors,
    second: Factors,
    projected: Tensor,
    kept: Some,
    activation: str,
    needs: Sequence[bool],
) -> Some:
    """`kept` is the blocks of the input and of each projection's low-rank part. The gate's output is made again."""
    hidden = _gated(projected, activation)[:2] if needs[4] or needs[5] else (None, None)
    of_hidden, *of_second = _Projection._make(second).backward(
        by_rows(as_rows(grad)), (*hidden, *kept[4:]), projected.dtype, (True, *needs[4:])
    )
    assert of_hidden is not None
    slopes = Blocks(*ops.swiglu_slope_blocks(of_hidden, projected, activation), projected.shape)
    del hidden, of_hidden
    of_input, *of_first = _Projection._make(first).backward(slopes, kept[:4], grad.dtype, needs[:4])
    return _like(of_input, (*grad.shape[:-1], -1)), *of_first, *of_second


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scale: float,
    window: int,
    spans: Tensor | None,
    sinks: Tensor | None,
    softcap: float,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    operands = (*ops.to_blocks(query, scale), *ops.to_blocks(key), *ops.to_blocks(value))
    sizes = query.shape[2], key.shape[2], query.shape[3]
    return *ops.block_attention(*operands, *sizes, window, query.dtype, spans, sinks, softcap), *operands


def attention_gradients(
    grad: Tensor,
    summaries: Tensor,
    operands: Sequence[Tensor],
    keys: int,
    scale: float,
    window: int,
    spans: Tensor | None,
    sinks: Tensor | None,
    softcap: float,
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    q, q_scales, k, k_scales, v, v_scales = operands
    sizes, blocks = (grad.shape[1], keys, grad.shape[3]), ops.to_blocks(grad.transpose(1, 2))
    of_query, of_key, of_value = ops.block_attention_backward(
        q, q_scales, k, k_scales, v, v_scales, *blocks, summaries, *sizes, window, scale, spans, softcap
    )
    of_key, of_value = (summed_over_sharing(each, k.shape[1]) for each in (of_key, of_value))
    return of_query.transpose(1, 2), of_key, of_value, sink_gradient(sinks, summaries)
