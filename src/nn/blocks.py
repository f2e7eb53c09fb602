"""The MLP half of a transformer layer. It can add a residual in its last launch."""

from __future__ import annotations

from opwright.composites.products import suits_units
from opwright.composites.quantized import arguments_of
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.nn.decoding import normed_linear
from opwright.nn.layers import Linear, MergedLinear
from opwright.nn.lora import factors
from opwright.nn.module import Module
from opwright.runtime.device import facts
from opwright.runtime.dtypes import bfloat16


class GatedMLP(Module):
    """linear, swiglu, linear."""

    def __init__(self, width: int, hidden: int, *, activation: str = "silu", bias: bool = False) -> None:
        self.activation = activation
        self.gate_up_proj = MergedLinear(width, {"gate_proj": hidden, "up_proj": hidden}, bias)
        self.down_proj = Linear(hidden, width, bias)

    def forward(self, x: Tensor, *, residual: Tensor | None = None) -> Tensor:
        if (fused := self._on_units(x, residual)) is not None:
            return fused
        result: Tensor = self.down_proj(ops.swiglu(self.gate_up_proj(x), activation=self.activation), residual=residual)
        return result

    def _decode(self, norm: Module, x: Tensor, *, residual: Tensor | None) -> Tensor | None:
        """`self(norm(x), ...)` with the norm and the gate inside the projection, or None if they cannot be."""
        plain = type(self).forward is GatedMLP.forward
        hidden = normed_linear(x, norm, self.gate_up_proj, self.activation) if plain else None
        return None if hidden is None else self.down_proj(hidden, residual=residual)

    def _on_units(self, x: Tensor, residual: Tensor | None) -> Tensor | None:
        """The whole block as one op, which keeps its widest activation in 16 bits."""
        first = factors(self.gate_up_proj) if facts().matrix else None
        if first is None or first.bias is not None or not suits_units(x, first.weight):
            return None
        second = factors(self.down_proj)
        if second is None or second.bias is not None:
            return None
        low_rank = first.down, first.up, second.down, second.up
        one, two = arguments_of(first.weight), arguments_of(second.weight)
        return ops.mixed_gated_mlp(
            x, self.activation, bfloat16, one[0], two[0], *low_rank, residual, *one[1:], *two[1:]
        )
