"""`&`, `|` and `~`. They take only bools: on integers they would mean bitwise ops, which there are none of."""

from __future__ import annotations

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.calls import check


def both(input: Tensor, other: Tensor | float, out: Tensor | None = None) -> Tensor:
    _check("&", input, other)
    return ops.logical_and(input, other, out=out)


def either(input: Tensor, other: Tensor | float, out: Tensor | None = None) -> Tensor:
    _check("|", input, other)
    return ops.logical_or(input, other, out=out)


def invert(input: Tensor) -> Tensor:
    _check("~", input)
    return ops.logical_not(input)


def _check(sign: str, *operands: Tensor | float) -> None:
    for operand in operands:
        check.tensor(sign, "operand", check.operand(sign, "operand", operand, Tensor), check.BOOL)
