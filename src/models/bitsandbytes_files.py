"""Checkpoints whose matrices bitsandbytes packed in NF4."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opwright.composites.quantized import Quantized
from opwright.errors import InputFileError
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.models.config import Fields
from opwright.models.tensor_files import Contents, Stored
from opwright.runtime.dtypes import DType, float32, int32
from opwright.runtime.tensor import upload

_STATE = ".quant_state.bitsandbytes__"
_BLOCK = 64


def check_settings(settings: Fields) -> None:
    """Those of a config's `quantization_config`."""
    if settings.values.get("quant_method") != "bitsandbytes":
        raise settings.fault("this quantization_config is not supported, only NF4 and MXFP4 are", "quant_method")
    settings.only(load_in_8bit=False)
    settings.choice("bnb_4bit_quant_type", ("nf4",), "fp4")


def _bytes(item: Stored) -> NDArray[Any]:
    return np.fromfile(item.path, np.uint8, item.size, offset=item.start)


@dataclass(frozen=True)
class _Matrix(Stored):
    """Its blocks run on from one row to the next, and a byte's first weight is in its high bits."""

    turned: bool = False
    """Whether `shape` is the transpose of the one that was packed."""
    parts: Mapping[str, Stored] = field(default_factory=dict)
    state: Mapping[str, Any] = field(default_factory=dict)

    @property
    def format(self) -> str | None:
        return None if self.shape[0 if self.turned else 1] % _BLOCK else "nf4"

    @property
    def dtype(self) -> DType:
        return float32

    def bits(self) -> NDArray[Any]:
        return _bytes(self.parts["values"])

    def _scales(self) -> Tensor:
        if "nested_absmax" not in self.parts:
            return self.parts["absmax"].load()
        codes = upload(Tensor, _bytes(self.parts["absmax"]).astype(np.int32), int32)
        levels = ops.embedding(codes, self.parts["nested_quant_map"].load().view(-1, 1)).view(-1)
        outer = self.parts["nested_absmax"].load().view(-1, 1).expand(-1, self.state["nested_blocksize"])
        return ops.add(levels * outer.reshape(-1)[: len(levels)], self.state["nested_offset"])

    def _blocks(self) -> tuple[Tensor, Tensor]:
        count, packed = -(-math.prod(self.shape) // _BLOCK), self.bits()
        words = np.pad(packed << 4 | packed >> 4, (0, 32 * count - len(packed))).view("<i4")
        scales = self._scales().view(-1, 1).expand(-1, self.state["blocksize"] // _BLOCK)
        return upload(Tensor, words, int32), scales.reshape(-1)[:count].contiguous()

    def quantized(self) -> Quantized:
        values, scales = (part.view(self.shape[self.turned], -1) for part in self._blocks())
        return Quantized(values, scales, "nf4", self.turned)

    def contents(self) -> Contents:
        """Unpacked, since a saved model has no `quantization_config`."""
        matrix = self.load().numpy()
        return Contents("F32", self.shape, matrix.nbytes, lambda: [matrix.tobytes()])

    def load(self) -> Tensor:
        flat = ops.dequantize(*self._blocks(), "nf4")[: math.prod(self.shape)]
        return flat.view(self.shape[::-1]).mT if self.turned else flat.view(self.shape)


def _matrix(name: str, record: Stored, parts: Mapping[str, Stored], turned: bool) -> _Matrix:
    try:
        fields = Fields(dict(json.loads(_bytes(record).tobytes())), f"{record.path}: {record.name}")
    except (ValueError, TypeError, RecursionError):
        raise InputFileError(f"{record.path}: {record.name} is not a JSON object") from None
    fields.only(quant_type="nf4")
    shape, state = fields.integers("shape"), {"blocksize": fields.count("blocksize")}
    if len(shape) != 2 or state["blocksize"] % _BLOCK:
        raise fields.fault(f"only matrices in blocks of a multiple of {_BLOCK} are supported", "shape", "blocksize")
    count = -(-math.prod(shape) // state["blocksize"])
    sizes, nested = {"values": -(-math.prod(shape) // 2), "absmax": 4 * count}, {}
    if "nested_absmax" in parts:
        size = fields.count("nested_blocksize")
        nested = {"nested_blocksize": size, "nested_offset": fields.number("nested_offset")}
        sizes |= {"absmax": count, "nested_absmax": 4 * -(-count // size), "nested_quant_map": 1024}
    for part, size in sizes.items():
        if part not in parts or parts[part].size != size:
            raise InputFileError(f"{record.path}: {name} needs {size:,} bytes of {part} for its shape {list(shape)}")
    return _Matrix(record.path, name, "NF4", shape[::-1] if turned else shape, 0, turned, parts, state | nested)


def joined(stored: Mapping[str, Stored], transposed: bool) -> dict[str, Stored]:
    """The tensors, with each packed matrix's several as one. `transposed` is whether plain ones are `[in, out]`."""
    found = dict(stored)
    for key in [key for key in stored if _STATE in key]:
        name = key.partition(_STATE)[0]
        keys = {part: f"{name}.{part}" for part in ("absmax", "quant_map", "nested_absmax", "nested_quant_map")}
        parts = {part: found.pop(own) for part, own in (keys | {"values": name}).items() if own in found}
        found[name] = _matrix(name, found.pop(key), parts, transposed)
    return found
