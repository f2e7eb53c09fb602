"""The attention half of a transformer layer."""

from __future__ import annotations

from typing import Literal

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.nn.caches import PagedCache, check_cache
from opwright.nn.decoding import normed_linear
from opwright.nn.layers import Linear, MergedLinear
from opwright.nn.module import Module, Parameter
from opwright.nn.norms import RMSNorm
from opwright.nn.rotary import Scaling, rotation
from opwright.runtime.calls import check
from opwright.runtime.dtypes import DType, float32, int32
from opwright.runtime.observe import show
from opwright.runtime.state import local

_PROJECTED = {"separate": ("k_proj", "v_proj"), "same": ("k_proj",), "borrowed": ()}


class Attention(Module):
    """Causal self-attention with rotary positions and grouped queries, on `[batch, tokens, width]`.

    Args:
        theta_base: None means no rotation.
        rope_scaling: one factor that slows every rotation; Llama 3's factor, low_freq_factor, high_freq_factor and
            original_max_position_embeddings; or a `YaRN`, `LongRoPE` or `ProportionalRoPE`. With `LongRoPE`, the length
            that counts is a cache's `max_tokens`, or else that of the row or the example.
        rotary_dim: only so many of each head's first features turn.
        bias, out_bias: for the projections. `out_bias` defaults to `bias`.
        qk_norm, eps, norm_offset: each head's query and key first pass through an `RMSNorm` with these settings. With
            "whole", each norm spans all the heads.
        v_norm: so does each head's value, without a weight.
        scale, window, softcap: as in `scaled_dot_product_attention`.
        sinks: whether it learns that op's `sinks`.
        query_growth: `(beta, length)` multiplies a query by 1 + beta * ln(1 + position // length).
        gate: `q_proj` gives a gate after each head's query, whose sigmoid multiplies that head's output.
        kv: with "same", one projection gives both keys and values. With "borrowed", they are an earlier layer's: pass
            that layer's `cache`, or as `kv` what it gave for `return_kv`.
        dropout: of the attention weights, while training.
    """

    def __init__(
        self,
        width: int,
        num_heads: int,
        num_kv_heads: int | None = None,
        head_dim: int | None = None,
        *,
        theta_base: float | None = 10000.0,
        rope_scaling: Scaling = (),
        rotary_dim: int | None = None,
        bias: bool = False,
        out_bias: bool | None = None,
        qk_norm: bool | Literal["whole"] = False,
        v_norm: bool = False,
        eps: float = 1e-6,
        norm_offset: float = 0.0,
        scale: float | None = None,
        window: int | None = None,
        softcap: float | None = None,
        sinks: bool = False,
        query_growth: tuple[float, int] | None = None,
        gate: bool = False,
        kv: Literal["separate", "same", "borrowed"] = "separate",
        dropout: float = 0.0,
    ) -> None:
        num_kv_heads = num_heads if num_kv_heads is None else num_kv_heads
        if min(num_heads, num_kv_heads) <= 0 or num_heads % num_kv_heads:
            raise check.failure(
                "Attention", "num_kv_heads must divide num_heads", num_heads=num_heads, num_kv_heads=num_kv_heads
            )
        if kv not in _PROJECTED or qk_norm not in (False, True, "whole"):
            message = "kv is 'separate', 'same' or 'borrowed', and qk_norm a bool or 'whole'"
            raise check.failure("Attention", message, kv=kv, qk_norm=qk_norm)
        head_dim = width // num_heads if head_dim is None else head_dim
        self.num_heads, self.num_kv_heads, self.head_dim = num_heads, num_kv_heads, head_dim
        rotary_dim = head_dim if rotary_dim is None else rotary_dim
        self.rotation = None if theta_base is None else rotation(theta_base, rope_scaling, rotary_dim, head_dim)
        self.scale, self.window, self.softcap = head_dim**-0.5 if scale is None else scale, window, softcap
        self.query_growth, self.gate, self.kv, self.dropout = query_growth, gate, kv, dropout
        queries, keys, own = num_heads * head_dim, num_kv_heads * head_dim, kv != "borrowed"
        parts = {"q_proj": 2 * queries if gate else queries, **dict.fromkeys(_PROJECTED[kv], keys)}
        self.qkv_proj = MergedLinear(width, parts, bias)
        self.o_proj = Linear(queries, width, bias if out_bias is None else out_bias)
        q_size, k_size = (queries, keys) if qk_norm == "whole" else (head_dim, head_dim)
        self.q_norm = RMSNorm(q_size, eps, weight_offset=norm_offset) if qk_norm else None
        self.k_norm = RMSNorm(k_size, eps, weight_offset=norm_offset) if qk_norm and own else None
        self.v_norm = RMSNorm(head_dim, eps, elementwise_affine=False) if v_norm and own else None
        self.sinks = Parameter(ops.zeros(num_heads)) if sinks else None
        self._whole_norm = qk_norm == "whole"
        self._counts = (num_heads, num_kv_heads, num_kv_heads) if own else (num_heads, 0, 0)

    def new_cache(self, batch: int, max_tokens: int, *, page_size: int = 16, dtype: DType = float32) -> PagedCache:
        if self.kv == "borrowed":
            raise check.failure("Attention", "a layer that borrows its keys and values takes their layer's cache")
        return PagedCache(batch, max_tokens, self.num_kv_heads, self.head_dim, page_size=page_size, dtype=dtype)

    def forward(
        self,
        x: Tensor,
        *,
        cache: PagedCache | None = None,
        residual: Tensor | None = None,
        examples: Tensor | None = None,
        kv: Tensor | None = None,
        return_kv: bool = False,
    ) -> Tensor | tuple[Tensor, Tensor]:
        """`examples`, `[batch, tokens]`, numbers each token's example in rising order. Each is then as if alone."""
        check.tensor("Attention", "x", x, check.FLOAT, rank=3)
        if examples is not None:
            check.tensor("Attention", "examples", examples, check.INT32)
            if examples.shape != x.shape[:2]:
                raise check.failure("Attention", "examples must have the shape [batch, tokens]", examples=examples, x=x)
        if cache is not None and (examples is not None or return_kv):
            raise check.failure("Attention", "examples and return_kv cannot go with a cache")
        if (kv is not None) != (self.kv == "borrowed" and cache is None):
            raise check.failure("Attention", "kv is for a layer that borrows, which needs either it or a cache")
        projected = self.qkv_proj(x)
        if cache is not None:
            return self._from_projection(projected, cache, residual)
        heads, gate = self._heads(projected)
        heads = self._placed(heads, None, examples)
        q, k, v = heads.split(self._counts, 2)
        k, v = (k, v) if kv is None else kv.chunk(2, 2)
        mixed = ops.scaled_dot_product_attention(
            *(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)),
            dropout_p=self.dropout if self.training else 0.0,
            is_causal=True,
            scale=self.scale,
            enable_gqa=True,
            window=self.window,
            softcap=self.softcap,
            sinks=self.sinks,
            examples=examples,
        )
        result = self._output(mixed, gate, residual)
        return (result, heads[:, :, self.num_heads :]) if return_kv else result

    def _decode(self, norm: Module, x: Tensor, *, cache: PagedCache, residual: Tensor | None) -> Tensor | None:
        """`self(norm(x), ...)` with the norm inside the projection, or None if it cannot be."""
        packed = normed_linear(x, norm, self.qkv_proj) if type(self).forward is Attention.forward else None
        return None if packed is None else self._from_projection(packed, cache, residual)

    def _from_projection(self, projected: Tensor, cache: PagedCache, residual: Tensor | None) -> Tensor:
        """Decoding, after `qkv_proj`."""
        check_cache("Attention", cache, PagedCache, projected)
        heads, gate = self._heads(projected)
        # A probe wants the rotated keys, which the fused launch writes only into their pages.
        if self.rotation and self.kv != "borrowed" and not self._growth(cache.max_tokens) and not local.watchers:
            q = cache._append_rotated(heads, self.rotation)
        else:
            q, k, v = (part.transpose(1, 2) for part in self._placed(heads, cache, None).split(self._counts, 2))
            if self.kv != "borrowed":
                cache._append(k, v)
        return self._output(cache._attend(q, self.scale, self.window, self.softcap, self.sinks), gate, residual)

    def _heads(self, projected: Tensor) -> tuple[Tensor, Tensor | None]:
        """The queries, keys and values after their norms, as `[batch, tokens, heads, head_dim]`; and the gate."""
        leading, gate = projected.shape[:2], None
        heads = projected.view(*leading, projected.shape[2] // self.head_dim, self.head_dim)
        if not (self.gate or self.q_norm or self.v_norm or self.kv == "same"):
            return heads, None
        counts = [self.num_heads * (1 + self.gate), *(self.num_kv_heads for _ in _PROJECTED[self.kv])]
        q, *others = heads.split(counts, 2)
        if self.gate:
            q, gate = q.view(*leading, self.num_heads, 2 * self.head_dim).chunk(2, 3)
        parts = [self._normed(q, self.q_norm)]
        if others:
            parts += [self._normed(others[0], self.k_norm), self.v_norm(others[-1]) if self.v_norm else others[-1]]
        return ops.cat(parts, 2), gate

    def _normed(self, heads: Tensor, norm: RMSNorm | None) -> Tensor:
        if norm is None:
            return heads
        result: Tensor = norm(heads.flatten(2)).view(heads.shape) if self._whole_norm else norm(heads)
        return result

    def _placed(self, heads: Tensor, cache: PagedCache | None, examples: Tensor | None) -> Tensor:
        """The heads with what their positions do to them."""
        tokens, spans, positions = heads.shape[1], None, None
        length = tokens if cache is None else cache.max_tokens
        if cache is not None:
            positions = cache._latest(tokens) if self.kv == "borrowed" else cache.positions(tokens)
        elif examples is not None:
            spans, positions = ops.example_spans(examples)
        if growth := self._growth(length):
            steps = (((ops.arange(tokens) if positions is None else positions) + 0.5) / growth[1]).to(int32)
            q, rest = heads.split([self.num_heads, heads.shape[2] - self.num_heads], 2)
            factor = 1 + growth[0] * ops.log(steps + 1.0)
            heads = ops.cat([q * factor.view(*factor.shape, 1, 1).to(q.dtype), rest], 2)
        if spans is not None and self.rotation and self.rotation.is_long(tokens):  # each example by its own length
            long = spans[..., 1:] - spans[..., :1] > (self.rotation.switch or 0)
            heads = ops.where(long.unsqueeze(3), *(self._rotated(heads, positions, size) for size in (tokens, 0)))
        else:
            heads = self._rotated(heads, positions, length)
        for name, part in zip("qkv", heads.split(self._counts, 2), strict=True) if local.watchers else ():
            if part.shape[2]:
                show(self, name, part.flatten(2))
        return heads

    def _growth(self, length: int) -> tuple[float, int] | None:
        """`query_growth`, if it changes any query of a sequence this long."""
        return self.query_growth if self.query_growth and length > self.query_growth[1] else None

    def _rotated(self, heads: Tensor, positions: Tensor | None, length: int) -> Tensor:
        if self.rotation is None:
            return heads
        return ops.rope_packed(
            heads.flatten(2),
            heads.shape[2],
            self.head_dim,
            self.rotation.theta_base,
            positions=positions,
            kept_heads=self._counts[2],
            speeds=self.rotation.speeds_for(length),
            amplitude=self.rotation.amplitude,
        ).view(heads.shape)

    def _output(self, mixed: Tensor, gate: Tensor | None, residual: Tensor | None) -> Tensor:
        mixed = mixed.transpose(1, 2)
        result: Tensor = self.o_proj((mixed if gate is None else mixed * gate.sigmoid()).flatten(2), residual=residual)
        return result
