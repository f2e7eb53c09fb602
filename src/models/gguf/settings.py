"""Hugging Face's settings for each architecture, from a GGUF file's.

Each function takes those that start with the architecture's name, the tables of rope, and `tensors`, the names of all.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from opwright.models import reading
from opwright.models.config import FULL, SLIDING, Fields

Json = dict[str, Any]
_TRAINED_ON = "original_max_position_embeddings"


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


def llama(own: Fields) -> Json:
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
        "attention_bias": "blk.0.attn_q.bias" in own.values["tensors"],
        "mlp_bias": "blk.0.ffn_up.bias" in own.values["tensors"],
    }


def gemma(own: Fields, layers_of_27b: int) -> Json:
    """The file does not say how scores are scaled. As in llama.cpp, the 27B model is known by its depth."""
    config = llama(own)
    by_width = config["num_hidden_layers"] == layers_of_27b
    scalar = config["hidden_size"] / config["num_attention_heads"] if by_width else config["head_dim"]
    return config | {
        "query_pre_attn_scalar": scalar,
        "sliding_window": own.count("attention.sliding_window"),
        "attn_logit_softcapping": own.values.get("attn_logit_softcapping") or None,
        "final_logit_softcapping": own.values.get("final_logit_softcapping") or None,
    }


def gemma3(own: Fields) -> Json:
    return gemma(own, 62) | {
        "rope_local_base_freq": own.amount("rope.freq_base_swa", 10000.0),
        "sliding_window_pattern": own.count("attention.sliding_window_pattern", 6),
    }


def granite(own: Fields) -> Json:
    config = llama(own)
    return config | {
        "attention_multiplier": own.number("attention.scale", 0.0) or config["head_dim"] ** -0.5,
        "embedding_multiplier": own.number("embedding_scale", 0.0) or 1.0,
        "residual_multiplier": own.number("residual_scale", 0.0) or 1.0,
        "logits_scaling": own.amount("logit_scale"),
    }


def ministral3(own: Fields) -> Json:
    config, growth = llama(own), own.number("attention.temperature_scale", 0.0)
    rope = config.pop("rope_scaling") or {_TRAINED_ON: own.count("rope.scaling.original_context_length", 1)}
    return config | {"rope_parameters": rope | {"llama_4_scaling_beta": growth}, "sliding_window": None}


def phi3(own: Fields) -> Json:
    trained_on = own.count("rope.scaling.original_context_length", own.count("context_length"))
    window = own.count("attention.sliding_window", 0, least=0) or None
    return llama(own) | {_TRAINED_ON: trained_on, "sliding_window": window}


def olmo(own: Fields) -> Json:
    """Olmo 2 is Olmo 3 with no windows."""
    config, window = llama(own), own.count("attention.sliding_window", 0, least=0)
    sliding = own.values.get("attention.sliding_window_pattern")
    if not isinstance(sliding, list):
        period = own.count("attention.sliding_window_pattern", 4)
        sliding = [window and (index + 1) % period for index in reading.depth(own, "block_count")]
    return config | {"sliding_window": window or None, "layer_types": [SLIDING if x else FULL for x in sliding]}


def lfm2(own: Fields) -> Json:
    """A layer with no heads of keys is a convolution."""
    heads = own.integers("attention.head_count_kv")
    config = llama(_with(own, {"attention.head_count_kv": max(heads, default=None)}))
    return config | {
        "layer_types": [FULL if count else "conv" for count in heads],
        "conv_L_cache": own.count("shortconv.l_cache"),
        "norm_eps": config["rms_norm_eps"],
        "block_auto_adjust_ff_dim": False,
    }


def gpt2(own: Fields) -> Json:
    return {
        "n_embd": own.count("embedding_length"),
        "n_inner": own.count("feed_forward_length"),
        "n_layer": own.count("block_count"),
        "n_head": own.count("attention.head_count"),
        "n_positions": own.count("context_length"),
        "layer_norm_epsilon": own.amount("attention.layer_norm_epsilon"),
    }


def _with(own: Fields, changed: Json) -> Fields:
    return Fields(own.values | changed, own.caller)


def _dense_part(own: Fields) -> Fields:
    hidden = own.values.get("feed_forward_length") or own.count("expert_feed_forward_length")
    return _with(own, {"expert_count": 0, "feed_forward_length": hidden})


def qwen3_moe(own: Fields) -> Json:
    return llama(_dense_part(own)) | {
        "num_experts": own.count("expert_count"),
        "num_experts_per_tok": own.count("expert_used_count"),
        "moe_intermediate_size": own.count("expert_feed_forward_length"),
        "norm_topk_prob": True,
    }


def gpt_oss(own: Fields) -> Json:
    config = llama(_dense_part(own))
    rope = config.pop("rope_scaling") or {"rope_type": "default"}
    return config | {
        "rope_parameters": rope | {"truncate": False},
        "num_local_experts": own.count("expert_count"),
        "num_experts_per_tok": own.count("expert_used_count"),
        "intermediate_size": own.count("expert_feed_forward_length"),
        "sliding_window": own.count("attention.sliding_window"),
    }


def qwen3_5(own: Fields) -> Json:
    own.only(nextn_predict_layers=0)
    shared = {"shared_expert_intermediate_size": own.values.get("expert_shared_feed_forward_length")}
    return (qwen3_moe(own) | shared if own.values.get("expert_count") else llama(own)) | {
        "full_attention_interval": own.count("full_attention_interval", 4),
        "linear_conv_kernel_dim": own.count("ssm.conv_kernel"),
        "linear_num_key_heads": own.count("ssm.group_count"),
        "linear_num_value_heads": own.count("ssm.time_step_rank"),
        "linear_key_head_dim": own.count("ssm.state_size"),
        "linear_value_head_dim": own.count("ssm.inner_size") // own.count("ssm.time_step_rank"),
    }


def gemma4(own: Fields) -> Json:
    """Some settings are lists, with a number for each layer. The frequencies that do not turn have a huge divisor."""
    sliding, depth = own.values.get("attention.sliding_window_pattern"), own.count("attention.key_length_swa")
    hidden, heads = own.integers("feed_forward_length"), own.integers("attention.head_count_kv")
    if not (isinstance(sliding, list) and not all(sliding) and hidden and heads):
        raise own.fault("the layers' windows, feed_forward_length and head_count_kv must be given")
    usual: Json = dict.fromkeys(("attention.key_length", "attention.value_length", "rope.dimension_count"), depth)
    usual |= {"feed_forward_length": hidden[0], "attention.head_count_kv": heads[0], "rope_freqs.weight": None}
    divisors, width = own.amounts("rope_freqs.weight"), own.count("embedding_length_per_layer_input", 0, least=0)
    if any(1 != divisor < 1e20 for divisor in divisors):
        raise own.fault("rope_freqs.weight must only say which frequencies turn")
    full = {"rope_type": "proportional", "partial_rotary_factor": divisors.count(1) / len(divisors)}
    return llama(_with(own, usual)) | {
        "layer_types": [SLIDING if x else FULL for x in sliding],
        "sliding_window": own.count("attention.sliding_window"),
        "rope_parameters": {
            FULL: full | {"rope_theta": own.amount("rope.freq_base")},
            SLIDING: {"rope_type": "default", "rope_theta": own.amount("rope.freq_base_swa", 10000.0)},
        },
        "global_head_dim": own.count("attention.key_length"),
        "num_global_key_value_heads": heads[-1],
        "attention_k_eq_v": f"blk.{sliding.index(False)}.attn_v.weight" not in own.values["tensors"],
        "num_kv_shared_layers": own.count("attention.shared_kv_layers", 0, least=0),
        "use_double_wide_mlp": hidden[-1] != hidden[0],
        "hidden_size_per_layer_input": width,
        "vocab_size_per_layer_input": own.count("vocab_size"),
        "final_logit_softcapping": own.values.get("final_logit_softcapping") or None,
    }
