"""Gemma 2: norms around each block, a window in every other layer, and soft caps on the scores and the logits."""

from __future__ import annotations

from dataclasses import replace

from opwright.models import blocks, reading, ropes
from opwright.models.config import Config, Fields, Layer
from opwright.models.decoder import Decoder


class Gemma2(Decoder):
    architecture = "Gemma2ForCausalLM"
    defaults = {
        **{"vocab_size": 256000, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256},
        **{"pad_token_id": 0, "max_position_embeddings": 8192, "sliding_window": 4096},
        **{"attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0, "tie_word_embeddings": True},
    }
    layer_kind = blocks.SandwichLayer

    @classmethod
    def read(cls, fields: Fields) -> Config:
        fields.only(use_bidirectional_attention=False)
        fields.values.setdefault("hidden_activation", "gelu_pytorch_tanh")
        rope, scale = ropes.one(fields), fields.amount("query_pre_attn_scalar", 256) ** -0.5
        kinds = reading.layer_types(fields, lambda index: index % 2 == 1)
        layers = [Layer(rope, reading.window(fields, kind), scale) for kind in kinds]
        config = reading.llama_like(fields, layers, "hidden_activation", capped=True)
        return replace(config, norm_offset=1.0, embedding_scale=config.hidden_size**0.5)
