"""Phi-3 and Phi-4: checkpoints hold the merged projections, and part of each head may turn, by LongRoPE."""

from __future__ import annotations

from dataclasses import replace

from opwright import nn
from opwright.models import blocks, reading, ropes
from opwright.models.config import Config, Fields
from opwright.models.decoder import Decoder
from opwright.models.families import mistral


class Phi3(Decoder):
    architecture = "Phi3ForCausalLM"
    defaults = {"max_position_embeddings": 4096, ropes.TRAINED_ON: 4096, "rms_norm_eps": 1e-5, "pad_token_id": 32000}

    @classmethod
    def read(cls, fields: Fields) -> Config:
        for name in ("rope_scaling", "rope_parameters"):
            given = fields.table(name)
            if given.get("rope_type", given.get("type")) in ("su", "yarn"):  # earlier names of LongRoPE here
                fields.values[name] = {**given, "rope_type": "longrope"}
        config = reading.llama_like(fields, mistral.layers(fields, partial=True))
        return replace(config, residual_dropout=fields.share("resid_pdrop"))

    def new_mixer(self, index: int) -> nn.Module:
        attention = blocks.attention(self.config, index)
        attention.qkv_proj.parts = {"qkv_proj": attention.qkv_proj.out_features}
        return attention

    def new_mlp(self, index: int) -> nn.Module:
        mlp = blocks.mlp(self.config)
        mlp.gate_up_proj.parts = {"gate_up_proj": mlp.gate_up_proj.out_features}
        return mlp
