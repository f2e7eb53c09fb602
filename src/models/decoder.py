"""The transformer that every family is built from."""

from __future__ import annotations

from collections.abc import Sequence

from opwright import nn
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.models.config import Config, Layer
from opwright.runtime.autograd import checkpoint, needs_grad
from opwright.runtime.calls import check
from opwright.runtime.dtypes import float32
from opwright.runtime.observe import show
from opwright.runtime.state import local

_FUSED_ROWS = 4


def _norm(config: Config) -> nn.Module:
    if config.classic:
        return nn.LayerNorm(config.hidden_size, config.norm_eps)
    return nn.RMSNorm(config.hidden_size, config.norm_eps, weight_offset=config.norm_offset)


def _fused(x: Tensor, norm: nn.Module, linear: nn.Module, activation: str = "none") -> Tensor | None:
    """Decoding's norm, projection and gate in one launch. None if they are adapted or watched, or x has many rows."""
    if type(norm) is not nn.RMSNorm or type(linear) is not nn.MergedLinear or local.watchers:
        return None
    if norm.weight is None or norm.eps is None or x.shape[0] * x.shape[1] > _FUSED_ROWS:
        return None
    if needs_grad(x, norm.weight, linear.weight, linear.bias):  # the layer itself says what is wrong with that
        return None
    return ops.normed_linear(x, norm.weight, linear.weight, norm.eps, norm.weight_offset, activation, linear.bias)


class ClassicMLP(nn.Module):
    def __init__(self, width: int, hidden: int, *, activation: str, bias: bool) -> None:
        self.activation = activation
        self.up_proj = nn.Linear(width, hidden, bias)
        self.down_proj = nn.Linear(hidden, width, bias)

    def forward(self, x: Tensor, *, residual: Tensor | None = None) -> Tensor:
        x = self.up_proj(x)
        form = "none" if self.activation == "gelu" else "tanh"
        x = ops.relu(x) if self.activation == "relu" else ops.gelu(x, approximate=form)
        result: Tensor = self.down_proj(x, residual=residual)
        return result


class DecoderLayer(nn.Module):
    def __init__(self, config: Config, layer: Layer) -> None:
        self.self_attn = nn.Attention(
            config.hidden_size,
            config.num_attention_heads,
            config.num_key_value_heads,
            config.head_dim,
            theta_base=layer.rope.theta if layer.rope else None,
            rope_scaling=layer.rope.scaling if layer.rope else (),
            bias=config.attention_bias,
            out_bias=config.out_bias,
            qk_norm=config.qk_norm,
            eps=config.norm_eps,
            norm_offset=config.norm_offset,
            scale=layer.scale,
            window=layer.window,
            dropout=config.attention_dropout,
        )
        if config.classic:
            self.self_attn.qkv_proj.parts = {"c_attn": 3 * config.hidden_size}
        mlp = ClassicMLP if config.classic else nn.GatedMLP
        self.mlp = mlp(config.hidden_size, config.intermediate_size, activation=config.activation, bias=config.mlp_bias)
        self.input_layernorm, self.post_attention_layernorm = _norm(config), _norm(config)
        self.output_norms, self.residual_dropout = config.output_norms, config.residual_dropout
        if config.output_norms:
            self.pre_feedforward_layernorm, self.post_feedforward_layernorm = _norm(config), _norm(config)

    def forward(self, x: Tensor, cache: nn.PagedCache | None = None) -> Tensor:
        if self.output_norms:
            x = self.post_attention_layernorm(self._attend(x, cache), residual=x)
            x = self.post_feedforward_layernorm(self._feed(self.pre_feedforward_layernorm, x, cache), residual=x)
        elif self.residual_dropout and self.training:
            x = x + ops.dropout(self._attend(x, cache), self.residual_dropout)
            x = x + ops.dropout(self._feed(self.post_attention_layernorm, x, cache), self.residual_dropout)
        else:
            x = self._attend(x, cache, residual=x)
            x = self._feed(self.post_attention_layernorm, x, cache, residual=x)
        return x

    def _attend(self, x: Tensor, cache: nn.PagedCache | None, residual: Tensor | None = None) -> Tensor:
        norm, block = self.input_layernorm, self.self_attn
        if cache and type(block) is nn.Attention and (packed := _fused(x, norm, block.qkv_proj)) is not None:
            return block._from_projection(packed, cache, residual)
        result: Tensor = block(norm(x), cache=cache, residual=residual)
        return result

    def _feed(self, norm: nn.Module, x: Tensor, cache: nn.PagedCache | None, residual: Tensor | None = None) -> Tensor:
        block, hidden = self.mlp, None
        if cache and type(block) is nn.GatedMLP:
            hidden = _fused(x, norm, block.gate_up_proj, block.activation)
        result: Tensor = (
            block(norm(x), residual=residual) if hidden is None else block.down_proj(hidden, residual=residual)
        )
        return result


class Decoder(nn.Module):
    """Its activations are float32, whatever its weights are."""

    def __init__(self, config: Config) -> None:
        self.config, self.checkpointing = config, False
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size, config.padding_idx)
        self.embed_positions = (
            nn.Embedding(config.max_position_embeddings, config.hidden_size) if config.classic else None
        )
        self.layers = nn.ModuleList(DecoderLayer(config, layer) for layer in config.layers)
        self.norm = _norm(config)

    def forward(self, ids: Tensor, caches: Sequence[nn.PagedCache] | None = None) -> Tensor:
        check.tensor("model", "ids", ids, check.INT32, rank=2)
        config, tokens = self.config, ids.shape[1]
        x = self.embed_tokens(ids, dtype=float32)
        if config.embedding_scale != 1:
            x = x * config.embedding_scale
        if self.embed_positions is not None:
            if tokens > config.max_position_embeddings:
                message = "there are more tokens than the model has positions"
                raise check.failure("model", message, tokens=tokens, n_positions=config.max_position_embeddings)
            x = x + self.embed_positions(caches[0].positions(tokens) if caches else ops.arange(tokens), dtype=float32)
            x = ops.dropout(x, config.embedding_dropout, self.training)
        if local.watchers:
            show(self, "embedding", x)
        for index, layer in enumerate(self.layers):
            x = layer(x, caches[index]) if caches else checkpoint(layer, x) if self.checkpointing else layer(x)
        result: Tensor = self.norm(x)
        return result
