"""Granite: Llama with constant factors on the embeddings, the scores, each block's result and the logits."""

from __future__ import annotations

from dataclasses import dataclass, replace

from opwright import nn
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.models import blocks, reading, ropes
from opwright.models.blocks import Cache
from opwright.models.config import Config, Fields, Layer
from opwright.models.decoder import Decoder


@dataclass(frozen=True, kw_only=True)
class GraniteConfig(Config):
    residual_scale: float


class GraniteLayer(blocks.DecoderLayer):
    residual_scale = 1.0

    def forward(self, x: Tensor, cache: Cache = None, examples: Tensor | None = None) -> Tensor:
        x = ops.add(x, self.mix(x, cache, examples), alpha=self.residual_scale)
        return ops.add(x, self.feed(self.post_attention_layernorm, x, cache), alpha=self.residual_scale)


class Granite(Decoder):
    config: GraniteConfig
    architecture = "GraniteForCausalLM"
    defaults = {"max_position_embeddings": 2048}

    @classmethod
    def read(cls, fields: Fields) -> Config:
        layer = Layer(ropes.one(fields), scale=fields.amount("attention_multiplier", 1.0))
        config = replace(
            reading.llama_like(fields, [layer] * len(reading.depth(fields))),
            mlp_bias=fields.flag("mlp_bias"),
            embedding_scale=fields.amount("embedding_multiplier", 1.0),
            logit_scale=1 / fields.amount("logits_scaling", 1.0),
        )
        return GraniteConfig(**vars(config), residual_scale=fields.amount("residual_multiplier", 1.0))

    def new_layer(self, index: int) -> nn.Module:
        layer = GraniteLayer(self.new_mixer(index), self.new_mlp(index), self.new_norm)
        layer.residual_scale = self.config.residual_scale
        return layer
