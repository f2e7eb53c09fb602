"""The two halves of a transformer layer. Each can add a residual in its last launch."""

from __future__ import annotations

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.nn.layers import Linear, MergedLinear
from opwright.nn.module import Module
from opwright.runtime import check


class Attention(Module):
    """Causal self-attention with rotary positions and grouped queries, on `[batch, tokens, width]`."""

    def __init__(
        self,
        width: int,
        num_heads: int,
        num_kv_heads: int | None = None,
        head_dim: int | None = None,
        *,
        theta_base: float = 10000.0,
        bias: bool = False,
    ) -> None:
        num_kv_heads = num_heads if num_kv_heads is None else num_kv_heads
        if min(num_heads, num_kv_heads) <= 0 or num_heads % num_kv_heads:
            raise check.failure(
                "Attention", "num_kv_heads must divide num_heads", num_heads=num_heads, num_kv_heads=num_kv_heads
            )
        self.num_heads, self.num_kv_heads, self.theta_base = num_heads, num_kv_heads, theta_base
        self.head_dim = width // num_heads if head_dim is None else head_dim
        queries, keys = num_heads * self.head_dim, num_kv_heads * self.head_dim
        self.qkv_proj = MergedLinear(width, {"q_proj": queries, "k_proj": keys, "v_proj": keys}, bias)
        self.o_proj = Linear(queries, width, bias)

    def forward(self, x: Tensor, *, residual: Tensor | None = None) -> Tensor:
        check.tensor("Attention", "x", x, check.FLOAT, rank=3)
        batch, tokens, _ = x.shape
        heads, kv_heads, depth = self.num_heads, self.num_kv_heads, self.head_dim
        rotated = ops.rope_packed(self.qkv_proj(x), heads + 2 * kv_heads, depth, self.theta_base, kept_heads=kv_heads)
        q, k, v = rotated.view(batch, tokens, heads + 2 * kv_heads, depth).split([heads, kv_heads, kv_heads], 2)
        mixed = ops.scaled_dot_product_attention(
            q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), is_causal=True, enable_gqa=True
        )
        result: Tensor = self.o_proj(mixed.transpose(1, 2).reshape(batch, tokens, heads * depth), residual=residual)
        return result


class GatedMLP(Module):
    """linear, swiglu, linear."""

    def __init__(self, width: int, hidden: int, *, activation: str = "silu", bias: bool = False) -> None:
        self.activation = activation
        self.gate_up_proj = MergedLinear(width, {"gate_proj": hidden, "up_proj": hidden}, bias)
        self.down_proj = Linear(hidden, width, bias)

    def forward(self, x: Tensor, *, residual: Tensor | None = None) -> Tensor:
        result: Tensor = self.down_proj(ops.swiglu(self.gate_up_proj(x), activation=self.activation), residual=residual)
        return result
