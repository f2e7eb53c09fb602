"""Gemma 3: norms around each block, and most layers attend through a window, with a rotation of their own."""

from __future__ import annotations

from dataclasses import replace

from opwright.models import blocks, reading, ropes
from opwright.models.config import Config, Fields, Layer
from opwright.models.decoder import Decoder


class Gemma3(Decoder):
    architecture = "Gemma3ForCausalLM"
    defaults = {
        **{"vocab_size": 262208, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256},
        **{"pad_token_id": 0, "max_position_embeddings": 131072, "sliding_window": 4096},
        **{"hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": True},
    }
    layer_kind = blocks.SandwichLayer

    @classmethod
    def read(cls, fields: Fields) -> Config:
        fields.only(use_bidirectional_attention=False)
        period = fields.count("sliding_window_pattern", fields.count("_sliding_window_pattern", 6))
        scale = fields.amount("query_pre_attn_scalar", 256) ** -0.5
        rope = ropes.by_kind(fields, fields.amount("rope_theta", 1e6), fields.amount("rope_local_base_freq", 1e4))
        kinds = reading.layer_types(fields, lambda index: (index + 1) % period == 0)
        layers = [Layer(rope[kind], reading.window(fields, kind), scale) for kind in kinds]
        config = reading.llama_like(fields, layers, "hidden_activation")
        return replace(config, qk_norm=True, norm_offset=1.0, embedding_scale=config.hidden_size**0.5)
