"""A LoRA adapter as a GGUF file, for llama.cpp's `--lora`."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from opwright._files import optional_package, replacing
from opwright.errors import InputFileError
from opwright.models.config import Config
from opwright.models.gguf.architectures import ARCHITECTURES
from opwright.models.tensor_files import Stored
from opwright.runtime.tensor import host


def write_adapter(path: Path, stored: Mapping[str, Stored], rank: int, alpha: float, config: Config) -> None:
    """`stored` has names such as `model.layers.0.mlp.up_proj.lora_A.weight`. The file appears whole or not at all."""
    library = optional_package("gguf", "gguf", "writing a GGUF file")
    name = next((name for name, x in ARCHITECTURES.items() if config.model_type in x.model_types), None)
    if name is None:
        raise InputFileError(f"an adapter for {config.model_type} cannot be written as GGUF; `opwright merge` it")
    architecture, tensors = ARCHITECTURES[name], {}
    known = [f"blk.{layer}.{part}.weight" for layer in range(config.num_hidden_layers) for part in architecture.layer]
    bases = {architecture.checkpoint_name(base).removesuffix(".weight"): base for base in known}
    for own, item in stored.items():
        module, _, side = own.removesuffix(".weight").rpartition(".lora_")
        if module not in bases or not {f"{module}.lora_{x}.weight" for x in "AB"} <= stored.keys():
            raise InputFileError(f"{item.path}: {item.name} is not one of a projection's two matrices")
        if len(item.shape) != 2 or item.shape[side == "B"] != rank:
            raise InputFileError(f"{item.path}: {item.name} is {list(item.shape)}, and the rank is {rank}")
        matrix = host.decode(item.bits().reshape(-1).view(np.uint8).data, item.dtype).astype(np.float32)
        if side == "B" and (head := architecture.paired_head(bases[module], config)):
            matrix = matrix.reshape(-1, 2, head // 2, rank).swapaxes(1, 2)
        tensors[f"{bases[module]}.lora_{side.lower()}"] = matrix.reshape(item.shape)
    with tempfile.TemporaryDirectory() as folder:
        writer = library.GGUFWriter(draft := Path(folder, "adapter.gguf"), name)
        writer.add_type("adapter")
        writer.add_string("adapter.type", "lora")
        writer.add_float32("adapter.lora.alpha", alpha)
        for key, matrix in tensors.items():
            writer.add_tensor(key, matrix)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        with draft.open("rb") as written, replacing(path) as file:
            shutil.copyfileobj(written, file)
