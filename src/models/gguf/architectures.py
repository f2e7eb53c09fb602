"""llama.cpp's names for a model's settings and tensors, and what its converter does to their values."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opwright.models import reading
from opwright.models.config import FULL, SLIDING, Config, Fields

Json = dict[str, Any]
_TRAINED_ON = "original_max_position_embeddings"
_OUTER = {"token_embd": "model.embed_tokens", "output_norm": "model.norm", "output": "lm_head"}
_LAYER = {
    "attn_norm": "input_layernorm",
    **{f"attn_{x}": f"self_attn.{x}_proj" for x in "qkv"},
    **{f"attn_{x}_norm": f"self_attn.{x}_norm" for x in "qk"},
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    **{f"ffn_{x}": f"mlp.{x}_proj" for x in ("gate", "up", "down")},
}
_SANDWICH = _LAYER | {
    "post_attention_norm": "post_attention_layernorm",
    "ffn_norm": "pre_feedforward_layernorm",
    "post_ffw_norm": "post_feedforward_layernorm",
}


def _llama3_scaling(own: Fields, depth: int, theta: float) -> Json:
    """Llama 3's settings, if they give what the file divides each frequency by."""
    divisors, trained_on = np.array(own.amounts("rope_freqs.weight")), 8192
    factor, turns = float(divisors.max()), trained_on / (2 * np.pi * theta ** (np.arange(0, depth, 2) / depth))
    kept = np.clip((turns - 1) / 3, 0, 1)
    if divisors.shape != turns.shape or not np.allclose(divisors * (kept + (1 - kept) / factor), 1, atol=1e-4):
        raise own.fault("rope_freqs.weight is not Llama 3's scaling, the only one supported")
    return {
        "rope_type": "llama3",
        "factor": factor,
        "low_freq_factor": 1,
        "high_freq_factor": 4,
        _TRAINED_ON: trained_on,
    }


def _scaling(own: Fields, depth: int, theta: float) -> Json | None:
    if "rope_factors_long.weight" in own.values:
        return {
            "rope_type": "longrope",
            **{f"{x}_factor": own.amounts(f"rope_factors_{x}.weight") for x in ("short", "long")},
            "attention_factor": own.amount("rope.scaling.attn_factor", 1.0),
        }
    own.only(**{"rope.scaling.attn_factor": 1})
    kind = own.choice("rope.scaling.type", ("none", "linear", "yarn"), "linear")
    if kind == "none" or (factor := own.amount("rope.scaling.factor", own.amount("rope.scale_linear", 1.0))) == 1:
        return _llama3_scaling(own, depth, theta) if "rope_freqs.weight" in own.values else None
    if "rope_freqs.weight" in own.values:
        raise own.fault("rope_freqs.weight cannot be joined with another scaling", "rope.scaling.factor")
    if kind == "linear":
        return {"rope_type": kind, "factor": factor}
    return {
        "rope_type": kind,
        "factor": factor,
        _TRAINED_ON: own.count("rope.scaling.original_context_length"),
        **{name: own.values.get(f"rope.scaling.yarn_{name}") for name in ("beta_fast", "beta_slow")},
        "mscale": 1.0,
        "mscale_all_dim": own.values.get("rope.scaling.yarn_log_multiplier"),
    }


def _llama(own: Fields) -> Json:
    width, heads = own.count("embedding_length"), own.count("attention.head_count")
    depth = own.count("attention.key_length", width // heads)
    theta, turned = own.amount("rope.freq_base", 10000.0), own.count("rope.dimension_count", depth)
    own.only(**{"attention.value_length": depth, "expert_count": 0})
    return {
        "hidden_size": width,
        "intermediate_size": own.count("feed_forward_length"),
        "num_hidden_layers": own.count("block_count"),
        "num_attention_heads": heads,
        "num_key_value_heads": own.count("attention.head_count_kv", heads),
        "head_dim": depth,
        "max_position_embeddings": own.count("context_length"),
        "rms_norm_eps": own.amount("attention.layer_norm_rms_epsilon"),
        "rope_theta": theta,
        "rope_scaling": _scaling(own, turned, theta),
        "partial_rotary_factor": turned / depth,
        "pad_token_id": None,
    }


def _gemma(own: Fields, layers_of_27b: int) -> Json:
    """The file does not say how scores are scaled. As in llama.cpp, the 27B model is known by its depth."""
    config = _llama(own)
    by_width = config["num_hidden_layers"] == layers_of_27b
    scalar = config["hidden_size"] / config["num_attention_heads"] if by_width else config["head_dim"]
    return config | {
        "query_pre_attn_scalar": scalar,
        "sliding_window": own.count("attention.sliding_window"),
        "attn_logit_softcapping": own.values.get("attn_logit_softcapping") or None,
        "final_logit_softcapping": own.values.get("final_logit_softcapping") or None,
    }


def _gemma3(own: Fields) -> Json:
    return _gemma(own, 62) | {
        "rope_local_base_freq": own.amount("rope.freq_base_swa", 10000.0),
        "sliding_window_pattern": own.count("attention.sliding_window_pattern", 6),
    }


def _granite(own: Fields) -> Json:
    config = _llama(own)
    return config | {
        "attention_multiplier": own.number("attention.scale", 0.0) or config["head_dim"] ** -0.5,
        "embedding_multiplier": own.number("embedding_scale", 0.0) or 1.0,
        "residual_multiplier": own.number("residual_scale", 0.0) or 1.0,
        "logits_scaling": own.amount("logit_scale"),
    }


def _ministral3(own: Fields) -> Json:
    config, growth = _llama(own), own.number("attention.temperature_scale", 0.0)
    rope = config.pop("rope_scaling") or {_TRAINED_ON: own.count("rope.scaling.original_context_length", 1)}
    return config | {"rope_parameters": rope | {"llama_4_scaling_beta": growth}, "sliding_window": None}


def _phi3(own: Fields) -> Json:
    trained_on = own.count("rope.scaling.original_context_length", own.count("context_length"))
    window = own.count("attention.sliding_window", 0, least=0) or None
    return _llama(own) | {_TRAINED_ON: trained_on, "sliding_window": window}


def _olmo(own: Fields) -> Json:
    """Olmo 2 is Olmo 3 with no windows."""
    config, window = _llama(own), own.count("attention.sliding_window", 0, least=0)
    sliding = own.values.get("attention.sliding_window_pattern")
    if not isinstance(sliding, list):
        period = own.count("attention.sliding_window_pattern", 4)
        sliding = [window and (index + 1) % period for index in reading.depth(own, "block_count")]
    return config | {"sliding_window": window or None, "layer_types": [SLIDING if x else FULL for x in sliding]}


def _lfm2(own: Fields) -> Json:
    """A layer with no heads of keys is a convolution."""
    heads = own.integers("attention.head_count_kv")
    config = _llama(Fields(own.values | {"attention.head_count_kv": max(heads, default=None)}, own.caller))
    return config | {
        "layer_types": [FULL if count else "conv" for count in heads],
        "conv_L_cache": own.count("shortconv.l_cache"),
        "norm_eps": config["rms_norm_eps"],
        "block_auto_adjust_ff_dim": False,
    }


def _gpt2(own: Fields) -> Json:
    return {
        "n_embd": own.count("embedding_length"),
        "n_inner": own.count("feed_forward_length"),
        "n_layer": own.count("block_count"),
        "n_head": own.count("attention.head_count"),
        "n_positions": own.count("context_length"),
        "layer_norm_epsilon": own.amount("attention.layer_norm_epsilon"),
    }


@dataclass(frozen=True)
class Architecture:
    model_types: tuple[str, ...]
    """The families that are stored as it. A file loads as the first."""
    config: Callable[[Fields], Json] = _llama
    """Hugging Face's settings, from the file's that start with the architecture's name."""
    layer: Mapping[str, str] = field(default_factory=lambda: _LAYER)
    outer: Mapping[str, str] = field(default_factory=lambda: _OUTER)
    layers: str = "model.layers"
    pairs: bool = False
    """Whether each head of the queries and keys is reordered, so that rope turns neighbours."""
    norm_offset: float = 0.0
    """What the converter added to the norms' weights."""

    def checkpoint_name(self, name: str) -> str:
        """Unchanged if the tensor is not known."""
        stem, _, kind = name.rpartition(".")
        if (found := re.fullmatch(r"blk\.(\d+)\.(.+)", stem)) and found[2] in self.layer:
            return f"{self.layers}.{found[1]}.{self.layer[found[2]]}.{kind}"
        return f"{self.outer[stem]}.{kind}" if stem in self.outer else name

    def checkpoint_shape(self, name: str, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The converter drops a depthwise convolution's axis of one channel."""
        return (shape[0], 1, *shape[1:]) if name.endswith(".conv.weight") else shape

    def paired_head(self, name: str, config: Config) -> int:
        """The rows in each head of the tensor, if they are reordered. Otherwise 0."""
        return config.head_dim if self.pairs and name.split(".")[-2:-1] in (["attn_q"], ["attn_k"]) else 0


ARCHITECTURES = {
    "llama": Architecture(("llama", "mistral"), pairs=True),
    "qwen2": Architecture(("qwen2",)),
    "qwen3": Architecture(("qwen3",)),
    "gemma3": Architecture(("gemma3_text",), _gemma3, _SANDWICH, norm_offset=1.0),
    "gemma2": Architecture(("gemma2",), lambda own: _gemma(own, 46), _SANDWICH, norm_offset=1.0),
    "granite": Architecture(("granite",), _granite, pairs=True),
    "smollm3": Architecture(("smollm3",), pairs=True),
    "mistral3": Architecture(("ministral3",), _ministral3, pairs=True),
    "phi3": Architecture(("phi3",), _phi3, _LAYER | {"attn_qkv": "self_attn.qkv_proj", "ffn_up": "mlp.gate_up_proj"}),
    "olmo2": Architecture(("olmo3",), _olmo, _SANDWICH),
    "lfm2": Architecture(
        ("lfm2",),
        _lfm2,
        _LAYER
        | {"attn_norm": "operator_norm", "ffn_norm": "ffn_norm", "attn_output": "self_attn.out_proj"}
        | {f"attn_{x}_norm": f"self_attn.{x}_layernorm" for x in "qk"}
        | {f"shortconv.{x}": f"conv.{x}" for x in ("conv", "in_proj", "out_proj")}
        | {"ffn_gate": "feed_forward.w1", "ffn_down": "feed_forward.w2", "ffn_up": "feed_forward.w3"},
        _OUTER | {"token_embd_norm": "model.embedding_norm"},
    ),
    "gpt2": Architecture(
        ("gpt2",),
        _gpt2,
        {"attn_norm": "ln_1", "attn_qkv": "attn.c_attn", "attn_output": "attn.c_proj"}
        | {"ffn_norm": "ln_2", "ffn_up": "mlp.c_fc", "ffn_down": "mlp.c_proj"},
        {"token_embd": "transformer.wte", "position_embd": "transformer.wpe"}
        | {"output_norm": "transformer.ln_f", "output": "lm_head"},
        layers="transformer.h",
    ),
}
