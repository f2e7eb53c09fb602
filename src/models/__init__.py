"""Language models from Hugging Face configs and checkpoints. `families/` has a file for each kind."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from opwright.errors import ArgumentTypeError
from opwright.models import loading, tokenizer
from opwright.models.causal_lm import CausalLM
from opwright.models.families import parse_config
from opwright.models.source import Source
from opwright.models.tokenizer import Tokenizer
from opwright.runtime.calls import check
from opwright.runtime.dtypes import DType, float32

__all__ = ["CausalLM", "Tokenizer", "from_config", "from_pretrained", "load_tokenizer"]


def from_config(config: Mapping[str, Any]) -> CausalLM:
    """A model with random weights. A setting that is not implemented is refused by name.

    Of a config with a vision tower, it builds the text model alone.
    """
    parsed = parse_config(config)
    if parsed.tower:
        parsed = parse_config({**parsed.given["text_config"], "tie_word_embeddings": parsed.tie_word_embeddings})
    model = CausalLM(parsed, float32)
    model._randomise()
    return model


def from_pretrained(
    name_or_path: str | os.PathLike[str],
    *,
    dtype: DType | None = float32,
    revision: str | None = None,
    quantize: str | None = None,
) -> CausalLM:
    """A model from a folder, a GGUF file or a hub id, in evaluation mode. An adapter is put on its base.

    `dtype` is that of the weight matrices, and None keeps them as they are stored. Activations are float32.

    `quantize="nf4"` packs the layers' projections as they load, and "none" unpacks a file's quantised weights. By
    default they are as the file has them, or as the adapter was trained. A quantised model is frozen, and its other
    matrices are not widened to float32.
    """
    if quantize is not None:
        check.choice("from_pretrained", "quantize", quantize, ("nf4", "none"))
    if dtype is not None and not check.dtype("from_pretrained", "dtype", dtype).is_floating_point:
        raise ArgumentTypeError(f"from_pretrained: dtype must be a float or None (got {dtype})")
    return loading.load(Source(name_or_path, revision), dtype, quantize=quantize)


def load_tokenizer(name_or_path: str | os.PathLike[str], *, revision: str | None = None) -> Tokenizer:
    """The tokenizer of a model, a run or an adapter, as the commands use it. No weights are loaded."""
    source = Source(name_or_path, revision)
    return tokenizer.load_tokenizer(loading.outline(source), source.name)
