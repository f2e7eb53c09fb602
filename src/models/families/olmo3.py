"""Olmo 3: the norms come after the blocks, and those of the queries and the keys span all the heads."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from opwright import nn
from opwright.generated.tensor import Tensor
from opwright.models import blocks, reading, ropes
from opwright.models.blocks import Cache
from opwright.models.config import Config, Fields, Layer
from opwright.models.decoder import Decoder


class Olmo3Layer(blocks.DecoderLayer):
    def add_norms(self, new_norm: Callable[[], nn.Module]) -> None:
        self.post_attention_layernorm, self.post_feedforward_layernorm = new_norm(), new_norm()

    def forward(self, x: Tensor, cache: Cache = None, examples: Tensor | None = None) -> Tensor:
        x = self.post_attention_layernorm(self.mixer(x, cache=cache, examples=examples), residual=x)
        result: Tensor = self.post_feedforward_layernorm(self.mlp(x), residual=x)
        return result


class Olmo3(Decoder):
    architecture = "Olmo3ForCausalLM"
    defaults = {"max_position_embeddings": 2048, "sliding_window": 4096, "rms_norm_eps": 1e-5, "pad_token_id": 1}
    layer_kind = Olmo3Layer

    @classmethod
    def read(cls, fields: Fields) -> Config:
        theta = fields.amount("rope_theta", 5e5)
        rope, kinds = ropes.by_kind(fields, theta, theta), reading.layer_types(fields, lambda index: index % 4 == 3)
        config = reading.llama_like(fields, [Layer(rope[kind], reading.window(fields, kind)) for kind in kinds])
        return replace(config, qk_norm="whole")
