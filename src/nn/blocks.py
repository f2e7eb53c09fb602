"""The two halves of a transformer layer. Each can add a residual in its last launch."""

from __future__ import annotations

import math
from collections.abc import Sequence

from opwright.composites.products import suits_units
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.nn.caches import PagedCache, check_cache
from opwright.nn.decoding import normed_linear
from opwright.nn.layers import Linear, MergedLinear
from opwright.nn.lora import factors
from opwright.nn.module import Module
from opwright.nn.norms import RMSNorm
from opwright.runtime.calls import check
from opwright.runtime.device import facts
from opwright.runtime.dtypes import DType, bfloat16, float32
from opwright.runtime.observe import show
from opwright.runtime.state import local


class Attention(Module):
    """Causal self-attention with rotary positions and grouped queries, on `[batch, tokens, width]`.

    Args:
        theta_base: None means no rotation.
        rope_scaling: one factor that slows every rotation; or Llama 3's factor, low_freq_factor, high_freq_factor and
            original_max_position_embeddings.
        bias, out_bias: for the projections. `out_bias` defaults to `bias`.
        qk_norm, eps, norm_offset: each head's query and key first pass through an `RMSNorm` with these settings.
        scale, window: as in `scaled_dot_product_attention`.
        dropout: of the attention weights, while training. It makes the layer hold its score matrix.
    """

    def __init__(
        self,
        width: int,
        num_heads: int,
        num_kv_heads: int | None = None,
        head_dim: int | None = None,
        *,
        theta_base: float | None = 10000.0,
        rope_scaling: Sequence[float] = (),
        bias: bool = False,
        out_bias: bool | None = None,
        qk_norm: bool = False,
        eps: float = 1e-6,
        norm_offset: float = 0.0,
        scale: float | None = None,
        window: int | None = None,
        dropout: float = 0.0,
    ) -> None:
        num_kv_heads = num_heads if num_kv_heads is None else num_kv_heads
        if min(num_heads, num_kv_heads) <= 0 or num_heads % num_kv_heads:
            raise check.failure(
                "Attention", "num_kv_heads must divide num_heads", num_heads=num_heads, num_kv_heads=num_kv_heads
            )
        self.num_heads, self.num_kv_heads = num_heads, num_kv_heads
        self.head_dim = width // num_heads if head_dim is None else head_dim
        self.theta_base, self.rope_scaling = theta_base, tuple(rope_scaling)
        self.scale, self.window, self.dropout = self.head_dim**-0.5 if scale is None else scale, window, dropout
        queries, keys = num_heads * self.head_dim, num_kv_heads * self.head_dim
        self.qkv_proj = MergedLinear(width, {"q_proj": queries, "k_proj": keys, "v_proj": keys}, bias)
        self.o_proj = Linear(queries, width, bias if out_bias is None else out_bias)
        self.q_norm = RMSNorm(self.head_dim, eps, weight_offset=norm_offset) if qk_norm else None
        self.k_norm = RMSNorm(self.head_dim, eps, weight_offset=norm_offset) if qk_norm else None

    def new_cache(self, batch: int, max_tokens: int, *, page_size: int = 16, dtype: DType = float32) -> PagedCache:
        return PagedCache(batch, max_tokens, self.num_kv_heads, self.head_dim, page_size=page_size, dtype=dtype)

    def forward(self, x: Tensor, *, cache: PagedCache | None = None, residual: Tensor | None = None) -> Tensor:
        check.tensor("Attention", "x", x, check.FLOAT, rank=3)
        return self._from_projection(self.qkv_proj(x), cache, residual)

    def _decode(self, norm: Module, x: Tensor, *, cache: PagedCache, residual: Tensor | None) -> Tensor | None:
        """`self(norm(x), ...)` with the norm inside the projection, or None if it cannot be."""
        packed = normed_linear(x, norm, self.qkv_proj) if type(self).forward is Attention.forward else None
        return None if packed is None else self._from_projection(packed, cache, residual)

    def _from_projection(self, packed: Tensor, cache: PagedCache | None, residual: Tensor | None) -> Tensor:
        if cache is not None:
            check_cache("Attention", cache, PagedCache, packed)
        packed = packed.view(*packed.shape[:2], sum(self._counts), self.head_dim)
        if self.q_norm is not None and self.k_norm is not None:
            q, k, v = packed.split(self._counts, 2)
            packed = ops.cat([self.q_norm(q), self.k_norm(k), v], 2)
        result: Tensor = self.o_proj(self._mix(packed, cache).transpose(1, 2).flatten(2), residual=residual)
        return result

    @property
    def _counts(self) -> list[int]:
        return [self.num_heads, self.num_kv_heads, self.num_kv_heads]

    def _mix(self, packed: Tensor, cache: PagedCache | None) -> Tensor:
        # A probe wants the rotated keys, which the fused launch writes only into their pages.
        if cache is not None and self.theta_base is not None and not local.watchers:
            queries = cache._append_rotated(packed, self.theta_base, self.rope_scaling)
            return cache._attend(queries, self.scale, self.window)
        q, k, v = self._rotate(packed, cache)
        if cache is not None:
            return cache.attend(q, k, v, self.scale, self.window)
        if self.dropout and self.training:
            return self._attend_with_dropout(q, k, v)
        return ops.scaled_dot_product_attention(
            q, k, v, is_causal=True, scale=self.scale, enable_gqa=True, window=self.window
        )

    def _rotate(self, packed: Tensor, cache: PagedCache | None) -> list[Tensor]:
        """The queries, keys and values, each `[batch, heads, tokens, head_dim]`."""
        if self.theta_base is not None:
            packed = ops.rope_packed(
                packed.flatten(2),
                packed.shape[2],
                self.head_dim,
                self.theta_base,
                positions=None if cache is None else cache.positions(packed.shape[1]),
                kept_heads=self.num_kv_heads,
                scaling=self.rope_scaling,
            ).view(packed.shape)
        parts = packed.split(self._counts, 2)
        for name, part in zip("qkv", parts, strict=True) if local.watchers else ():
            show(self, name, part.flatten(2))
        return [part.transpose(1, 2) for part in parts]

    def _attend_with_dropout(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        batch, _, tokens, depth = q.shape
        grouped = q.reshape(batch, self.num_kv_heads, self.num_heads // self.num_kv_heads, tokens, depth)
        scores = ops.matmul(grouped, k.unsqueeze(2), transpose_b=True, alpha=self.scale)
        behind = ops.arange(tokens).unsqueeze(1) - ops.arange(tokens)
        unseen = ops.where(behind < 0, True, behind >= (self.window or tokens))
        weights = ops.dropout(scores.masked_fill(unseen, -math.inf).softmax(-1), self.dropout)
        return (weights @ v.unsqueeze(2)).flatten(1, 2)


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
        return ops.mixed_gated_mlp(x, self.activation, bfloat16, first.weight, second.weight, *low_rank, residual)
