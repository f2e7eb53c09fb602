"""Gemma 4: each layer may have an embedding of its own, and the later ones may borrow their keys and values."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from opwright import nn
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.models import blocks, reading, ropes
from opwright.models.blocks import Cache
from opwright.models.config import FULL, SLIDING, Config, Fields, Layer, Mixture
from opwright.models.decoder import Decoder
from opwright.nn.experts import Router
from opwright.runtime.dtypes import float32

_ROPES = {
    SLIDING: {"rope_type": "default", "rope_theta": 1e4},
    FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6},
}


@dataclass(frozen=True, kw_only=True)
class Gemma4Config(Config):
    head_sizes: tuple[tuple[int, int], ...]
    """For each layer, the number of its key heads and their size."""
    lenders: tuple[int, ...]
    """For each layer, the one whose keys and values it attends to."""
    keys_are_values: bool
    """Whether one projection gives both, in the layers without a window."""
    double_wide: bool
    """Whether a layer that borrows has an MLP of twice the size."""
    per_layer_width: int
    per_layer_vocabulary: int


def _head_sizes(fields: Fields, config: Config, kinds: Sequence[str]) -> tuple[tuple[int, int], ...]:
    usual = {"num_key_value_heads": config.num_key_value_heads, "head_dim": config.head_dim}
    full = {"head_dim": fields.count("global_head_dim", 512)}
    if fields.flag("attention_k_eq_v"):
        full["num_key_value_heads"] = fields.count("num_global_key_value_heads", config.num_key_value_heads)
    own: dict[int, Mapping[str, Any]] = {index: full for index, kind in enumerate(kinds) if kind == FULL}
    if "per_layer_config" in fields.values:
        given = Fields(fields.table("per_layer_config"), f"{fields.caller}: in per_layer_config")
        if not all(key.isdecimal() and given.table(key).keys() <= usual.keys() for key in given.values):
            raise fields.fault(f"per_layer_config can only give layers their {' and '.join(usual)}", "per_layer_config")
        own = {int(key): given.table(key) for key in given.values}
    layers = (Fields({**usual, **own.get(index, {})}, fields.caller) for index in range(len(kinds)))
    return tuple((layer.count("num_key_value_heads"), layer.count("head_dim")) for layer in layers)


def _lenders(fields: Fields, kinds: Sequence[str]) -> tuple[int, ...]:
    owners = max(len(kinds) - fields.count("num_kv_shared_layers", 0, least=0), 0)
    last = {kind: index for index, kind in enumerate(kinds[:owners])}
    if last.keys() != set(kinds):
        raise fields.fault("num_kv_shared_layers leaves no layer of some kind to borrow from", "num_kv_shared_layers")
    return tuple(index if index < owners else last[kind] for index, kind in enumerate(kinds))


class Routing(nn.Module):
    def __init__(self, config: Config, mixture: Mixture) -> None:
        self.k, self.eps = mixture.k, config.norm_eps
        self.proj = Router(config.hidden_size, mixture.experts, bias=False)
        self.scale = nn.Parameter(ops.ones(config.hidden_size))
        self.per_expert_scale = nn.Parameter(ops.ones(mixture.experts))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each token's experts, and their weights."""
        width = x.shape[-1]
        logits = self.proj(ops.rms_norm(x, width, self.scale * width**-0.5, self.eps))
        weights, experts = ops.moe_route(logits, self.k, True)
        return experts, weights * ops.embedding(experts, self.per_expert_scale.unsqueeze(1)).squeeze(-1)


class Gemma4Layer(blocks.SandwichLayer):
    def __init__(self, mixer: nn.Module, mlp: nn.Module, new_norm: Callable[[], nn.Module], config: Gemma4Config):
        super().__init__(mixer, mlp, new_norm)
        self.activation = config.activation
        self.layer_scalar: Tensor
        self.register_buffer("layer_scalar", ops.ones(1))
        if config.per_layer_width:
            self.per_layer_input_gate = nn.Linear(config.hidden_size, config.per_layer_width, bias=False)
            self.per_layer_projection = nn.Linear(config.per_layer_width, config.hidden_size, bias=False)
            self.post_per_layer_input_norm = new_norm()
        self.router = Routing(config, config.mixture) if config.mixture else None
        if config.mixture:
            self.experts = blocks.experts(config, config.mixture)
            self.pre_feedforward_layernorm_2 = new_norm()
            self.post_feedforward_layernorm_1, self.post_feedforward_layernorm_2 = new_norm(), new_norm()

    def forward(
        self,
        x: Tensor,
        cache: Cache = None,
        examples: Tensor | None = None,
        own: Tensor | None = None,
        kv: Tensor | None = None,
        lend: bool = False,
    ) -> Any:
        """`own` is its embedding. With `lend`, it returns its keys and values too, to be a later layer's `kv`."""
        if lend or kv is not None:
            mixed = self.mixer(self.input_layernorm(x), examples=examples, kv=kv, return_kv=lend)
            mixed, kv = mixed if lend else (mixed, kv)
        else:
            mixed = self.mix(x, cache, examples)
        x = self.post_attention_layernorm(mixed, residual=x)
        x = self.post_feedforward_layernorm(self.fed(x, cache), residual=x)
        if own is not None:
            gated = ops.swiglu(ops.cat([self.per_layer_input_gate(x), own], -1), activation=self.activation)
            x = self.post_per_layer_input_norm(self.per_layer_projection(gated), residual=x)
        x = x * self.layer_scalar
        return (x, kv) if lend else x

    def fed(self, x: Tensor, cache: Cache) -> Tensor:
        dense = self.feed(self.pre_feedforward_layernorm, x, cache)
        if self.router is None:
            return dense
        sparse = self.experts(self.pre_feedforward_layernorm_2(x), *self.router(x))
        result: Tensor = self.post_feedforward_layernorm_2(sparse, residual=self.post_feedforward_layernorm_1(dense))
        return result


class Gemma4(Decoder):
    config: Gemma4Config
    architecture = "Gemma4ForCausalLM"
    defaults = {
        **{"vocab_size": 262144, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256},
        **{"pad_token_id": 0, "max_position_embeddings": 131072, "sliding_window": 512},
        **{"hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": True},
    }

    @classmethod
    def read(cls, fields: Fields) -> Config:
        fields.only(attn_logit_softcapping=None, rope_scaling=None)
        fields.choice("use_bidirectional_attention", ("vision",), "vision")  # which leaves text causal
        fields.values.setdefault("rope_parameters", _ROPES)
        rope = ropes.by_kind(fields, 1e6, 1e4)
        kinds = [*reading.layer_types(fields, lambda index: index % 6 == 5)[:-1], FULL]
        layers = [Layer(rope[kind], reading.window(fields, kind), 1.0) for kind in kinds]
        config = reading.llama_like(fields, layers, "hidden_activation", capped=True)
        mixture = reading.mixture(fields, "top_k_experts") if fields.flag("enable_moe_block") else None
        return Gemma4Config(
            **vars(replace(config, qk_norm=True, embedding_scale=config.hidden_size**0.5, mixture=mixture)),
            head_sizes=_head_sizes(fields, config, kinds),
            lenders=_lenders(fields, kinds),
            keys_are_values=fields.flag("attention_k_eq_v"),
            double_wide=fields.flag("use_double_wide_mlp"),
            per_layer_width=fields.count("hidden_size_per_layer_input", 256, least=0),
            per_layer_vocabulary=fields.count("vocab_size_per_layer_input", 262144, least=0),
        )

    @classmethod
    def is_unused(cls, config: Config, name: str) -> bool:
        assert isinstance(config, Gemma4Config)
        borrowers = (index for index, lender in enumerate(config.lenders) if lender != index)
        return name.startswith(tuple(f"layers.{index}.self_attn.{part}_" for index in borrowers for part in "kv"))

    @classmethod
    def pieces(cls, config: Config) -> Mapping[str, Sequence[str]]:
        assert isinstance(config, Gemma4Config)
        tables = [f"embed_tokens_per_layer.{index}.weight" for index in range(config.num_hidden_layers)]
        return {"embed_tokens_per_layer.weight": tables} if config.per_layer_width else {}

    def add_embeddings(self) -> None:
        super().add_embeddings()
        config, width = self.config, self.config.per_layer_width
        if width:
            tables = (nn.Embedding(config.per_layer_vocabulary, width, config.padding_idx) for _ in config.layers)
            self.embed_tokens_per_layer = nn.ModuleList(tables)
            self.per_layer_model_projection = nn.Linear(config.hidden_size, len(config.layers) * width, bias=False)
            self.per_layer_projection_norm = nn.RMSNorm(width, config.norm_eps)

    def new_mixer(self, index: int) -> nn.Module:
        config, (heads, size) = self.config, self.config.head_sizes[index]
        same = config.keys_are_values and config.layers[index].window is None
        kv = "borrowed" if config.lenders[index] != index else "same" if same else "separate"
        return blocks.attention(replace(config, num_key_value_heads=heads, head_dim=size), index, v_norm=True, kv=kv)

    def new_mlp(self, index: int) -> nn.Module:
        wide = self.config.double_wide and self.config.lenders[index] != index
        return blocks.mlp(replace(self.config, intermediate_size=self.config.intermediate_size * (1 + wide)))

    def new_layer(self, index: int) -> nn.Module:
        return Gemma4Layer(self.new_mixer(index), self.new_mlp(index), self.new_norm, self.config)

    def new_caches(self, batch: int, max_tokens: int) -> list[Cache]:
        owners = self.layers[: max(self.config.lenders) + 1]
        caches = blocks.new_caches(owners, batch, max_tokens)
        return [caches[lender] for lender in self.config.lenders]

    def _own_inputs(self, x: Tensor, ids: Tensor) -> Sequence[Tensor | None]:
        """For each layer, the sum of a lookup and a projection of the embedding, over the square root of 2."""
        config, width = self.config, self.config.per_layer_width
        if not width:
            return [None] * len(config.layers)
        projected = self.per_layer_model_projection(x * config.hidden_size**-0.5)
        normed = self.per_layer_projection_norm(projected.view(*ids.shape, len(config.layers), width)) * 0.5**0.5
        return [
            ops.add(part.squeeze(2), table(ids, dtype=float32), alpha=(width / 2) ** 0.5)
            for part, table in zip(normed.split(1, 2), self.embed_tokens_per_layer, strict=True)
        ]

    def run_layers(
        self,
        x: Tensor,
        ids: Tensor,
        caches: Sequence[Cache] | None,
        examples: Tensor | None,
        routing: list[Tensor] | None,
    ) -> Tensor:
        lenders, lent = self.config.lenders, dict[int, Tensor]()
        for index, (layer, own) in enumerate(zip(self.layers, self._own_inputs(x, ids), strict=True)):
            if caches:
                x = layer(x, caches[index], own=own)
            elif lenders.count(index) > 1:
                x, lent[index] = self.run(layer, x, examples=examples, own=own, lend=True)
            else:
                x = self.run(layer, x, examples=examples, own=own, kv=lent.get(lenders[index]))
        return x
