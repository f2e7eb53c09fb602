"""Llama, and the many models that are stored as one."""

from __future__ import annotations

from dataclasses import replace

from opwright.models import reading, ropes
from opwright.models.config import Config, Fields, Layer
from opwright.models.decoder import Decoder


class Llama(Decoder):
    architecture = "LlamaForCausalLM"
    defaults = {"max_position_embeddings": 2048, "bos_token_id": None, "eos_token_id": None}

    @classmethod
    def read(cls, fields: Fields) -> Config:
        fields.only(sliding_window=None)
        config = reading.llama_like(fields, [Layer(ropes.one(fields))] * len(reading.depth(fields)))
        return replace(config, mlp_bias=fields.flag("mlp_bias"))
