"""Qwen3-Next: Qwen3.5's hybrid layers with their projections interleaved, and a mixture with a shared expert."""

from __future__ import annotations

from opwright.models.config import Config, Fields
from opwright.models.families import qwen3_5, qwen3_moe


class Qwen3Next(qwen3_5.Qwen3_5):
    architecture = "Qwen3NextForCausalLM"
    defaults = {**qwen3_5.Qwen3_5.defaults, "num_key_value_heads": 2, "norm_topk_prob": True}
    interleaved = True

    @classmethod
    def read(cls, fields: Fields) -> Config:
        shared = fields.count("shared_expert_intermediate_size", 512)
        return qwen3_moe.with_experts(super().read(fields), fields, shared)
