"""Checkpoints whose experts are in MXFP4, as gpt-oss's are."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opwright.composites.quantized import Quantized
from opwright.errors import InputFileError
from opwright.generated.tensor import Tensor
from opwright.models.gguf.blocks import mxfp4_scales
from opwright.models.tensor_files import Stored
from opwright.runtime.dtypes import DType, bfloat16, int32
from opwright.runtime.tensor import upload

_BLOCK = 32


def _bytes(item: Stored) -> NDArray[Any]:
    return np.fromfile(item.path, np.uint8, item.size, offset=item.start).reshape(item.shape)


@dataclass(frozen=True)
class _Stack(Stored):
    """`shape` is `[experts, in, out]`, as a plain checkpoint has it. The blocks run along `in`."""

    blocks: Stored
    exponents: Stored

    @property
    def format(self) -> str:
        return "mxfp4"

    @property
    def dtype(self) -> DType:
        return bfloat16

    def quantized(self) -> Quantized:
        words = _bytes(self.blocks).view("<i4").reshape(*self.blocks.shape[:2], -1)
        scales = upload(Tensor, mxfp4_scales(_bytes(self.exponents)), bfloat16)
        return Quantized(upload(Tensor, words, int32), scales, self.format, transposed=True)

    def load(self) -> Tensor:
        return self.quantized().dequantize()


def joined(stored: Mapping[str, Stored]) -> dict[str, Stored]:
    """The tensors, with each stack's `_blocks` and `_scales` as one."""
    found = dict(stored)
    for name in (name.removesuffix("_blocks") for name in stored if name.endswith("_proj_blocks")):
        blocks, exponents = found.pop(f"{name}_blocks"), found.pop(f"{name}_scales", None)
        if (
            exponents is None
            or (blocks.code, exponents.code, len(exponents.shape)) != ("U8", "U8", 3)
            or blocks.shape != (*exponents.shape, _BLOCK // 2)
        ):
            message = f"{name}_blocks and {name}_scales must be U8, of [experts, rows, blocks] and 16 or 1 for each"
            raise InputFileError(f"{blocks.path}: {message}")
        experts, rows, count = exponents.shape
        found[name] = _Stack(blocks.path, name, "MXFP4", (experts, _BLOCK * count, rows), 0, blocks, exponents)
    return found
