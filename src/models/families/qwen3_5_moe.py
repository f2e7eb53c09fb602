"""Qwen3.5 with a mixture, and a shared expert, in every layer."""

from __future__ import annotations

from dataclasses import replace

from opwright.models import reading
from opwright.models.config import Config, Fields
from opwright.models.families import qwen3_5


class Qwen3_5MoE(qwen3_5.Qwen3_5):
    architecture = "Qwen3_5MoeForCausalLM"
    defaults = {**qwen3_5.Qwen3_5.defaults, "num_key_value_heads": 2}

    @classmethod
    def read(cls, fields: Fields) -> Config:
        mixture = replace(reading.mixture(fields), shared_hidden=fields.count("shared_expert_intermediate_size", 512))
        fields.values["intermediate_size"] = mixture.hidden
        config = super().read(fields)
        return replace(config, layers=tuple(replace(layer, sparse=True) for layer in config.layers), mixture=mixture)
