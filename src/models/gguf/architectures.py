"""llama.cpp's names for a model's tensors, and what its converter does to their values."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.models.config import Config, Fields
from opwright.models.families.qwen3_5 import HybridConfig
from opwright.models.gguf import settings

_IN_LAYER = re.compile(r"^blk\.(\d+)\.")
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
_EXPERTS = {
    "ffn_gate_inp": "mlp.gate",
    **{f"ffn_{x}_exps.weight": "mlp.experts.gate_up_proj" for x in ("gate", "gate_up")},
    "ffn_down_exps.weight": "mlp.experts.down_proj",
    **{f"ffn_{x}_shexp": f"mlp.shared_expert.{x}_proj" for x in ("gate", "up", "down")},
    "ffn_gate_inp_shexp": "mlp.shared_expert_gate",
}
_HYBRID = _LAYER | {
    "post_attention_norm": "post_attention_layernorm",
    **{name: f"linear_attn.in_proj_{x}" for name, x in (("attn_qkv", "qkv"), ("attn_gate", "z"))},
    **{f"ssm_{name}": f"linear_attn.in_proj_{name[0]}" for name in ("alpha", "beta")},
    **{f"ssm_{name}": f"linear_attn.{name}" for name in ("conv1d", "norm")},
    **{"ssm_a": "linear_attn.A_log", "ssm_dt.bias": "linear_attn.dt_bias", "ssm_out": "linear_attn.out_proj"},
}


class Conversion(NamedTuple):
    """What gives a checkpoint's tensor back, from the file's."""

    rows: NDArray[Any] | None = None
    columns: NDArray[Any] | None = None
    """For each of the checkpoint's, its place in the file."""
    values: Callable[[Tensor], Tensor] | None = None
    turned: bool = False
    """Whether the last two axes change places."""
    new_axis: int | None = None
    interleaved: bool = False
    """Whether the rows of the experts' gates and up projections take turns."""


_Convert = Callable[[str, tuple[int, ...], Config], Conversion]
"""From a tensor's name in its layer, and its shape in the file."""


def _pairs(name: str, shape: tuple[int, ...], config: Config) -> Conversion:
    """Each head of the queries and keys is reordered, so that rope turns neighbours."""
    if not name.startswith(("attn_q.", "attn_k.")) or shape[0] % config.head_dim:
        return Conversion()
    return Conversion(np.arange(shape[0]).reshape(-1, config.head_dim // 2, 2).swapaxes(1, 2).ravel())


def _offset_norms(name: str, shape: tuple[int, ...], config: Config) -> Conversion:
    return Conversion(values=(lambda weight: weight - 1.0) if name.endswith("norm.weight") else None)


def _hybrid(name: str, shape: tuple[int, ...], config: Config) -> Conversion:
    """Value heads take turns among the key heads, where a checkpoint has each key head's side by side."""
    assert isinstance(config, HybridConfig)
    (groups, heads), depth, stem = config.linear_heads, config.linear_dims[1], name.partition(".")[0]
    sizes = dict.fromkeys(("attn_qkv", "attn_gate", "ssm_conv1d", "ssm_out"), depth)
    sizes |= dict.fromkeys(("ssm_a", "ssm_dt", "ssm_alpha", "ssm_beta"), 1)
    if (size := sizes.get(stem)) is None:
        offset = _offset_norms(name, shape, config) if stem != "ssm_norm" else Conversion()
        return offset._replace(new_axis=0 if stem == "ffn_gate_inp_shexp" and len(shape) == 1 else None)
    order, before = None, shape[-1 if stem == "ssm_out" else 0] - heads * size
    if heads != groups and before >= 0:
        places = np.arange(heads * size).reshape(-1, groups, size).swapaxes(0, 1).ravel()
        order = np.concatenate([np.arange(before), before + places])
    if stem == "ssm_out":
        return Conversion(columns=order)
    logarithm = (lambda rate: ops.log(-rate)) if stem == "ssm_a" else None
    return Conversion(order, values=logarithm, new_axis=1 if stem == "ssm_conv1d" else None)


@dataclass(frozen=True)
class Architecture:
    model_types: tuple[str, ...]
    """The families that are stored as it. A file loads as the first."""
    config: Callable[[Fields], settings.Json] = settings.llama
    layer: Mapping[str, str] = field(default_factory=lambda: _LAYER)
    outer: Mapping[str, str] = field(default_factory=lambda: _OUTER)
    """The names of modules, or of single tensors, each with a checkpoint's."""
    layers: str = "model.layers"
    convert: _Convert = lambda *_: Conversion()

    def checkpoint_name(self, name: str) -> str:
        """Unchanged if the tensor is not known."""
        found = _IN_LAYER.match(name)
        names, prefix = (self.layer, f"{self.layers}.{found[1]}.") if found else (self.outer, "")
        stem, _, kind = (own := _IN_LAYER.sub("", name)).rpartition(".")
        return prefix + names[own] if own in names else f"{prefix}{names[stem]}.{kind}" if stem in names else name

    def conversion(self, name: str, shape: tuple[int, ...], config: Config) -> Conversion:
        return self.convert(_IN_LAYER.sub("", name), shape, config)


ARCHITECTURES = {
    "llama": Architecture(("llama", "mistral"), convert=_pairs),
    "qwen2": Architecture(("qwen2",)),
    "qwen3": Architecture(("qwen3",)),
    "gemma3": Architecture(("gemma3_text",), settings.gemma3, _SANDWICH, convert=_offset_norms),
    "gemma2": Architecture(("gemma2",), lambda own: settings.gemma(own, 46), _SANDWICH, convert=_offset_norms),
    "granite": Architecture(("granite",), settings.granite, convert=_pairs),
    "smollm3": Architecture(("smollm3",), convert=_pairs),
    "mistral3": Architecture(("ministral3",), settings.ministral3, convert=_pairs),
    "phi3": Architecture(
        ("phi3",), settings.phi3, _LAYER | {"attn_qkv": "self_attn.qkv_proj", "ffn_up": "mlp.gate_up_proj"}
    ),
    "olmo2": Architecture(("olmo3",), settings.olmo, _SANDWICH),
    "lfm2": Architecture(
        ("lfm2",),
        settings.lfm2,
        _LAYER
        | {"attn_norm": "operator_norm", "ffn_norm": "ffn_norm", "attn_output": "self_attn.out_proj"}
        | {f"attn_{x}_norm": f"self_attn.{x}_layernorm" for x in "qk"}
        | {f"shortconv.{x}": f"conv.{x}" for x in ("conv", "in_proj", "out_proj")}
        | {"ffn_gate": "feed_forward.w1", "ffn_down": "feed_forward.w2", "ffn_up": "feed_forward.w3"},
        _OUTER | {"token_embd_norm": "model.embedding_norm"},
        convert=lambda name, *_: Conversion(new_axis=1 if name == "shortconv.conv.weight" else None),
    ),
    "gpt2": Architecture(
        ("gpt2",),
        settings.gpt2,
        {"attn_norm": "ln_1", "attn_qkv": "attn.c_attn", "attn_output": "attn.c_proj"}
        | {"ffn_norm": "ln_2", "ffn_up": "mlp.c_fc", "ffn_down": "mlp.c_proj"},
        {"token_embd": "transformer.wte", "position_embd": "transformer.wpe"}
        | {"output_norm": "transformer.ln_f", "output": "lm_head"},
        layers="transformer.h",
        convert=lambda name, shape, _: Conversion(turned=len(shape) == 2 and name.startswith(("attn_", "ffn_"))),
    ),
    "qwen3moe": Architecture(("qwen3_moe",), settings.qwen3_moe, _LAYER | _EXPERTS),
    "qwen35": Architecture(("qwen3_5_text",), settings.qwen3_5, _HYBRID, convert=_hybrid),
    "qwen35moe": Architecture(("qwen3_5_moe_text",), settings.qwen3_5, _HYBRID | _EXPERTS, convert=_hybrid),
    "gpt-oss": Architecture(
        ("gpt_oss",),
        settings.gpt_oss,
        _LAYER
        | _EXPERTS
        | {"post_attention_norm": "post_attention_layernorm", "attn_sinks.weight": "self_attn.sinks"}
        | {"ffn_gate_exps.bias": "mlp.experts.gate_up_proj_bias", "ffn_down_exps.bias": "mlp.experts.down_proj_bias"}
        | {"ffn_gate_inp": "mlp.router"},
        convert=lambda name, shape, _: Conversion(turned=len(shape) == 3, interleaved="gate_exps" in name),
    ),
    "gemma4": Architecture(
        ("gemma4_text",),
        settings.gemma4,
        _SANDWICH
        | {"inp_gate": "per_layer_input_gate", "proj": "per_layer_projection"}
        | {"post_norm": "post_per_layer_input_norm", "layer_output_scale.weight": "layer_scalar"},
        _OUTER
        | {"per_layer_token_embd": "model.embed_tokens_per_layer"}
        | {"per_layer_model_proj": "model.per_layer_model_projection"}
        | {"per_layer_proj_norm": "model.per_layer_projection_norm"},
    ),
}
