"""Language models from Hugging Face configs and checkpoints: Llama, Qwen2, Qwen3, Gemma 3 text and GPT-2."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from opwright._files import read_json
from opwright.errors import ArgumentTypeError, InputFileError
from opwright.models import adapters, pretrained, tensor_files
from opwright.models.causal_lm import CausalLM
from opwright.models.families import parse_config
from opwright.models.source import Source
from opwright.runtime.calls import check
from opwright.runtime.dtypes import DType, float32

__all__ = ["CausalLM", "from_config", "from_pretrained"]


def from_config(config: Mapping[str, Any]) -> CausalLM:
    """A model with random weights. A setting that is not implemented is refused by name."""
    model = CausalLM(parse_config(config), float32)
    model._randomise()
    return model


def from_pretrained(
    name_or_path: str | os.PathLike[str], *, dtype: DType | None = float32, revision: str | None = None
) -> CausalLM:
    """A model from a folder or a hub id, in evaluation mode. An adapter's folder gives its base with the adapter on.

    `dtype` is that of the weight matrices, and None keeps them as they are stored. Activations are float32.
    """
    if dtype is not None and not check.dtype("from_pretrained", "dtype", dtype).is_floating_point:
        raise ArgumentTypeError(f"from_pretrained: dtype must be a float or None (got {dtype})")
    source = Source(name_or_path, revision)
    if source.find("config.json") or not (adapter := source.find(adapters.CONFIG)):
        return _load(source, dtype)
    base = read_json(adapter).get("base_model_name_or_path")
    if not isinstance(base, str) or not base:
        raise InputFileError(f"{adapter}: it names no base model; load that, and then the adapter")
    model = _load(Source(base), dtype)
    adapters.load(model, source)
    return model


def _load(source: Source, dtype: DType | None) -> CausalLM:
    path = source.file("config.json")
    config = parse_config(read_json(path), str(path))
    stored = pretrained.find_tensors(source, config)
    config = dataclasses.replace(
        config, tie_word_embeddings=config.tie_word_embeddings and "lm_head.weight" not in stored
    )
    kinds = {item.dtype for item in stored.values() if len(item.shape) > 1}
    model = CausalLM(config, dtype or (kinds.pop() if len(kinds) == 1 else float32))
    tensor_files.fill(pretrained.weights_of(model), stored, source)
    model.name_or_path, model.generation_config = source.lasting_name, source.settings("generation_config.json")
    return model.eval()
