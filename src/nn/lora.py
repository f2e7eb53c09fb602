"""Low-rank adaptation."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator
from typing import NamedTuple

from opwright.composites.products import suits_units
from opwright.composites.quantized import Weight
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.nn.dropout import Dropout
from opwright.nn.hooks import has_hooks
from opwright.nn.layers import Linear, MergedLinear
from opwright.nn.module import Module
from opwright.nn.weights import ByPart, mixed_linear
from opwright.runtime.autograd import no_grad
from opwright.runtime.calls import check
from opwright.runtime.state import local


class LoRALinear(Module):
    """`base(x) + (alpha / rank) * B A x`. It freezes `base`, which may be 16-bit or quantised. B starts at zero.

    `alpha` defaults to `rank`. Each of a `MergedLinear`'s parts, or of those named in `parts`, gets an A and a B of its
    own. In a state dict the base keeps its names, and `lora_A.weight` and `lora_B.weight` stand beside them.
    """

    def __init__(
        self,
        base: Linear,
        rank: int,
        alpha: float | None = None,
        *,
        dropout: float = 0.0,
        parts: Collection[str] | None = None,
    ) -> None:
        if not isinstance(base, Linear):
            raise check.failure("LoRALinear", "base must be an nn.Linear", "type", base=type(base).__name__)
        if check.integer("LoRALinear", "rank", rank) <= 0:
            raise check.failure("LoRALinear", "rank must be positive", rank=rank)
        sizes = base.parts if isinstance(base, MergedLinear) else {"": base.out_features}
        if parts is not None and not (parts and set(parts) <= sizes.keys()):
            raise check.failure("LoRALinear", "parts must name some of a MergedLinear's", parts=list(parts))
        self.rank, self.alpha = rank, check.real("LoRALinear", "alpha", rank if alpha is None else alpha)
        self._rows = {
            name: slice(end - size, end)
            for (name, size), end in zip(sizes.items(), itertools.accumulate(sizes.values()), strict=True)
            if parts is None or name in parts
        }
        self.dropout = Dropout(dropout)
        self.base = base.requires_grad_(False)
        self.lora_A = Linear(base.in_features, len(self._rows) * rank, bias=False)
        self.lora_B = Linear(rank, base.out_features, bias=False)
        self._scales = ops.zeros(base.out_features, len(self._rows), 1)
        with no_grad():
            self.lora_B.weight.zero_()
            for index, rows in enumerate(self._rows.values()):
                self._scales[rows, index] = self.alpha / rank

    def _spread(self) -> Tensor:
        """Every part's scaled B as one block-diagonal matrix, so that all the parts take two products."""
        return (self.lora_B.weight.unsqueeze(1) * self._scales).flatten(1)

    def forward(self, input: Tensor, *, residual: Tensor | None = None) -> Tensor:
        if suits_units(input, self.base.weight) and (found := factors(self)):
            return mixed_linear(input, found.weight, found.bias, found.down, found.up, residual)
        result: Tensor = self.base(input, residual=self._update(self.lora_A(self.dropout(input)), residual))
        return result

    def _update(self, low: Tensor, residual: Tensor | None) -> Tensor:
        if not has_hooks(self.lora_B):
            return ops.linear(low, self._spread(), residual=residual)
        if (parts := len(self._rows)) == 1:
            update: Tensor = self.lora_B(low) * self._scales.flatten()
        else:  # each part's features meet all of B, and the scales keep that part's rows
            update = (self.lora_B(low.reshape(*low.shape[:-1], parts, self.rank)) * self._scales[..., 0].mT).sum(-2)
        return update if residual is None else update + residual

    def merge(self) -> Linear:
        """Add the update into `base`, rounded to its dtype, and return that. B goes back to zero."""
        if not isinstance(self.base.weight, Tensor):
            raise check.failure("LoRALinear.merge", "the weight is quantised; merge into the 16-bit one")
        with no_grad():
            self.base.weight.add_(self._spread() @ self.lora_A.weight)
            self.lora_B.weight.zero_()
        return self.base

    def _state(self, path: str) -> Iterator[tuple[str, Tensor]]:
        yield from self.base._state(path)
        downs = self.lora_A.weight.split(self.rank)
        for (name, rows), down in zip(self._rows.items(), downs, strict=True):
            owner = path[: path.rfind(".") + 1] + name if name else path
            yield f"{owner}.lora_A.weight".lstrip("."), down
            yield f"{owner}.lora_B.weight".lstrip("."), self.lora_B.weight[rows]

    def extra_repr(self) -> str:
        return f"rank={self.rank}, alpha={self.alpha}"


class Factors(NamedTuple):
    """A layer that computes `input @ (weight + up @ down).T + bias`."""

    weight: Weight
    bias: Tensor | None
    down: Tensor | None = None
    up: Tensor | None = None


def factors(layer: Module) -> Factors | None:
    """For a fused op to take in place of calling the layer. None if the layer does more, or is observed."""
    if has_hooks(layer) or (type(layer) is LoRALinear and has_hooks(layer.dropout, layer.lora_A, layer.lora_B)):
        return None
    if local.watchers and any(watcher.wants(part) for watcher in local.watchers for part in layer.modules()):
        return None
    if type(layer) is Linear or type(layer) is MergedLinear:
        return None if isinstance(layer.weight, ByPart) else Factors(layer.weight, layer.bias)
    if type(layer) is LoRALinear and not (layer.dropout.p and layer.dropout.training) and (base := factors(layer.base)):
        return Factors(base.weight, base.bias, layer.lora_A.weight, layer._spread())
    return None
