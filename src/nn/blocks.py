"""The two halves of a transformer layer. Each can add a residual in its last launch."""

from __future__ import annotations

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.nn.caches import PagedCache, check_cache
from opwright.nn.layers import Linear, MergedLinear
from opwright.nn.module import Module
from opwright.nn.norms import RMSNorm
from opwright.runtime import check
from opwright.runtime.dtypes import DType, float32


class Attention(Module):
    """Causal self-attention with rotary positions and grouped queries, on `[batch, tokens, width]`.

    With `qk_norm`, each head's query and key pass through an RMS norm before they are rotated.
    """

    def __init__(
        self,
        width: int,
        num_heads: int,
        num_kv_heads: int | None = None,
        head_dim: int | None = None,
        *,
        theta_base: float = 10000.0,
        bias: bool = False,
        qk_norm: bool = False,
        eps: float = 1e-6,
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
        self.q_norm = RMSNorm(self.head_dim, eps) if qk_norm else None
        self.k_norm = RMSNorm(self.head_dim, eps) if qk_norm else None

    def new_cache(self, batch: int, max_tokens: int, *, page_size: int = 16, dtype: DType = float32) -> PagedCache:
        return PagedCache(batch, max_tokens, self.num_kv_heads, self.head_dim, page_size=page_size, dtype=dtype)

    def forward(self, x: Tensor, *, cache: PagedCache | None = None, residual: Tensor | None = None) -> Tensor:
        check.tensor("Attention", "x", x, check.FLOAT, rank=3)
        batch, tokens, _ = x.shape
        counts, depth = [self.num_heads, self.num_kv_heads, self.num_kv_heads], self.head_dim
        packed, positions = self.qkv_proj(x), None
        if cache is not None:
            check_cache("Attention", cache, PagedCache, packed)
            positions = cache.positions(tokens)
        if self.q_norm is not None and self.k_norm is not None:
            q, k, v = packed.view(batch, tokens, sum(counts), depth).split(counts, 2)
            packed = ops.cat([self.q_norm(q), self.k_norm(k), v], 2).flatten(2)
        rotated = ops.rope_packed(
            packed, sum(counts), depth, self.theta_base, positions=positions, kept_heads=counts[2]
        )
        q, k, v = (part.transpose(1, 2) for part in rotated.view(batch, tokens, sum(counts), depth).split(counts, 2))
        if cache is None:
            mixed = ops.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        else:
            mixed = cache.attend(q, k, v)
        result: Tensor = self.o_proj(mixed.transpose(1, 2).reshape(batch, tokens, counts[0] * depth), residual=residual)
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
