"""SmolLM3: Llama, some of whose layers have no rotation."""

from __future__ import annotations

from dataclasses import replace

from opwright.models import reading, ropes
from opwright.models.config import Config, Fields, Layer
from opwright.models.decoder import Decoder


class SmolLM3(Decoder):
    architecture = "SmolLM3ForCausalLM"
    defaults = {
        **{"num_key_value_heads": 4, "max_position_embeddings": 32768},
        **{"pad_token_id": 128004, "tie_word_embeddings": True},
    }

    @classmethod
    def read(cls, fields: Fields) -> Config:
        period, depth = fields.count("no_rope_layer_interval", 4), reading.depth(fields)
        # In spite of its name, this list has 1 for a layer that rotates.
        rotates = fields.integers("no_rope_layers") or [(index + 1) % period for index in depth]
        if len(rotates) < len(depth):
            raise fields.fault("no_rope_layers must have a number for each layer", "no_rope_layers")
        windowed = fields.flag("use_sliding_window") and "sliding_window" in fields.values
        rope, kinds = ropes.one(fields, 2e6), reading.layer_types(fields, lambda i: not windowed or rotates[i] != 0)
        layers = [Layer(rope if rotates[i] else None, reading.window(fields, kind)) for i, kind in enumerate(kinds)]
        return replace(reading.llama_like(fields, layers), mlp_bias=fields.flag("mlp_bias"))
