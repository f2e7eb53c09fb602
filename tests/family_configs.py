"""A tiny config of each family, with its features on and no two of its dimensions equal."""

BASE = {"vocab_size": 131, "hidden_size": 64, "intermediate_size": 44, "num_hidden_layers": 3, "pad_token_id": 0}
BASE |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 96}
BASE |= {"bos_token_id": 1, "eos_token_id": None}
_WIDE = BASE | {"head_dim": 12}
_FULL, _SLIDING = "full_attention", "sliding_attention"
_YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 12, "beta_fast": 2.0, "beta_slow": 0.1}
_LONG = {"type": "longrope", "short_factor": [1, 1.1, 1.2, 1.3, 1.5, 2], "long_factor": [1.5, 2, 3, 4, 5, 7]}
_HYBRID = _WIDE | {"full_attention_interval": 2, "partial_rotary_factor": 0.5, "linear_conv_kernel_dim": 5}
_HYBRID |= {
    "linear_num_key_heads": 3,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 10,
}
_GEMMA4 = _WIDE | {"sliding_window": 5, "global_head_dim": 20, "final_logit_softcapping": 3.0}
_GEMMA4 |= {
    "vocab_size_per_layer_input": 131,
    "hidden_size_per_layer_input": 0,
    "layer_types": [_SLIDING, _FULL, _FULL],
}
_EXPERTS = {"num_experts": 7, "num_experts_per_tok": 2, "moe_intermediate_size": 28}
_SHARED = _EXPERTS | {"shared_expert_intermediate_size": 22}

TEXT = {
    "gemma2": _WIDE
    | {"sliding_window": 5, "query_pre_attn_scalar": 7, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    "gemma4_text": _GEMMA4
    | {"num_hidden_layers": 5, "layer_types": [_SLIDING, _FULL, _SLIDING, _SLIDING, _FULL], "num_kv_shared_layers": 2}
    | {"hidden_size_per_layer_input": 6, "use_double_wide_mlp": True},
    "gemma4_text, keys as values": _GEMMA4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 1},
    "gemma4_text, mixture": _GEMMA4 | _EXPERTS | {"enable_moe_block": True, "top_k_experts": 2},
    "gpt_oss": _WIDE
    | {"num_local_experts": 7, "num_experts_per_tok": 2, "sliding_window": 5, "swiglu_limit": 1.5}
    | {"rope_theta": 50.0, "rope_scaling": _YARN | {"truncate": False}},
    "granite": BASE
    | {"embedding_multiplier": 3.0, "logits_scaling": 2.5, "residual_multiplier": 0.4, "attention_multiplier": 0.1},
    "lfm2": BASE | {"full_attn_idxs": [1], "conv_bias": True, "conv_L_cache": 5, "block_multiple_of": 9},
    "mamba2": {"vocab_size": 131, "hidden_size": 64, "num_hidden_layers": 2, "pad_token_id": 0, "eos_token_id": None}
    | {"expand": 3, "num_heads": 24, "head_dim": 8, "n_groups": 4, "state_size": 10, "conv_kernel": 5}
    | {"chunk_size": 7, "use_bias": True},
    "ministral3": _WIDE
    | {"rope_parameters": _YARN | {"rope_theta": 50.0, "llama_4_scaling_beta": 0.3, "mscale": 2, "mscale_all_dim": 1}},
    "mistral": _WIDE | {"sliding_window": 5, "rope_theta": 50.0},
    "olmo3": BASE | {"sliding_window": 5, "layer_types": [_SLIDING, _FULL, _SLIDING], "rope_scaling": _YARN},
    "phi3": BASE | {"partial_rotary_factor": 0.75, "original_max_position_embeddings": 12, "rope_scaling": _LONG},
    "qwen3_5_text": _HYBRID,
    "qwen3_5_moe_text": _HYBRID | _SHARED,
    "qwen3_moe": _WIDE | _EXPERTS | {"mlp_only_layers": [1], "use_sliding_window": True, "sliding_window": 5},
    "qwen3_next": _HYBRID | _SHARED | {"decoder_sparse_step": 2},
    "smollm3": BASE | {"no_rope_layer_interval": 2, "use_sliding_window": True, "sliding_window": 5},
}
TEXT = {name: config | {"model_type": name.split(",")[0]} for name, config in TEXT.items()}

_EYE = {"hidden_size": 16, "intermediate_size": 18, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 2}
_GEMMA3 = _WIDE | {"sliding_window": 5, "sliding_window_pattern": 2}
TOWERS = {
    "gemma3": {"text_config": _GEMMA3, "vision_config": _EYE | {"image_size": 8}, "mm_tokens_per_image": 4},
    "gemma4": {
        "text_config": TEXT["gemma4_text"],
        "vision_config": _EYE | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 7},
    },
    "mistral3": {
        "text_config": TEXT["ministral3"],
        "vision_config": _EYE | {"image_size": 8, "head_dim": 8},
        "tie_word_embeddings": False,
        "image_token_index": 500,
    },
    "qwen3_5": {"text_config": TEXT["qwen3_5_text"], "vision_config": _EYE | {"out_hidden_size": 64}},
    "qwen3_5_moe": {"text_config": TEXT["qwen3_5_moe_text"], "vision_config": _EYE | {"out_hidden_size": 64}},
}
TOWERS = {name: config | {"model_type": name} for name, config in TOWERS.items()}
