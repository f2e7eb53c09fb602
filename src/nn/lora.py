"""Low-rank adaptation."""

from __future__ import annotations

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.nn.layers import Linear
from opwright.nn.module import Module
from opwright.runtime import check
from opwright.runtime.autograd import no_grad


class LoRALinear(Module):
    """`base(x) + (alpha / rank) * B A x`. It freezes `base`, whose weight may be 16-bit, and B starts at zero.

    `alpha` defaults to `rank`.
    """

    def __init__(self, base: Linear, rank: int, alpha: float | None = None) -> None:
        if not isinstance(base, Linear):
            raise check.failure("LoRALinear", "base must be an nn.Linear", "type", base=type(base).__name__)
        if check.integer("LoRALinear", "rank", rank) <= 0:
            raise check.failure("LoRALinear", "rank must be positive", rank=rank)
        self.rank, self.alpha = rank, check.real("LoRALinear", "alpha", rank if alpha is None else alpha)
        self.base = base.requires_grad_(False)
        self.lora_A = Linear(base.in_features, rank, bias=False)
        self.lora_B = Linear(rank, base.out_features, bias=False)
        with no_grad():
            self.lora_B.weight.zero_()

    def forward(self, input: Tensor, *, residual: Tensor | None = None) -> Tensor:
        low = self.lora_A(input) * (self.alpha / self.rank)
        result: Tensor = self.lora_B(low, residual=self.base(input, residual=residual))
        return result

    def merge(self) -> Linear:
        """Add the update into `base`, rounded to its dtype, and return that. B goes back to zero."""
        with no_grad():
            self.base.weight.add_(ops.matmul(self.lora_B.weight, self.lora_A.weight, alpha=self.alpha / self.rank))
            self.lora_B.weight.zero_()
        return self.base

    def extra_repr(self) -> str:
        return f"rank={self.rank}, alpha={self.alpha}"
