"""A model's weights in Hugging Face's layout."""

from __future__ import annotations

import dataclasses
import re
from pathlib import Path

import numpy as np

from opwright._files import write_json
from opwright.errors import InputFileError
from opwright.generated.tensor import Tensor
from opwright.models import sampling, saving, tensor_files
from opwright.models.config import Config
from opwright.models.families import FAMILIES, parse_config
from opwright.models.language_model import LanguageModel
from opwright.models.source import Source, read_settings
from opwright.models.tensor_files import Stored

CONFIG = "config.json"
_SINGLE, _INDEX, _HEAD = "model.safetensors", "model.safetensors.index.json", "lm_head.weight"
_DERIVED = re.compile(r".*\.(attn\.(masked_)?bias|rotary_emb\.inv_freq)")  # buffers that old checkpoints carry


def has_model(source: Source) -> bool:
    return bool(source.find(CONFIG) and (source.find(_SINGLE) or source.find(_INDEX)))


def _all_tensors(source: Source) -> dict[str, Stored]:
    if path := source.find(_SINGLE):
        return tensor_files.read(path)[0]
    if not (index := source.find(_INDEX)):
        raise source.lacks(_SINGLE, "pickled weights such as pytorch_model.bin are never loaded")
    places = read_settings(index).get("weight_map")
    if not isinstance(places, dict) or not all(isinstance(x, str) and Path(x).name == x for x in places.values()):
        raise InputFileError(f"{index}: weight_map must give each tensor's file, in the same folder")
    shards = {file: tensor_files.read(source.file(file))[0] for file in sorted(set(places.values()))}
    for name, file in places.items():
        if name not in shards[file]:
            raise InputFileError(f"{index}: it places {name} in {file}, which does not hold it")
    return {name: shards[file][name] for name, file in places.items()}


def find_tensors(source: Source, config: Config) -> dict[str, Stored]:
    """By the names of a state dict. A tied head is left out, unless the checkpoint has one that differs."""
    body, table = map(FAMILIES[config.model_type].checkpoint_name, ("model.", "model.embed_tokens.weight"))
    stored = {
        name if name.startswith(body) or name == _HEAD else body + name: item
        for name, item in _all_tensors(source).items()
        if not _DERIVED.fullmatch(name)
    }
    if config.tie_word_embeddings and _HEAD in stored:
        embedding = stored.setdefault(table, stored[_HEAD])
        if np.array_equal(embedding.bits(), stored[_HEAD].bits()):
            del stored[_HEAD]
    return stored


def weights_of(model: LanguageModel) -> dict[str, Tensor]:
    """Without those of an adapter."""
    weights = {name: tensor for name, tensor in model.state_dict().items() if ".lora_" not in name}
    if model.lm_head.weight is model.model.embed_tokens.weight:
        del weights[_HEAD]
    return weights


def holds(source: Source, model: LanguageModel) -> bool:
    """Whether it has the config and the weights that are under the adapter, once rounded to their dtypes."""
    config = parse_config(source.settings(CONFIG), str(source))
    stored, weights = find_tensors(source, config), weights_of(model)
    if dataclasses.replace(config, tie_word_embeddings=model.config.tie_word_embeddings) != model.config:
        return False
    return stored.keys() == weights.keys() and all(
        np.array_equal(stored[name].load().to(tensor.dtype), tensor) for name, tensor in weights.items()
    )


def save(model: LanguageModel, folder: Path, max_shard_size: int) -> None:
    model._check_layout("save_pretrained")
    weights = weights_of(model)
    shards: list[dict[str, Tensor]] = []
    room = -1
    for name, tensor in weights.items():
        if tensor_files.size_of(tensor) > room:
            shards.append({})
            room = max_shard_size
        shards[-1][name] = tensor
        room -= tensor_files.size_of(tensor)
    count = len(shards)
    files = [_SINGLE] if count == 1 else [f"model-{n:05d}-of-{count:05d}.safetensors" for n in range(1, count + 1)]
    dtype = model.model.embed_tokens.weight.dtype.name
    settings = {**model.config.given, "tie_word_embeddings": _HEAD not in weights, "dtype": dtype, "torch_dtype": dtype}
    with saving.together(folder, [_SINGLE, _INDEX, "model-?????-of-?????.safetensors", sampling.FILE]) as stage:
        write_json(stage / CONFIG, settings)
        if model.generation_config:
            write_json(stage / sampling.FILE, model.generation_config)
        for file, shard in zip(files, shards, strict=True):
            tensor_files.write(stage / file, shard)
        if count > 1:
            places = {name: file for file, shard in zip(files, shards, strict=True) for name in shard}
            size = sum(map(tensor_files.size_of, weights.values()))
            write_json(stage / _INDEX, {"metadata": {"total_size": size}, "weight_map": places})
    if model._writes() != model._stored_writes:  # so an adapter that is added later has this folder for its base
        model._stored_in(str(folder.resolve()))
