"""Reads a Hugging Face Llama config."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from opwright.errors import ArgumentTypeError
from opwright.runtime import check

_CALLER = "from_config"
_ACTIVATIONS = {"silu": "silu", "swish": "silu", "gelu_pytorch_tanh": "gelu_tanh", "gelu_new": "gelu_tanh"}
_ONLY = {
    "model_type": "llama",
    "attention_dropout": 0,
    "partial_rotary_factor": 1,
    "rope_interleaved": False,
    "sliding_window": None,
    "quantization_config": None,
}
"""Settings that change what a model computes, and the one value of each that is implemented."""


@dataclass(frozen=True)
class Config:
    """The settings that decide the model, under Hugging Face's names."""

    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    head_dim: int
    max_position_embeddings: int
    hidden_act: str
    rms_norm_eps: float
    rope_theta: float
    initializer_range: float
    attention_bias: bool
    mlp_bias: bool
    tie_word_embeddings: bool
    pad_token_id: int | None
    bos_token_id: Any
    eos_token_id: Any
    """The last two decide nothing here, but belong in a saved model."""

    @property
    def activation(self) -> str:
        return _ACTIVATIONS[self.hidden_act]


def parse_config(given: Mapping[str, Any]) -> Config:
    if not isinstance(given, Mapping):
        raise ArgumentTypeError(f"{_CALLER}: config must be a dict (got {type(given).__name__})")
    config = {name: value for name, value in given.items() if value is not None}
    for name in ("rope_scaling", "rope_parameters"):  # the old spelling, and the new
        rope = config.get(name, {})
        if not isinstance(rope, Mapping) or rope.get("rope_type", rope.get("type", "default")) != "default":
            raise check.failure(_CALLER, f"{name} is not supported, other than the default type", **{name: rope})
        config |= {key: rope[key] for key in ("rope_theta", "partial_rotary_factor") if key in rope}
    for name, value in _ONLY.items():
        check.unsupported(_CALLER, name, config.get(name, value), value)

    def count(name: str, default: int | None = None) -> int:
        if name not in config and default is None:
            raise check.failure(_CALLER, f"the config needs {name}")
        value = check.integer(_CALLER, name, config.get(name, default))
        if value <= 0:
            raise check.failure(_CALLER, f"{name} must be positive", **{name: value})
        return value

    def amount(name: str, default: float) -> float:
        value = check.real(_CALLER, name, config.get(name, default))
        if not 0 < value < math.inf:
            raise check.failure(_CALLER, f"{name} must be finite and positive", **{name: value})
        return value

    def flag(name: str) -> bool:
        return check.boolean(_CALLER, name, config.get(name, False))

    width, heads = count("hidden_size"), count("num_attention_heads")
    if "head_dim" not in config and width % heads:
        raise check.failure(
            _CALLER, "num_attention_heads must divide hidden_size", hidden_size=width, num_attention_heads=heads
        )
    result = Config(
        vocab_size=count("vocab_size"),
        hidden_size=width,
        intermediate_size=count("intermediate_size"),
        num_hidden_layers=count("num_hidden_layers"),
        num_attention_heads=heads,
        num_key_value_heads=count("num_key_value_heads", heads),
        head_dim=count("head_dim", width // heads),
        max_position_embeddings=count("max_position_embeddings", 2048),
        hidden_act=check.choice(_CALLER, "hidden_act", config.get("hidden_act", "silu"), tuple(_ACTIVATIONS)),
        rms_norm_eps=amount("rms_norm_eps", 1e-6),
        rope_theta=amount("rope_theta", 10000.0),
        initializer_range=amount("initializer_range", 0.02),
        attention_bias=flag("attention_bias"),
        mlp_bias=flag("mlp_bias"),
        tie_word_embeddings=flag("tie_word_embeddings"),
        pad_token_id=check.integer(_CALLER, "pad_token_id", config["pad_token_id"])
        if "pad_token_id" in config
        else None,
        bos_token_id=config.get("bos_token_id"),
        eos_token_id=config.get("eos_token_id"),
    )
    if heads % result.num_key_value_heads:
        message = "num_key_value_heads must divide num_attention_heads"
        raise check.failure(_CALLER, message, num_key_value_heads=result.num_key_value_heads, num_attention_heads=heads)
    if result.head_dim % 2:
        raise check.failure(_CALLER, "head_dim must be even", head_dim=result.head_dim)
    return result
