"""Mistral: Llama, perhaps with a window in every layer."""

from __future__ import annotations

from opwright.models import reading, ropes
from opwright.models.config import Config, Fields, Layer
from opwright.models.decoder import Decoder


def layers(fields: Fields, theta: float = 10000.0, *, partial: bool = False) -> list[Layer]:
    rope = ropes.one(fields, theta, partial=partial)
    kinds = reading.layer_types(fields, lambda index: "sliding_window" not in fields.values)
    return [Layer(rope, reading.window(fields, kind)) for kind in kinds]


class Mistral(Decoder):
    architecture = "MistralForCausalLM"
    defaults = {"num_key_value_heads": 8, "max_position_embeddings": 131072, "sliding_window": 4096}

    @classmethod
    def read(cls, fields: Fields) -> Config:
        return reading.llama_like(fields, layers(fields))
