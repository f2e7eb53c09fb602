"""Qwen2 and Qwen2.5: Llama with biases on the queries, keys and values, and perhaps windows in its later layers."""

from __future__ import annotations

from dataclasses import replace

from opwright.models import reading, ropes
from opwright.models.config import SLIDING, Config, Fields, Layer
from opwright.models.decoder import Decoder


def layers(fields: Fields) -> list[Layer]:
    fields.only(use_mrope=False, dual_chunk_attention_config=None)
    windowed = fields.flag("use_sliding_window") and "sliding_window" in fields.values
    kinds = reading.layer_types(fields, lambda i: not windowed or i < fields.count("max_window_layers", 28, least=0))
    if SLIDING in kinds and not windowed:
        raise fields.fault(f"{SLIDING} layers need a window", "use_sliding_window", "sliding_window")
    rope = ropes.one(fields)
    return [Layer(rope, reading.window(fields, kind)) for kind in kinds]


class Qwen2(Decoder):
    architecture = "Qwen2ForCausalLM"
    defaults = {"max_position_embeddings": 32768, "sliding_window": 4096}

    @classmethod
    def read(cls, fields: Fields) -> Config:
        return replace(reading.llama_like(fields, layers(fields)), attention_bias=True, out_bias=False)
