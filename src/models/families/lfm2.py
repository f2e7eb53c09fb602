"""LFM2: most layers mix their tokens with a short, gated convolution in place of attention."""

from __future__ import annotations

from dataclasses import dataclass, replace

from opwright import nn
from opwright.models import reading, ropes
from opwright.models.config import FULL, Config, Fields, Layer
from opwright.models.decoder import Decoder


@dataclass(frozen=True, kw_only=True)
class LFM2Config(Config):
    kernel_size: int
    conv_bias: bool


def _hidden(fields: Fields) -> int:
    hidden = fields.count("intermediate_size")
    if not fields.flag("block_auto_adjust_ff_dim", True):
        return hidden
    if "block_ffn_dim_multiplier" not in fields.values:
        return 2 * hidden // 3
    multiple = fields.count("block_multiple_of", 256)
    return -(-int(fields.amount("block_ffn_dim_multiplier") * (2 * hidden // 3)) // multiple) * multiple


class LFM2(Decoder):
    config: LFM2Config
    architecture = "Lfm2ForCausalLM"
    defaults = {
        **{"num_key_value_heads": 8, "max_position_embeddings": 128000, "block_ffn_dim_multiplier": 1.0},
        **{"pad_token_id": 0, "tie_word_embeddings": True},
    }
    renamed = {
        "model.norm.": "model.embedding_norm.",
        "input_layernorm": "operator_norm",
        "post_attention_layernorm": "ffn_norm",
        "q_norm": "q_layernorm",
        "k_norm": "k_layernorm",
        "o_proj": "out_proj",
        "mlp.gate_proj": "feed_forward.w1",
        "mlp.up_proj": "feed_forward.w3",
        "mlp.down_proj": "feed_forward.w2",
    }
    recurrent_name = "conv"

    @classmethod
    def read(cls, fields: Fields) -> Config:
        for old, common in (("block_ff_dim", "intermediate_size"), ("tie_embedding", "tie_word_embeddings")):
            if old in fields.values:
                fields.values[common] = fields.values[old]
        attending = fields.integers("full_attn_idxs") if "full_attn_idxs" in fields.values else reading.depth(fields)
        rope, kinds = ropes.one(fields, 1e6), reading.layer_types(fields, lambda index: index in attending, "conv")
        config = reading.llama_like(fields, [Layer(rope, recurrent=kind != FULL) for kind in kinds])
        config = replace(config, intermediate_size=_hidden(fields), norm_eps=fields.amount("norm_eps", 1e-5))
        return LFM2Config(
            **vars(replace(config, qk_norm=True, activation="silu", attention_dropout=0.0)),
            kernel_size=fields.count("conv_L_cache", 3),
            conv_bias=fields.flag("conv_bias"),
        )

    def new_mixer(self, index: int) -> nn.Module:
        if not self.config.layers[index].recurrent:
            return super().new_mixer(index)
        return nn.ShortConv(self.config.hidden_size, self.config.kernel_size, bias=self.config.conv_bias)
