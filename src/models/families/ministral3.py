"""Ministral 3: Mistral with YaRN, whose queries grow past the length that it was trained on."""

from __future__ import annotations

from dataclasses import dataclass

from opwright import nn
from opwright.models import blocks, reading, ropes
from opwright.models.config import Config, Fields
from opwright.models.decoder import Decoder
from opwright.models.families import mistral

_YARN = {
    **{"rope_type": "yarn", "rope_theta": 1e6, "factor": 16.0, ropes.TRAINED_ON: 16384},
    **{"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.1},
}


@dataclass(frozen=True, kw_only=True)
class Ministral3Config(Config):
    query_growth: tuple[float, int]


class Ministral3(Decoder):
    config: Ministral3Config
    architecture = "Ministral3ForCausalLM"
    defaults = {
        **{"num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 262144, "rms_norm_eps": 1e-5},
        "pad_token_id": 11,
    }

    @classmethod
    def read(cls, fields: Fields) -> Config:
        fields.values.setdefault("rope_parameters", _YARN)
        own = Fields(ropes.parameters_of(fields), f"{fields.caller}: in rope_parameters")
        growth = own.number("llama_4_scaling_beta"), own.count(ropes.TRAINED_ON)
        return Ministral3Config(**vars(reading.llama_like(fields, mistral.layers(fields))), query_growth=growth)

    def new_mixer(self, index: int) -> nn.Module:
        return blocks.attention(self.config, index, query_growth=self.config.query_growth)
