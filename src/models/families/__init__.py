"""The families of models, a file each, by the `model_type` of their Hugging Face configs."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from opwright.errors import ArgumentTypeError
from opwright.models.config import Config, Fields, check_nesting
from opwright.models.decoder import Decoder
from opwright.models.families import gemma3, gpt2, llama, qwen2, qwen3

FAMILIES: dict[str, type[Decoder]] = {
    "gemma3_text": gemma3.Gemma3,
    "gpt2": gpt2.GPT2,
    "llama": llama.Llama,
    "qwen2": qwen2.Qwen2,
    "qwen3": qwen3.Qwen3,
}


def _plain(value: Any) -> Any:
    """What JSON has no form for, so that any config can be saved."""
    return dict(value) if isinstance(value, Mapping) else value.tolist() if hasattr(value, "tolist") else str(value)


def parse_config(given: Mapping[str, Any], caller: str = "from_config") -> Config:
    if not isinstance(given, Mapping):
        raise ArgumentTypeError(f"{caller}: config must be a dict (got {type(given).__name__})")
    check_nesting(given, caller)
    model_type = Fields(given, caller).choice("model_type", tuple(FAMILIES), "llama")
    family = FAMILIES[model_type]
    values = {**family.defaults, **json.loads(json.dumps(given, default=_plain)), "model_type": model_type}
    fields = Fields(values, caller)
    fields.only(quantization_config=None, is_causal=True)
    config = family.read(fields)
    return dataclasses.replace(config, given={**values, **config.given, "architectures": [family.architecture]})
