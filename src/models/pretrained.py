"""A model's weights in Hugging Face's layout."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from opwright._files import write_json
from opwright.errors import InputFileError
from opwright.generated.tensor import Tensor
from opwright.models import bitsandbytes_files, layout, mxfp4_files, sampling, saving, tensor_files
from opwright.models.config import Config
from opwright.models.families import FAMILIES, parse_config
from opwright.models.language_model import LanguageModel
from opwright.models.layout import HEAD
from opwright.models.source import Source, read_settings
from opwright.models.tensor_files import Contents, Stored

CONFIG = "config.json"
SHARD_SIZE = 5_000_000_000
_SINGLE, _INDEX = "model.safetensors", "model.safetensors.index.json"


def has_model(source: Source) -> bool:
    return bool(source.find(CONFIG) and (source.find(_SINGLE) or source.find(_INDEX)))


def all_tensors(source: Source, config: Config) -> dict[str, Stored]:
    transposed = FAMILIES[config.model_type].transposed
    if source.gguf:
        return source.gguf.tensors(config)
    return bitsandbytes_files.joined(mxfp4_files.joined(_safetensors(source)), transposed)


def _safetensors(source: Source) -> dict[str, Stored]:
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


def find_tensors(tensors: Mapping[str, Stored], config: Config) -> dict[str, Stored]:
    """By the names of a state dict. A tied head is left out, unless the checkpoint has one that differs."""
    stored, table = layout.text_model(tensors, config), layout.state_name(config, "model.embed_tokens.weight")
    if config.tie_word_embeddings and HEAD in stored:
        embedding = stored.setdefault(table, stored[HEAD])
        if np.array_equal(embedding.bits(), stored[HEAD].bits()):
            del stored[HEAD]
    return stored


def weights_of(model: LanguageModel) -> dict[str, Tensor]:
    """Without those of an adapter."""
    weights = {name: tensor for name, tensor in model.state_dict().items() if ".lora_" not in name}
    if model.lm_head.weight is model.model.embed_tokens.weight:
        return {name: tensor for name, tensor in weights.items() if not name.startswith(HEAD)}
    return weights


def holds(source: Source, model: LanguageModel) -> bool:
    """Whether it has the config and the weights that are under the adapter, once rounded to their dtypes."""
    config = parse_config(source.settings(CONFIG), str(source))
    stored, weights = find_tensors(all_tensors(source, config), config), weights_of(model)
    if dataclasses.replace(config, tie_word_embeddings=model.config.tie_word_embeddings) != model.config:
        return False
    return stored.keys() == weights.keys() and all(
        np.array_equal(stored[name].load().to(tensor.dtype), tensor) for name, tensor in weights.items()
    )


def save(model: LanguageModel, folder: Path, max_shard_size: int) -> None:
    model._check_layout("save_pretrained")
    write(model, model._layout.arrange(model.config, weights_of(model)), folder, max_shard_size)
    if model._writes() != model._stored_writes:  # so an adapter that is added later has this folder for its base
        model._stored_in(str(folder.resolve()))


def write(model: LanguageModel, tensors: Mapping[str, Contents], folder: Path, max_shard_size: int) -> None:
    """These tensors, with the model's settings."""
    shards: list[dict[str, Contents]] = []
    room = -1
    for name, item in tensors.items():
        if item.size > room:
            shards.append({})
            room = max_shard_size
        shards[-1][name] = item
        room -= item.size
    count = len(shards)
    files = [_SINGLE] if count == 1 else [f"model-{n:05d}-of-{count:05d}.safetensors" for n in range(1, count + 1)]
    dtype = model.model.embed_tokens.weight.dtype.name
    stated = {"tie_word_embeddings": HEAD not in weights_of(model), "dtype": dtype, "torch_dtype": dtype}
    settings = {**model.config.given, **stated}
    if model.config.tower:
        settings["text_config"] = {**settings["text_config"], **stated}
    with saving.together(folder, [_SINGLE, _INDEX, "model-?????-of-?????.safetensors", sampling.FILE]) as stage:
        write_json(stage / CONFIG, settings)
        for file, data in model._layout.files.items():
            (stage / file).write_bytes(data)
        if model.generation_config:
            write_json(stage / sampling.FILE, model.generation_config)
        for file, shard in zip(files, shards, strict=True):
            tensor_files.write(stage / file, shard)
        if count > 1:
            places = {name: file for file, shard in zip(files, shards, strict=True) for name in shard}
            size = sum(item.size for item in tensors.values())
            write_json(stage / _INDEX, {"metadata": {"total_size": size}, "weight_map": places})
