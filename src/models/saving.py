"""Writes a model in Hugging Face's layout."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Mapping
from pathlib import Path

from safetensors import numpy as safetensors

from opwright.errors import InputFileError
from opwright.generated.tensor import Tensor
from opwright.models.config import Config


def save(folder: Path, config: Config, weights: Mapping[str, Tensor]) -> None:
    """Each file appears whole or not at all."""
    arrays = {name: tensor.numpy() for name, tensor in weights.items()}
    settings = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", **dataclasses.asdict(config)}
    files = {
        "model.safetensors": safetensors.save(arrays, {"format": "pt"}),
        "config.json": (json.dumps(settings, indent=2) + "\n").encode(),
    }
    for name, data in files.items():
        temporary = folder / f".{name}.{os.getpid()}.tmp"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            try:
                temporary.write_bytes(data)
                temporary.replace(folder / name)
            finally:
                temporary.unlink(missing_ok=True)
        except OSError as error:
            raise InputFileError(f"cannot write {folder / name}: {error.strerror}") from None
