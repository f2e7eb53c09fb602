"""Gives a model quantised matrices, a piece of a stored tensor at a time, so that it is never held unpacked."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping

from opwright import nn
from opwright.composites.quantized import Quantized, Weight
from opwright.errors import InputFileError
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.models import pretrained, tensor_files
from opwright.models.language_model import LanguageModel
from opwright.models.tensor_files import Stored
from opwright.nn.weights import ByPart
from opwright.runtime.dtypes import DType, float32
from opwright.runtime.tensor import empty, synchronize, view

_Part = tuple[Tensor, Stored, str | None]
"""A view of a hollow parameter, what is stored for it, and the format that it gets."""


def fill(
    model: LanguageModel, stored: Mapping[str, Stored], quantize: str | None, dtype: DType | None, where: object
) -> None:
    """Fill a model that was made hollow, and freeze it.

    What is stored quantised stays so, and `quantize` is for the layers' other matrices. The rest get `dtype`, or if
    that is None the one that they are stored in.
    """
    targets = pretrained.weights_of(model)
    tensor_files.check(targets, stored, where)
    names = defaultdict(list)
    for name, target in targets.items():
        names[target._storage.born].append(name)
    layers, made, plain = set(model.model.layers.modules()), {}, dict(stored)
    for module in model.modules():
        for attribute, hollow in list(vars(module).items()):
            if not isinstance(hollow, nn.Parameter) or hollow.is_contiguous():
                continue
            if (key := hollow._storage.born) not in made:  # a tied head finds the embedding's
                asked = quantize if module in layers and hollow.shape[-1] % 64 == 0 else None
                usable = attribute in module._quantizable and all(_has_rows(targets[x], hollow) for x in names[key])
                parts = [(targets[x], stored[x], (stored[x].format or asked) if usable else None) for x in names[key]]
                made[key] = _weight(module, hollow, parts, dtype)
                for name, (_, _, format) in zip(names[key], parts, strict=True):
                    if format:
                        del plain[name]
            setattr(module, attribute, None)
            setattr(module, attribute, made[key])
    if quantize and len(plain) == len(stored):
        raise InputFileError(f"{where}: no projection has a multiple of 64 inputs, so none can be quantised")
    weights = pretrained.weights_of(model)
    tensor_files.fill({name: weights[name] for name in plain}, plain, where)
    model.requires_grad_(False)
    model._shapes = model._base_shapes()


def _is_turned(target: Tensor) -> bool:
    return target.strides[-1] != 0


def _has_rows(target: Tensor, hollow: Tensor) -> bool:
    """Whether a view is made of whole rows of the parameter."""
    axis = -2 if _is_turned(target) else -1
    return target.ndim > 1 and (target.shape[axis], target.strides[axis]) == (hollow.shape[-1], 0)


def _weight(module: nn.Module, hollow: Tensor, parts: list[_Part], dtype: DType | None) -> Weight | ByPart:
    if len({format for _, _, format in parts}) > 1:
        if not isinstance(module, nn.MergedLinear):
            raise InputFileError(f"{parts[0][1].path}: {parts[0][1].name} and its neighbours must have one format")
        each = [_matrix(part[0].shape, [part], dtype, part[0]._offset) for part in parts]
        return ByPart(dict(zip(module.parts, each, strict=True)))
    matrix = _matrix(hollow.shape, parts, dtype, 0)
    return nn.Parameter(matrix) if isinstance(matrix, Tensor) else matrix


def _matrix(shape: tuple[int, ...], parts: list[_Part], dtype: DType | None, first_row: int) -> Weight:
    """A quantised one is filled, and a plain one is not."""
    kinds = {item.dtype for _, item, _ in parts}
    kind, matrix = kinds.pop() if len(kinds) == 1 else float32, None
    for target, item, format in parts:
        if format is None:
            break
        for rows, piece in [(slice(None), item)] if _is_turned(target) else item.slices():
            place = target.mT if _is_turned(target) else target[rows]
            if piece.format:
                new = piece.quantized()
            else:
                loaded = piece.load().to(kind)
                new = Quantized(*ops.quantize(loaded.mT if _is_turned(target) else loaded, format), format)
            if matrix is None:
                values, scales = (empty(Tensor, (*shape[:-1], x.shape[-1]), x.dtype) for x in (new.values, new.scales))
                matrix = Quantized(values, scales, format)
            for whole, own in ((matrix.values, new.values), (matrix.scales, new.scales)):
                width = own.shape[-1]
                strides = (*(step * width for step in place.strides[:-1]), 1)
                view(Tensor, whole, own.shape, strides, (place._offset - first_row) * width).copy_(own)
            if place.numel() > 1 << 20:
                synchronize()  # or the driver holds a second copy of all that was read
    return empty(Tensor, shape, dtype or kind) if matrix is None else matrix


def matrices(model: nn.Module) -> list[Quantized]:
    """Its quantised weights, each once."""
    held = (getattr(module, name) for module in model.modules() for name in module._quantizable)
    each = (part for weight in held for part in (weight.parts.values() if isinstance(weight, ByPart) else [weight]))
    return list(dict.fromkeys(weight for weight in each if isinstance(weight, Quantized)))


def count(model: nn.Module) -> int:
    return sum(math.prod(matrix.shape) for matrix in matrices(model))
