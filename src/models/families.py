"""Each family's Hugging Face config, in its old and new spellings, as a `Config`."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from opwright.errors import ArgumentTypeError
from opwright.models.config import Config, Fields, Layer, Rope, check_nesting

_GATES = {"silu": "silu", "swish": "silu", "gelu_pytorch_tanh": "gelu_tanh", "gelu_new": "gelu_tanh"}
_CLASSIC_ACTIVATIONS = {"gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh", "gelu": "gelu", "relu": "relu"}
_FULL, _SLIDING = "full_attention", "sliding_attention"
_MOST_LAYERS = 4096
_TRAINED_ON = "original_max_position_embeddings"


def _rope(fields: Fields, theta: float, parameters: Mapping[str, Any]) -> Rope:
    own = Fields(parameters, f"{fields.caller}: in rope_scaling or rope_parameters")
    own.only(partial_rotary_factor=1)
    kind = own.choice("rope_type" if "rope_type" in own.values else "type", ("default", "linear", "llama3"), "default")
    bands = ("low_freq_factor", "high_freq_factor", _TRAINED_ON)
    own.values.setdefault(_TRAINED_ON, fields.values.get("max_position_embeddings"))
    scaling = tuple(map(own.amount, {"default": (), "linear": ("factor",), "llama3": ("factor", *bands)}[kind]))
    if len(scaling) > 1 and scaling[1] >= scaling[2]:
        raise own.fault("low_freq_factor must be below high_freq_factor", *bands[:2])
    return Rope(own.amount("rope_theta", theta), scaling)


def _one_rope(fields: Fields) -> Rope:
    parameters = dict(fields.table("rope_scaling") or fields.table("rope_parameters"))
    if _TRAINED_ON in fields.values:
        parameters[_TRAINED_ON] = fields.values[_TRAINED_ON]
    return _rope(fields, fields.amount("rope_theta", 10000.0), parameters)


def _depth(fields: Fields, name: str = "num_hidden_layers") -> range:
    if fields.count(name) > _MOST_LAYERS:
        raise fields.fault(f"{name} can be at most {_MOST_LAYERS}", name)
    return range(fields.count(name))


def _slides(fields: Fields, default: Callable[[int], bool]) -> list[bool]:
    """Which layers attend through a window."""
    kinds = fields.values.get("layer_types")
    if kinds is None:
        return [default(index) for index in _depth(fields)]
    if not isinstance(kinds, list | tuple) or [kind in (_FULL, _SLIDING) for kind in kinds] != [True] * len(
        _depth(fields)
    ):
        raise fields.fault(f"layer_types must give {_FULL} or {_SLIDING} for each layer", "layer_types")
    return [kind == _SLIDING for kind in kinds]


def _rotary_decoder(fields: Fields, layers: list[Layer], activation: str = "hidden_act") -> Config:
    fields.only(
        partial_rotary_factor=1, rope_interleaved=False, attn_logit_softcapping=None, final_logit_softcapping=None
    )
    width, heads, vocabulary = (fields.count(name) for name in ("hidden_size", "num_attention_heads", "vocab_size"))
    if "head_dim" not in fields.values and width % heads:
        raise fields.fault("num_attention_heads must divide hidden_size", "hidden_size", "num_attention_heads")
    kv_heads, depth = fields.count("num_key_value_heads", heads), fields.count("head_dim", width // heads)
    if heads % kv_heads:
        message = "num_key_value_heads must divide num_attention_heads"
        raise fields.fault(message, "num_key_value_heads", "num_attention_heads")
    if depth % 2:
        raise fields.fault(f"head_dim must be even, and is {depth}")
    padding = fields.values.get("pad_token_id")
    if padding is not None and not (type(padding) is int and -vocabulary <= padding < vocabulary):
        raise fields.fault("pad_token_id must be a token", "pad_token_id", "vocab_size")
    return Config(
        model_type=fields.values["model_type"],
        vocab_size=vocabulary,
        hidden_size=width,
        intermediate_size=fields.count("intermediate_size"),
        num_attention_heads=heads,
        num_key_value_heads=kv_heads,
        head_dim=depth,
        max_position_embeddings=fields.count("max_position_embeddings"),
        layers=tuple(layers),
        activation=_GATES[fields.choice(activation, tuple(_GATES), "silu")],
        norm_eps=fields.amount("rms_norm_eps", 1e-6),
        initializer_range=fields.amount("initializer_range", 0.02),
        tie_word_embeddings=fields.flag("tie_word_embeddings"),
        attention_dropout=fields.share("attention_dropout"),
        given={"num_key_value_heads": kv_heads},
        padding_idx=padding,
        attention_bias=fields.flag("attention_bias"),
        out_bias=fields.flag("attention_bias"),
    )


def _llama(fields: Fields) -> Config:
    fields.only(sliding_window=None)
    config = _rotary_decoder(fields, [Layer(_one_rope(fields))] * len(_depth(fields)))
    return dataclasses.replace(config, mlp_bias=fields.flag("mlp_bias"))


def _qwen(fields: Fields) -> Config:
    fields.only(use_mrope=False, dual_chunk_attention_config=None)
    windowed = fields.flag("use_sliding_window") and "sliding_window" in fields.values
    slides = _slides(fields, lambda index: windowed and index >= fields.count("max_window_layers", 28, least=0))
    if any(slides) and not windowed:
        raise fields.fault(f"{_SLIDING} layers need a window", "use_sliding_window", "sliding_window")
    rope = _one_rope(fields)
    config = _rotary_decoder(fields, [Layer(rope, fields.count("sliding_window") if x else None) for x in slides])
    if config.model_type == "qwen3":
        return dataclasses.replace(config, qk_norm=True)
    return dataclasses.replace(config, attention_bias=True, out_bias=False)


def _gemma3(fields: Fields) -> Config:
    fields.only(use_bidirectional_attention=False)
    period = fields.count("sliding_window_pattern", fields.count("_sliding_window_pattern", 6))
    by_kind = Fields(fields.table("rope_parameters"), fields.caller)
    if not by_kind.values.keys() <= {_FULL, _SLIDING}:
        raise fields.fault(f"rope_parameters must be given for {_FULL} and {_SLIDING}", "rope_parameters")
    scale = fields.amount("query_pre_attn_scalar", 256) ** -0.5
    far = _rope(fields, fields.amount("rope_theta", 1e6), {**by_kind.table(_FULL), **fields.table("rope_scaling")})
    near = _rope(fields, fields.amount("rope_local_base_freq", 1e4), by_kind.table(_SLIDING))
    layers = [
        Layer(near, fields.count("sliding_window"), scale) if slides else Layer(far, None, scale)
        for slides in _slides(fields, lambda index: (index + 1) % period > 0)
    ]
    config = _rotary_decoder(fields, layers, "hidden_activation")
    return dataclasses.replace(
        config, qk_norm=True, norm_offset=1.0, output_norms=True, embedding_scale=config.hidden_size**0.5
    )


def _gpt2(fields: Fields) -> Config:
    fields.only(add_cross_attention=False)
    for own, common in _GPT2_ALIASES.items():
        fields.values[own] = fields.values.get(common, fields.values.get(own))
    width, heads = fields.count("n_embd"), fields.count("n_head")
    if width % heads:
        raise fields.fault("n_head must divide n_embd", "n_embd", "n_head")
    scale = (width // heads) ** -0.5 if fields.flag("scale_attn_weights", True) else 1.0
    by_layer = fields.flag("scale_attn_by_inverse_layer_idx")
    return Config(
        model_type="gpt2",
        vocab_size=fields.count("vocab_size"),
        hidden_size=width,
        intermediate_size=fields.count("n_inner", 4 * width),
        num_attention_heads=heads,
        num_key_value_heads=heads,
        head_dim=width // heads,
        max_position_embeddings=fields.count("n_positions"),
        layers=tuple(Layer(None, None, scale / (1 + index * by_layer)) for index in _depth(fields, "n_layer")),
        activation=_CLASSIC_ACTIVATIONS[fields.choice("activation_function", tuple(_CLASSIC_ACTIVATIONS), "gelu_new")],
        norm_eps=fields.amount("layer_norm_epsilon", 1e-5),
        initializer_range=fields.amount("initializer_range", 0.02),
        tie_word_embeddings=fields.flag("tie_word_embeddings"),
        attention_dropout=fields.share("attn_pdrop", 0.1),
        given={},
        attention_bias=True,
        out_bias=True,
        mlp_bias=True,
        classic=True,
        embedding_dropout=fields.share("embd_pdrop", 0.1),
        residual_dropout=fields.share("resid_pdrop", 0.1),
    )


class _Family(NamedTuple):
    architecture: str
    read: Callable[[Fields], Config]
    defaults: Mapping[str, Any]
    """What transformers takes for a field that a config leaves out."""


_GPT2_ALIASES = {
    "n_embd": "hidden_size",
    "n_head": "num_attention_heads",
    "n_layer": "num_hidden_layers",
    "n_positions": "max_position_embeddings",
}
_QWEN = {"max_position_embeddings": 32768, "sliding_window": 4096}
_GEMMA = {"vocab_size": 262208, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "pad_token_id": 0}
_GEMMA_MORE = {"max_position_embeddings": 131072, "sliding_window": 4096, "hidden_activation": "gelu_pytorch_tanh"}
_GPT2 = {"vocab_size": 50257, "n_positions": 1024, "n_embd": 768, "n_layer": 12, "n_head": 12}
_TIED = {"tie_word_embeddings": True}
_FAMILIES = {
    "llama": _Family(
        "LlamaForCausalLM", _llama, {"max_position_embeddings": 2048, "bos_token_id": None, "eos_token_id": None}
    ),
    "qwen2": _Family("Qwen2ForCausalLM", _qwen, _QWEN),
    "qwen3": _Family("Qwen3ForCausalLM", _qwen, {**_QWEN, "head_dim": 128}),
    "gemma3_text": _Family("Gemma3ForCausalLM", _gemma3, {**_GEMMA, **_GEMMA_MORE, **_TIED}),
    "gpt2": _Family("GPT2LMHeadModel", _gpt2, {**_GPT2, **_TIED}),
}


def _plain(value: Any) -> Any:
    """What JSON has no form for, so that any config can be saved."""
    return dict(value) if isinstance(value, Mapping) else value.tolist() if hasattr(value, "tolist") else str(value)


def parse_config(given: Mapping[str, Any], caller: str = "from_config") -> Config:
    if not isinstance(given, Mapping):
        raise ArgumentTypeError(f"{caller}: config must be a dict (got {type(given).__name__})")
    check_nesting(given, caller)
    model_type = Fields(given, caller).choice("model_type", tuple(_FAMILIES), "llama")
    family = _FAMILIES[model_type]
    values = {**family.defaults, **json.loads(json.dumps(given, default=_plain)), "model_type": model_type}
    fields = Fields(values, caller)
    fields.only(quantization_config=None, is_causal=True)
    config = family.read(fields)
    return dataclasses.replace(config, given={**values, **config.given, "architectures": [family.architecture]})
