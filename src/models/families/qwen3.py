"""Qwen3: each head's query and key are normalised."""

from __future__ import annotations

from dataclasses import replace

from opwright.models import reading
from opwright.models.config import Config, Fields
from opwright.models.decoder import Decoder
from opwright.models.families import qwen2


class Qwen3(Decoder):
    architecture = "Qwen3ForCausalLM"
    defaults = {**qwen2.Qwen2.defaults, "head_dim": 128}

    @classmethod
    def read(cls, fields: Fields) -> Config:
        return replace(reading.llama_like(fields, qwen2.layers(fields)), qk_norm=True)
