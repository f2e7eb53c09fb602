"""The families of models, a file each, by the `model_type` of their Hugging Face configs."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from opwright.errors import ArgumentTypeError
from opwright.models import bitsandbytes_files
from opwright.models.config import Config, Fields, check_nesting
from opwright.models.decoder import Decoder
from opwright.models.families import (
    gemma2,
    gemma3,
    gemma4,
    gpt2,
    gpt_oss,
    granite,
    lfm2,
    llama,
    mamba2,
    ministral3,
    mistral,
    olmo3,
    phi3,
    qwen2,
    qwen3,
    qwen3_5,
    qwen3_5_moe,
    qwen3_moe,
    qwen3_next,
    smollm3,
)

FAMILIES: dict[str, type[Decoder]] = {
    "gemma2": gemma2.Gemma2,
    "gemma3_text": gemma3.Gemma3,
    "gemma4_text": gemma4.Gemma4,
    "gpt2": gpt2.GPT2,
    "gpt_oss": gpt_oss.GptOss,
    "granite": granite.Granite,
    "lfm2": lfm2.LFM2,
    "llama": llama.Llama,
    "mamba2": mamba2.Mamba2,
    "ministral3": ministral3.Ministral3,
    "mistral": mistral.Mistral,
    "olmo3": olmo3.Olmo3,
    "phi3": phi3.Phi3,
    "qwen2": qwen2.Qwen2,
    "qwen3": qwen3.Qwen3,
    "qwen3_5_moe_text": qwen3_5_moe.Qwen3_5MoE,
    "qwen3_5_text": qwen3_5.Qwen3_5,
    "qwen3_moe": qwen3_moe.Qwen3MoE,
    "qwen3_next": qwen3_next.Qwen3Next,
    "smollm3": smollm3.SmolLM3,
}


class _Tower(NamedTuple):
    """A model that also sees or hears, by the defaults of its config."""

    text_type: str
    tied: bool


_TOWERS = {
    "gemma3": _Tower("gemma3_text", tied=True),
    "gemma4": _Tower("gemma4_text", tied=True),
    "mistral3": _Tower("mistral", tied=True),
    "qwen3_5": _Tower("qwen3_5_text", tied=False),
    "qwen3_5_moe": _Tower("qwen3_5_moe_text", tied=False),
}


def _plain(value: Any) -> Any:
    """What JSON has no form for, so that any config can be saved."""
    return dict(value) if isinstance(value, Mapping) else value.tolist() if hasattr(value, "tolist") else str(value)


def parse_config(given: Mapping[str, Any], caller: str = "from_config") -> Config:
    if not isinstance(given, Mapping):
        raise ArgumentTypeError(f"{caller}: config must be a dict (got {type(given).__name__})")
    check_nesting(given, caller)
    values = json.loads(json.dumps(given, default=_plain))
    if packing := Fields(values, caller).table("quantization_config"):  # the tensors themselves say the rest
        if packing.get("quant_method") != "mxfp4":
            bitsandbytes_files.check_settings(Fields(packing, f"{caller}: in quantization_config"))
        del values["quantization_config"]
    fields = Fields(values, caller)
    model_type = fields.choice("model_type", sorted([*FAMILIES, *_TOWERS]), "llama")
    if model_type in FAMILIES:
        return _text_model(values, model_type, caller)
    if not (text := fields.table("text_config")):
        raise fields.fault("the config needs text_config")
    tower, caller = _TOWERS[model_type], f"{caller}: in text_config"
    config = _text_model(text, Fields(text, caller).choice("model_type", tuple(FAMILIES), tower.text_type), caller)
    tied = fields.flag("tie_word_embeddings", tower.tied) or config.tie_word_embeddings
    values["text_config"] = {**text, "model_type": config.model_type}
    return dataclasses.replace(config, given=values, tower=True, tie_word_embeddings=tied)


def _text_model(given: Mapping[str, Any], model_type: str, caller: str) -> Config:
    family = FAMILIES[model_type]
    values = {**family.defaults, **given, "model_type": model_type}
    fields = Fields(values, caller)
    fields.only(quantization_config=None, is_causal=True)
    config = family.read(fields)
    return dataclasses.replace(config, given={**values, **config.given, "architectures": [family.architecture]})
