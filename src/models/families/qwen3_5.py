"""Qwen3.5: three layers in four mix their tokens with the gated delta rule, and attention has a gate."""

from __future__ import annotations

from dataclasses import dataclass, replace

from opwright import nn
from opwright.models import blocks, reading, ropes
from opwright.models.config import FULL, Config, Fields, Layer
from opwright.models.decoder import Decoder


@dataclass(frozen=True, kw_only=True)
class HybridConfig(Config):
    linear_heads: tuple[int, int]
    linear_dims: tuple[int, int]
    """Both are for the keys and for the values."""
    kernel_size: int


class Qwen3_5(Decoder):
    config: HybridConfig
    architecture = "Qwen3_5ForCausalLM"
    defaults = {
        **{"num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 32768},
        "partial_rotary_factor": 0.25,
    }
    recurrent_name = "linear_attn"
    interleaved = False

    @classmethod
    def read(cls, fields: Fields) -> Config:
        fields.only(attn_output_gate=True)
        fields.choice("hidden_act", ("silu", "swish"), "silu")
        fields.choice("output_gate_type", ("silu", "swish"), "silu")
        # The sections of `mrope_section` all turn by a text token's one position.
        rope, period = ropes.one(fields, partial=True), fields.count("full_attention_interval", 4)
        kinds = reading.layer_types(fields, lambda index: (index + 1) % period == 0, "linear_attention")
        config = reading.llama_like(fields, [Layer(rope, recurrent=kind != FULL) for kind in kinds])
        heads = fields.count("linear_num_key_heads", 16), fields.count("linear_num_value_heads", 32)
        if heads[1] % heads[0]:
            names = "linear_num_key_heads", "linear_num_value_heads"
            raise fields.fault(" must divide ".join(names), *names)
        return HybridConfig(
            **vars(replace(config, qk_norm=True, norm_offset=1.0)),
            linear_heads=heads,
            linear_dims=(fields.count("linear_key_head_dim", 128), fields.count("linear_value_head_dim", 128)),
            kernel_size=fields.count("linear_conv_kernel_dim", 4),
        )

    @classmethod
    def is_unused(cls, config: Config, name: str) -> bool:
        return name.startswith("mtp.")  # a head that predicts further tokens

    def new_mixer(self, index: int) -> nn.Module:
        config = self.config
        if not config.layers[index].recurrent:
            return blocks.attention(config, index, gate=True)
        sizes = config.hidden_size, *config.linear_heads, *config.linear_dims
        return nn.GatedDeltaNet(
            *sizes, kernel_size=config.kernel_size, eps=config.norm_eps, interleaved=self.interleaved
        )
