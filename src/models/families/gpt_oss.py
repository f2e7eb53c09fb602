"""gpt-oss: attention with sinks and a window in every other layer, and experts with biases and a clamped gate."""

from __future__ import annotations

from dataclasses import dataclass, replace

from opwright import nn
from opwright.models import blocks, reading, ropes
from opwright.models.config import Config, Fields, Layer
from opwright.models.decoder import Decoder

_YARN = {"rope_type": "yarn", "factor": 32.0, "truncate": False, ropes.TRAINED_ON: 4096}


@dataclass(frozen=True, kw_only=True)
class GptOssConfig(Config):
    swiglu_alpha: float
    swiglu_limit: float


class GptOss(Decoder):
    config: GptOssConfig
    architecture = "GptOssForCausalLM"
    defaults = {
        **{"num_key_value_heads": 8, "head_dim": 64, "max_position_embeddings": 131072, "sliding_window": 128},
        **{"rms_norm_eps": 1e-5, "attention_bias": True, "num_experts_per_tok": 4},
    }
    renamed = {"mlp.gate.": "mlp.router."}

    @classmethod
    def read(cls, fields: Fields) -> Config:
        fields.values.setdefault("rope_parameters", _YARN)
        rope, kinds = ropes.one(fields, 150000.0), reading.layer_types(fields, lambda index: index % 2 == 1)
        config = reading.llama_like(fields, [Layer(rope, reading.window(fields, kind), sparse=True) for kind in kinds])
        return GptOssConfig(
            **vars(replace(config, mixture=reading.mixture(fields, hidden="intermediate_size"))),
            swiglu_alpha=fields.amount("swiglu_alpha", 1.702),
            swiglu_limit=fields.amount("swiglu_limit", 7.0),
        )

    def new_mixer(self, index: int) -> nn.Module:
        return blocks.attention(self.config, index, sinks=True)

    def new_mlp(self, index: int) -> nn.Module:
        config, mixture = self.config, self.config.mixture
        assert mixture is not None
        sizes, alpha, limit = (
            (mixture.experts, config.hidden_size, mixture.hidden),
            config.swiglu_alpha,
            config.swiglu_limit,
        )
        experts = nn.Experts(*sizes, activation="clamped", alpha=alpha, limit=limit, bias=True, layout="transposed")
        return nn.MoE(experts, mixture.k, router_bias=True)
