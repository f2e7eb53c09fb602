"""The layers' products, for a weight in whichever form it is held."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from opwright.composites.products import suits_units
from opwright.composites.quantized import Quantized, Weight, arguments_of
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.dtypes import DType, float32


@dataclass(frozen=True, eq=False)
class ByPart:
    """The weight of a `MergedLinear` whose parts differ in format, as a GGUF file's often do. Each takes a product."""

    parts: Mapping[str, Weight]

    @property
    def shape(self) -> tuple[int, ...]:
        return sum(map(len, self.parts.values())), next(iter(self.parts.values())).shape[1]


def state_of(name: str, weight: Weight) -> Iterator[tuple[str, Tensor]]:
    if isinstance(weight, Quantized):
        yield from ((f"{name}.values", weight.values), (f"{name}.scales", weight.scales))
    else:
        yield name, weight


def linear(input: Tensor, weight: Weight | ByPart, bias: Tensor | None, residual: Tensor | None) -> Tensor:
    if isinstance(weight, ByPart):
        parts = weight.parts.values()
        biases = [None] * len(parts) if bias is None else bias.split([len(part) for part in parts])
        result = ops.cat([linear(input, part, own, None) for part, own in zip(parts, biases, strict=True)], -1)
        return result if residual is None else result + residual
    if suits_units(input, weight):
        return mixed_linear(input, weight, bias, None, None, residual)
    if isinstance(weight, Quantized):
        return ops.quantized_linear(input, weight.values, weight.scales, weight.format, bias, residual=residual)
    return ops.linear(input, weight, bias, residual=residual)


def mixed_linear(
    input: Tensor, weight: Weight, bias: Tensor | None, down: Tensor | None, up: Tensor | None, residual: Tensor | None
) -> Tensor:
    values, scales, format = arguments_of(weight)
    return ops.mixed_linear(input, values, bias, down, up, residual, scales, format)


def embedding(input: Tensor, weight: Weight, padding_idx: int | None, dtype: DType | None) -> Tensor:
    if isinstance(weight, Quantized):
        return ops.quantized_embedding(input, weight.values, weight.scales, weight.format, dtype=dtype or float32)
    return ops.embedding(input, weight, padding_idx, dtype=dtype)


def linear_cross_entropy(input: Tensor, weight: Weight, target: Tensor, **settings: Any) -> Tensor:
    if isinstance(weight, Quantized):
        return ops.quantized_linear_cross_entropy(
            input, weight.values, weight.scales, weight.format, target, **settings
        )
    return ops.linear_cross_entropy(input, weight, target, **settings)
