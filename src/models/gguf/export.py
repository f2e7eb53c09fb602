"""A LoRA adapter as a GGUF file, for llama.cpp's `--lora`."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opwright._files import optional_package, replacing
from opwright.errors import InputFileError
from opwright.models.config import Config
from opwright.models.gguf.architectures import ARCHITECTURES, Architecture
from opwright.models.tensor_files import Stored
from opwright.runtime.tensor import host

_Pair = tuple[NDArray[Any], NDArray[Any]]
"""LoRA's A and B."""


def _pair(stored: Mapping[str, Stored], module: str, rank: int) -> _Pair:
    a, b = (stored.get(f"{module}.lora_{side}.weight") for side in "AB")
    if not (a and b and len(a.shape) == len(b.shape) == 2 and a.shape[0] == b.shape[1] == rank):
        raise InputFileError(f"{next(iter(stored.values())).path}: {module} needs a lora_A and a lora_B of rank {rank}")
    down, up = (host.decode(x.bits().reshape(-1).view(np.uint8).data, x.dtype).reshape(x.shape) for x in (a, b))
    return down.astype(np.float32), up.astype(np.float32)


def _updates(
    stored: Mapping[str, Stored], rank: int, stacks: Sequence[str], config: Config, architecture: Architecture
) -> Iterator[tuple[str, _Pair]]:
    """By the name of the tensor that each is added to."""
    layers = range(config.num_hidden_layers)
    known = [f"blk.{layer}.{part}.weight" for layer in layers for part in architecture.layer if "_exps" not in part]
    bases = {architecture.checkpoint_name(base).removesuffix(".weight"): base for base in known}
    # PEFT wraps a layer's experts once for each of their stacks, the last one outermost.
    parts = [part for part in ("down_proj", "gate_up_proj") if any(str(name).endswith(part) for name in stacks)]
    experts = {
        f"{architecture.layers}.{layer}.mlp.experts" + ".base_layer" * depth: (layer, part)
        for layer in layers
        for depth, part in enumerate(parts)
    }
    for module in dict.fromkeys(name.rpartition(".lora_")[0] or name for name in stored):
        if module in bases:
            a, b = _pair(stored, module, rank)
            rows, columns, *_ = architecture.conversion(bases[module], (len(b), a.shape[1]), config)
            yield (
                bases[module],
                (a if columns is None else a[:, columns.argsort()], b if rows is None else b[rows.argsort()]),
            )
        elif module in experts and config.mixture:
            (layer, part), count = experts[module], config.mixture.experts
            a, b = _pair(stored, module, count * rank)
            a, b = a.reshape(count, rank, -1), b.reshape(-1, rank, count).transpose(2, 0, 1)
            halves = {"down": b}
            if part == "gate_up_proj":
                interleaved = architecture.conversion("ffn_gate_exps.weight", b.shape, config).interleaved
                halves = dict(
                    zip(("gate", "up"), (b[:, ::2], b[:, 1::2]) if interleaved else np.split(b, 2, 1), strict=True)
                )
            yield from ((f"blk.{layer}.ffn_{name}_exps.weight", (a, half)) for name, half in halves.items())
        else:
            raise InputFileError(f"{next(iter(stored.values())).path}: the model's layers have no projection {module}")


def write_adapter(
    path: Path, stored: Mapping[str, Stored], rank: int, alpha: float, stacks: Sequence[str], config: Config
) -> None:
    """`stored` has names such as `model.layers.0.mlp.up_proj.lora_A.weight`, and `stacks` is PEFT's
    `target_parameters`. The file appears whole or not at all."""
    library = optional_package("gguf", "gguf", "writing a GGUF file")
    name = next((name for name, x in ARCHITECTURES.items() if config.model_type in x.model_types), None)
    if name is None:
        raise InputFileError(f"an adapter for {config.model_type} cannot be written as GGUF; `opwright merge` it")
    with tempfile.TemporaryDirectory() as folder:
        writer = library.GGUFWriter(draft := Path(folder, "adapter.gguf"), name)
        writer.add_type("adapter")
        writer.add_string("adapter.type", "lora")
        writer.add_float32("adapter.lora.alpha", alpha)
        for base, pair in _updates(stored, rank, stacks, config, ARCHITECTURES[name]):
            for side, matrix in zip("ab", pair, strict=True):
                writer.add_tensor(f"{base}.lora_{side}", np.ascontiguousarray(matrix))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        with draft.open("rb") as written, replacing(path) as file:
            shutil.copyfileobj(written, file)
