"""A pack's product kernel takes the route of a plain product, with its functions where operands are first read."""

from __future__ import annotations

import math

from opwright.composites import blocks
from opwright.composites.blocks import Blocks
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.plans import gemm, units
from opwright.runtime.v1 import Hooks, device


def product(result: Tensor, a: Tensor, b: Tensor, hooks: Hooks | None) -> Tensor:
    if not a.ndim == b.ndim <= 3:
        kept = 1 + (b.ndim > 2)
        product(_merged(result, kept), _merged(a, kept), b if kept == 1 else _merged(b, kept), hooks)
        return result
    if hooks is None:
        return ops.gemm(a, b, result.dtype, out=result)
    facts, (*batch, m, n) = device(), result.shape
    outer = hooks.on("epilogue", result)
    if facts.matrix and units.suit(m, n, a.shape[-1], math.prod(batch), facts):
        left, right = _packed(a, hooks, "a_operand"), _packed(b, hooks, "b_operand")
        return blocks.multiply(left, right, result.dtype, hooks=outer, out=result)
    operands = []
    for operand, function, uses in ((a, "a_operand", n), (b, "b_operand", m)):
        rows, transposed = _by_rows(operand)
        if function in hooks.kernel.product and rows.is_contiguous() and gemm.computes_operand_first(uses, facts):
            computed = ops.hooked_copy(rows, hooks=hooks.on(function, rows))
            operands.append(computed.mT if transposed else computed)
        else:
            operands.append(operand.detach())  # another object, since a and b may be one
            outer = outer.on(function, operands[-1])
    return ops.gemm(operands[0], operands[1], result.dtype, hooks=outer, out=result)


def _merged(tensor: Tensor, kept: int) -> Tensor:
    """A view with all but its last `kept` dimensions as one."""
    return ops.view(tensor, (math.prod(tensor.shape[:-kept]), *tensor.shape[-kept:]))


def _by_rows(matrix: Tensor) -> tuple[Tensor, bool]:
    """The matrix or its transpose, whichever lies in rows, and whether it is the transpose."""
    transposed = matrix.strides[-1] != 1 and matrix.strides[-2] == 1
    return matrix.mT if transposed else matrix, transposed


def _packed(matrix: Tensor, hooks: Hooks, function: str) -> Blocks:
    rows, transposed = _by_rows(matrix)
    return Blocks(*ops.to_blocks(rows, hooks=hooks.on(function, rows)), matrix.shape, transposed)
