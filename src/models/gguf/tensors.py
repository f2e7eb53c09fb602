"""A GGUF file's tensors, as a Hugging Face checkpoint would have them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opwright.composites.quantized import Quantized
from opwright.errors import InputFileError
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.models.gguf import blocks
from opwright.models.gguf.architectures import Conversion
from opwright.models.tensor_files import Stored
from opwright.runtime.dtypes import DType, bfloat16, float16, float32, int32
from opwright.runtime.tensor import from_host, upload

PLAIN = ("F32", "F16", "BF16")


@dataclass(frozen=True, eq=False)
class StoredTensor(Stored):
    conversion: Conversion = field(default_factory=Conversion)
    held: tuple[int, ...] = ()
    """The shape in the file, if it is converted."""
    up: StoredTensor | None = None
    """For the experts' gates: their up projections, which a checkpoint has in the same stack."""

    def converted(self, conversion: Conversion, up: StoredTensor | None) -> StoredTensor:
        if not up and all(step is None or step is False for step in conversion):
            return self
        shape = list(self.shape)
        if up:
            if (up.shape, up.code) != (self.shape, self.code) or len(shape) < 2:
                raise InputFileError(f"{self.path}: {self.name} and {up.name} must have one type and one shape")
            shape[1] *= 2
        if conversion.turned:
            shape[-2:] = shape[-1], shape[-2]
        if conversion.new_axis is not None:
            shape.insert(conversion.new_axis, 1)
        return replace(self, shape=tuple(shape), conversion=conversion, held=self.shape, up=up)

    @property
    def format(self) -> str | None:
        """Blocks cannot have their columns reordered."""
        return None if self.code in PLAIN or self.conversion.columns is not None else self.code.lower()

    @property
    def dtype(self) -> DType:
        return super().dtype if self.code in PLAIN else float32 if self.format else float16

    def _bytes(self) -> NDArray[Any]:
        """The last axis has an element's bytes, or a quantised row's."""
        held = self.held or self.shape
        if self.columns:
            if self.code not in PLAIN and held[1] % blocks.LAYOUTS[self.code].weights:
                raise InputFileError(f"{self.path}: each layer's share of {self.name} must be whole blocks")
            whole = np.memmap(self.path, np.uint8, "r", self.start, self.size).reshape(held[0], self.columns[1], -1)
            data = np.array(whole[:, self.columns[0]])
        else:
            data = np.fromfile(self.path, np.uint8, self.size, offset=self.start)
        data = data.reshape(*(held if self.code in PLAIN else held[:-1]), -1)
        if self.up:
            data = np.stack([data, self.up._bytes()], 1 + self.conversion.interleaved).reshape(
                len(data), -1, *data.shape[2:]
            )
        return data if self.conversion.rows is None else data[self.conversion.rows]

    def bits(self) -> NDArray[Any]:
        data = self._bytes()
        if self.code not in PLAIN:
            return data
        words = data.view(f"<u{self.dtype.itemsize}")[..., 0]
        return np.ascontiguousarray(words.swapaxes(-1, -2) if self.conversion.turned else words).reshape(self.shape)

    def quantized(self) -> Quantized:
        values, scales = blocks.planes(self.bits(), self.code)
        halves = upload(Tensor, scales, bfloat16 if self.code == "MXFP4" else float16)
        return Quantized(upload(Tensor, values, int32), halves, self.code.lower(), self.conversion.turned)

    def load(self) -> Tensor:
        tensor = super().load() if self.code in PLAIN else self.quantized().dequantize().reshape(self.shape)
        if self.conversion.columns is not None:
            tensor = ops.index_select(tensor, 1, from_host(Tensor, self.conversion.columns))
        return self.conversion.values(tensor.to(float32)) if self.conversion.values else tensor

    def slices(self) -> Iterator[tuple[slice, Stored]]:
        return iter([(slice(None), self)]) if self.held else super().slices()
