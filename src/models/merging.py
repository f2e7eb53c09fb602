"""Writes a model with its adapter added in, without ever holding more than one projection of it."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from opwright import nn
from opwright.errors import InputFileError
from opwright.generated.tensor import Tensor
from opwright.models import adapters, layout, pretrained, tensor_files
from opwright.models.families import FAMILIES
from opwright.models.language_model import LanguageModel
from opwright.models.tensor_files import CODES, Contents, Stored
from opwright.runtime.dtypes import DType, float16, float32
from opwright.runtime.tensor import empty, host


def write(model: LanguageModel, stored: Mapping[str, Stored], folder: Path) -> None:
    """`model` is hollow but for its adapter, which this uses up. It tells the dtype of each of the `stored` weights."""
    targets, merger = pretrained.weights_of(model), _Merger(model, stored)
    tensors = {
        name: _contents(name, target.shape, target.dtype, functools.partial(merger.rows, name))
        for name, target in targets.items()
    }
    body = layout.state_name(model.config, "model.")
    for name, pieces in FAMILIES[model.config.model_type].pieces(model.config).items():
        piece, dtype = stored[body + pieces[0]], targets[body + pieces[0]].dtype
        whole = dataclasses.replace(piece, shape=(piece.shape[0], piece.shape[1] * len(pieces)), columns=None)
        for own in pieces:
            del tensors[body + own]
        tensors[body + name] = _contents(name, whole.shape, dtype, functools.partial(_rows, whole))
    pretrained.write(model, model._layout.named(model.config, tensors), folder, pretrained.SHARD_SIZE)


def _rows(item: Stored) -> Iterator[Tensor]:
    return (run.load() for _, run in item.slices())


def _contents(name: str, shape: tuple[int, ...], dtype: DType, rows: Callable[[], Iterable[Tensor]]) -> Contents:
    def chunks() -> Iterator[memoryview]:
        for run in rows():
            values = run.to(dtype).numpy()
            if dtype is float16 and np.isinf(values).any():
                raise InputFileError(f"{name} has values past the range of float16; pass --dtype bfloat16")
            yield host.encode(values, dtype)[0].reshape(-1).view(np.uint8).data

    return Contents(CODES[dtype], shape, math.prod(shape) * dtype.itemsize, chunks)


def _weighted(layer: nn.LoRALinear | nn.LoRAExperts) -> list[Any]:
    return [module for module in layer.base.modules() if isinstance(module, nn.Linear | nn.GroupedLinear)]


class _Merger:
    """One adapted layer at a time gets real weights. Its tensors, such as q, k and v, must be asked for together."""

    def __init__(self, model: LanguageModel, stored: Mapping[str, Stored]) -> None:
        self._stored, self._transposed = stored, model.model.transposed
        layers = {x.weight._storage: layer for *_, layer in adapters.attached(model) for x in _weighted(layer)}
        weights = pretrained.weights_of(model).items()
        self._layers = {name: layers[weight._storage] for name, weight in weights if weight._storage in layers}
        self._names = defaultdict(list)
        for name, layer in self._layers.items():
            self._names[layer].append(name)
        self._merged: dict[str, Tensor] = {}

    def rows(self, name: str) -> Iterable[Tensor]:
        if name not in self._layers:
            return _rows(self._stored[name])
        if name not in self._merged:
            self._merged.update(self._merge(self._layers[name]))
        return [self._merged.pop(name)]

    def _merge(self, layer: nn.LoRALinear | nn.LoRAExperts) -> dict[str, Tensor]:
        hollow = {module: module.weight for module in _weighted(layer)}
        for module, weight in hollow.items():
            module.weight = nn.Parameter(empty(Tensor, weight.shape, float32), requires_grad=False)
        real = {module.weight._storage for module in hollow}
        views = (x.mT if self._transposed else x for x in layer.base.state_dict().values() if x._storage in real)
        merged = dict(zip(self._names.pop(layer), views, strict=True))
        tensor_files.fill(merged, {name: self._stored[name] for name in merged}, "the base model")
        layer.merge()
        for module, weight in hollow.items():
            module.weight = weight
        return merged
