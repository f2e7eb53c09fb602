"""Qwen3's mixtures of experts."""

from __future__ import annotations

from dataclasses import replace

from opwright.models import reading
from opwright.models.config import Config, Fields
from opwright.models.decoder import Decoder
from opwright.models.families import qwen3


def with_experts(config: Config, fields: Fields, shared_hidden: int = 0) -> Config:
    """Some layers may keep their dense MLP."""
    period, dense = fields.count("decoder_sparse_step", 1), fields.integers("mlp_only_layers")
    layers = (replace(x, sparse=i not in dense and (i + 1) % period == 0) for i, x in enumerate(config.layers))
    mixture = replace(reading.mixture(fields), normalize=fields.flag("norm_topk_prob"), shared_hidden=shared_hidden)
    return replace(config, layers=tuple(layers), mixture=mixture)


class Qwen3MoE(Decoder):
    architecture = "Qwen3MoeForCausalLM"
    defaults = {"num_key_value_heads": 4, "max_position_embeddings": 32768, "sliding_window": 4096}

    @classmethod
    def read(cls, fields: Fields) -> Config:
        fields.values["max_window_layers"] = 0  # a window is for every layer
        return with_experts(qwen3.Qwen3.read(fields), fields)
