"""PyTorch's multi-head attention."""

from __future__ import annotations

import math
from typing import Any

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.nn import init
from opwright.nn.layers import Linear, blank, float_dtype
from opwright.nn.module import Module
from opwright.runtime.calls import check
from opwright.runtime.device_names import AnyDevice
from opwright.runtime.dtypes import DType, bool_

_NAME = "MultiheadAttention"


def causal_mask(queries: int, keys: int, dtype: DType) -> Tensor:
    """To add to scores: minus infinity where a key comes after the query."""
    return ops.full((queries, keys), -math.inf, dtype=dtype).triu(1)


class MultiheadAttention(Module):
    """Attention from `query` to `key` and `value`, each `[tokens, batch, width]`, or with `batch_first`
    `[batch, tokens, width]`, or `[tokens, width]`.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: AnyDevice = None,
        dtype: DType | None = None,
    ) -> None:
        if min(embed_dim, num_heads) <= 0 or embed_dim % num_heads:
            raise check.failure(_NAME, "num_heads must divide embed_dim", embed_dim=embed_dim, num_heads=num_heads)
        dtype = float_dtype(self, device, dtype)
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = (embed_dim if size is None else size for size in (kdim, vdim))
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first
        packed = self.kdim == self.vdim == embed_dim
        self.in_proj_weight = blank((3 * embed_dim, embed_dim), dtype) if packed else None
        self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = (
            None if packed else blank((embed_dim, size), dtype) for size in (embed_dim, self.kdim, self.vdim)
        )
        self.in_proj_bias = blank((3 * embed_dim,), dtype) if bias else None
        self.bias_k, self.bias_v = (blank((1, 1, embed_dim), dtype) if add_bias_kv else None for _ in "kv")
        self.out_proj = Linear(embed_dim, embed_dim, bias, dtype=dtype)
        self._reset_parameters()

    def reset_parameters(self) -> None:
        self.out_proj.reset_parameters()
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for fill, parameters in (
            (init.xavier_uniform_, (self.in_proj_weight, self.q_proj_weight, self.k_proj_weight, self.v_proj_weight)),
            (init.zeros_, (self.in_proj_bias, self.out_proj.bias)),
            (init.xavier_normal_, (self.bias_k, self.bias_v)),
        ):
            for parameter in parameters:
                if parameter is not None:
                    fill(parameter)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The output, and the weights if they are needed. Without them, attention is one fused op.

        A mask hides a key where it is True, or else is added to the scores. `is_causal` promises that `attn_mask` is
        the causal one, which may then be left out.
        """
        self._check(query, key, value)
        q, k, v = map(self._by_head, self._projected(query, key, value))
        batched, keys = query.ndim == 3, k.shape[2]
        k, v = self._extended(k, self.bias_k), self._extended(v, self.bias_v)
        added = k.shape[2] - keys
        implied = is_causal and key_padding_mask is None and not need_weights and not added
        if is_causal and attn_mask is None and not implied:
            attn_mask = causal_mask(q.shape[2], keys, q.dtype)
        mask = None if implied else _joined(attn_mask, key_padding_mask, q, keys, batched)
        if mask is not None and added:
            mask = ops.pad(mask, (0, added))
        rate, weights = self.dropout if self.training else 0.0, None
        if need_weights:
            scores = ops.matmul(q, k, transpose_b=True, alpha=self.head_dim**-0.5)
            weights = ops.dropout(ops.softmax(scores if mask is None else scores + mask, -1), rate)
            mixed = weights @ v
            weights = weights.mean(1) if average_attn_weights else weights
        else:
            mixed = ops.scaled_dot_product_attention(q, k, v, mask, rate, implied)
        mixed = mixed.transpose(1, 2) if self.batch_first else mixed.permute(2, 0, 1, 3)
        output = self.out_proj(mixed.reshape(query.shape))
        return output, weights if batched or weights is None else weights.squeeze(0)

    def _check(self, query: Tensor, key: Tensor, value: Tensor) -> None:
        given = {"query": query, "key": key, "value": value}
        for name, tensor in given.items():
            check.tensor(_NAME, name, tensor, check.FLOAT, min_rank=2)
        widths, batch = [self.embed_dim, self.kdim, self.vdim], int(not self.batch_first)
        if query.ndim > 3 or key.ndim != query.ndim or [x.shape[-1] for x in given.values()] != widths:
            raise check.failure(_NAME, f"the inputs must all have 2 or all 3 dimensions, and widths {widths}", **given)
        if key.shape[:-1] != value.shape[:-1] or (query.ndim == 3 and query.shape[batch] != key.shape[batch]):
            message = "the inputs must have the same batch, and key and value the same tokens"
            raise check.failure(_NAME, message, **given, batch_first=self.batch_first)

    def _projected(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        """Projections of the same tensor are one product."""
        packed, bias = self.in_proj_weight, self.in_proj_bias
        if packed is not None and query is key is value:
            return list(ops.linear(query, packed, bias).chunk(3, -1))
        counts = (1, 2) if packed is not None and key is value else (1, 1, 1)
        rows = [count * self.embed_dim for count in counts]
        apart: Any = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        matrices = apart if packed is None else packed.split(rows)
        biases = [None] * len(rows) if bias is None else bias.split(rows)
        each = zip((query, key, value), matrices, biases, counts, strict=False)
        return [part for x, matrix, shift, count in each for part in ops.linear(x, matrix, shift).chunk(count, -1)]

    def _by_head(self, x: Tensor) -> Tensor:
        """As `[batch, heads, tokens, head_dim]`."""
        x = x.unsqueeze(0) if x.ndim == 2 else x if self.batch_first else x.transpose(0, 1)
        return x.reshape(*x.shape[:2], self.num_heads, self.head_dim).transpose(1, 2)

    def _extended(self, heads: Tensor, learned: Tensor | None) -> Tensor:
        """Keys or values, with those of `add_bias_kv` and `add_zero_attn` after them."""
        if learned is not None:
            token = learned.view(1, self.num_heads, 1, self.head_dim).to(heads.dtype)
            heads = ops.cat([heads, token.expand(len(heads), -1, -1, -1)], 2)
        return ops.pad(heads, (0, 0, 0, 1)) if self.add_zero_attn else heads

    def extra_repr(self) -> str:
        return f"{self.embed_dim}, {self.num_heads}, dropout={self.dropout}, batch_first={self.batch_first}"


def _joined(attn_mask: Tensor | None, padding: Tensor | None, q: Tensor, keys: int, batched: bool) -> Tensor | None:
    """Both masks as one to add to the scores."""
    batch, heads, queries, _ = q.shape

    def additive(name: str, mask: Tensor, *shapes: tuple[int, ...]) -> Tensor:
        check.tensor(_NAME, name, mask, check.FLOAT_OR_BOOL)
        if mask.shape not in shapes:
            raise check.failure(_NAME, f"{name} must have the shape {' or '.join(map(str, shapes))}", **{name: mask})
        return (ops.where(mask, -math.inf, 0.0) if mask.dtype is bool_ else mask).to(q.dtype)

    if attn_mask is not None:
        attn_mask = additive("attn_mask", attn_mask, (queries, keys), (batch * heads, queries, keys))
        attn_mask = attn_mask if attn_mask.ndim == 2 else attn_mask.reshape(batch, heads, queries, keys)
    if padding is None:
        return attn_mask
    padding = additive("key_padding_mask", padding, (batch, keys) if batched else (keys,)).reshape(batch, 1, 1, keys)
    return padding if attn_mask is None else attn_mask + padding
