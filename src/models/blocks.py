"""The layers and blocks that families are composed of."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from opwright import nn
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.models.config import Config, Mixture
from opwright.nn.hooks import has_hooks

Cache = nn.PagedCache | nn.StateCache | None


def attention(config: Config, index: int, **more: Any) -> nn.Attention:
    layer = config.layers[index]
    return nn.Attention(
        config.hidden_size,
        config.num_attention_heads,
        config.num_key_value_heads,
        config.head_dim,
        theta_base=layer.rope.theta if layer.rope else None,
        rope_scaling=layer.rope.scaling if layer.rope else (),
        rotary_dim=int(config.head_dim * layer.rope.fraction) if layer.rope else None,
        bias=config.attention_bias,
        out_bias=config.out_bias,
        qk_norm=config.qk_norm,
        eps=config.norm_eps,
        norm_offset=config.norm_offset,
        scale=layer.scale,
        window=layer.window,
        softcap=config.attention_softcap,
        dropout=config.attention_dropout,
        **more,
    )


def mlp(config: Config) -> nn.GatedMLP:
    return nn.GatedMLP(config.hidden_size, config.intermediate_size, activation=config.activation, bias=config.mlp_bias)


def experts(config: Config, mixture: Mixture) -> nn.Experts:
    layout = "separate" if mixture.separate else "stacked"
    return nn.Experts(mixture.experts, config.hidden_size, mixture.hidden, activation=config.activation, layout=layout)


def moe(config: Config, mixture: Mixture) -> nn.MoE:
    shared = mixture.shared_hidden
    return nn.MoE(
        experts(config, mixture), mixture.k, normalize=mixture.normalize, shared_hidden=shared, shared_gate=bool(shared)
    )


def new_caches(layers: Iterable[nn.Module], batch: int, max_tokens: int) -> list[Cache]:
    """For each layer, the kind that its block makes. Those with pages count their tokens together."""
    makers = (next(part for part in layer.modules() if hasattr(part, "new_cache")) for layer in layers)
    caches: list[Cache] = [maker.new_cache(batch, max_tokens) for maker in makers]
    paged = [cache for cache in caches if isinstance(cache, nn.PagedCache)]
    for cache in paged[1:]:
        cache._follow(paged[0])
    return caches


class MLP(nn.Module):
    """linear, activation, linear: with no gate."""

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


def _after_norm(block: nn.Module, norm: nn.Module, x: Tensor, decoding: bool, **arguments: Any) -> Tensor:
    """`block(norm(x), ...)`. While decoding, a block that has `_decode` may take the norm into its first launch."""
    decode = getattr(block, "_decode", None) if decoding and not has_hooks(block) else None
    fused = decode(norm, x, **arguments) if decode else None
    result: Tensor = block(norm(x), **arguments) if fused is None else fused
    return result


class DecoderLayer(nn.Module):
    """A block that mixes tokens, and then an MLP. Each reads a norm of the stream, and adds its result to it.

    `name` is the first block's attribute. `dropout` is of each block's result.
    """

    def __init__(
        self,
        mixer: nn.Module,
        mlp: nn.Module,
        new_norm: Callable[[], nn.Module],
        *,
        name: str = "self_attn",
        dropout: float = 0.0,
    ) -> None:
        self._mixer, self.residual_dropout = name, dropout
        setattr(self, name, mixer)
        self.mlp = mlp
        self.add_norms(new_norm)

    def add_norms(self, new_norm: Callable[[], nn.Module]) -> None:
        self.input_layernorm, self.post_attention_layernorm = new_norm(), new_norm()

    def forward(self, x: Tensor, cache: Cache = None, examples: Tensor | None = None) -> Tensor:
        if self.residual_dropout and self.training:
            x = x + ops.dropout(self.mix(x, cache, examples), self.residual_dropout)
            return x + ops.dropout(self.feed(self.post_attention_layernorm, x, cache), self.residual_dropout)
        x = self.mix(x, cache, examples, residual=x)
        return self.feed(self.post_attention_layernorm, x, cache, residual=x)

    @property
    def mixer(self) -> nn.Module:
        block: nn.Module = getattr(self, self._mixer)
        return block

    @property
    def keeps_examples_apart(self) -> bool:
        """Only the first block is given the examples, so no other may look back along time."""
        mixer = self.mixer
        others = set(self.modules()) - set(mixer.modules())
        takes_them = "examples" in inspect.signature(mixer.forward).parameters
        return takes_them and not any(hasattr(part, "new_cache") for part in others)

    def mix(self, x: Tensor, cache: Cache, examples: Tensor | None, residual: Tensor | None = None) -> Tensor:
        mixer, apart = self.mixer, {} if examples is None else {"examples": examples}
        return _after_norm(mixer, self.input_layernorm, x, cache is not None, cache=cache, residual=residual, **apart)

    def feed(self, norm: nn.Module, x: Tensor, cache: Cache, residual: Tensor | None = None) -> Tensor:
        return _after_norm(self.mlp, norm, x, cache is not None, residual=residual)


class MixerLayer(DecoderLayer):
    """It has only the first block."""

    def __init__(self, mixer: nn.Module, norm: nn.Module, *, name: str) -> None:
        self._mixer, self.input_layernorm = name, norm
        setattr(self, name, mixer)

    def forward(self, x: Tensor, cache: Cache = None, examples: Tensor | None = None) -> Tensor:
        return self.mix(x, cache, examples, residual=x)


class SparseLayer(DecoderLayer):
    """Its MLP is an `nn.MoE`. With `routing`, it returns the router's logits too."""

    mlp: nn.MoE

    def forward(self, x: Tensor, cache: Cache = None, examples: Tensor | None = None, routing: bool = False) -> Any:
        x = self.mix(x, cache, examples, residual=x)
        normed = self.post_attention_layernorm(x)
        if not routing:
            return self.mlp(normed, residual=x)
        logits = self.mlp.gate(normed)
        return self.mlp(normed, logits=logits, residual=x), logits


class SandwichLayer(DecoderLayer):
    """Each block's result is normalised too, as in Gemma."""

    def add_norms(self, new_norm: Callable[[], nn.Module]) -> None:
        super().add_norms(new_norm)
        self.pre_feedforward_layernorm, self.post_feedforward_layernorm = new_norm(), new_norm()

    def forward(self, x: Tensor, cache: Cache = None, examples: Tensor | None = None) -> Tensor:
        x = self.post_attention_layernorm(self.mix(x, cache, examples), residual=x)
        result: Tensor = self.post_feedforward_layernorm(
            self.feed(self.pre_feedforward_layernorm, x, cache), residual=x
        )
        return result
