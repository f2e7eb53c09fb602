"""Safetensors files, a tensor at a time.

The library checks a file. The bytes are moved here, because its NumPy interface has no bfloat16 and writes a whole
model from memory.
"""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from numpy.typing import NDArray

from opwright._files import replacing
from opwright.errors import InputFileError
from opwright.generated.tensor import Tensor
from opwright.runtime.dtypes import DType, bfloat16, float16, float32
from opwright.runtime.tensor import host, synchronize, upload

_CODES = {float32: "F32", float16: "F16", bfloat16: "BF16"}


@dataclass(frozen=True)
class Stored:
    """A tensor that is still in its file."""

    path: Path
    name: str
    code: str
    shape: tuple[int, ...]
    start: int

    @property
    def dtype(self) -> DType:
        for dtype, code in _CODES.items():
            if code == self.code:
                return dtype
        raise InputFileError(
            f"{self.path}: {self.name} is {self.code}; only {', '.join(_CODES.values())} are supported"
        )

    def bits(self) -> NDArray[Any]:
        words = np.fromfile(self.path, f"<u{self.dtype.itemsize}", math.prod(self.shape), offset=self.start)
        return words.reshape(self.shape)

    def load(self) -> Tensor:
        return upload(Tensor, self.bits(), self.dtype)


def read(path: Path) -> tuple[dict[str, Stored], dict[str, str]]:
    """A file's tensors and its metadata."""
    try:
        with path.open("rb") as file, safetensors.safe_open(path, "numpy"):
            size = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(size))
    except OSError as error:
        raise InputFileError(f"cannot read {path}: {error.strerror or error}") from None
    except safetensors.SafetensorError as error:
        raise InputFileError(f"{path}: truncated, or not a safetensors file ({error})") from None
    metadata = header.pop("__metadata__", None) or {}
    return {
        name: Stored(path, name, item["dtype"], tuple(item["shape"]), 8 + size + item["data_offsets"][0])
        for name, item in header.items()
    }, metadata


def size_of(tensor: Tensor) -> int:
    return tensor.numel() * tensor.dtype.itemsize


def write(path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, str] | None = None) -> None:
    """The file appears whole or not at all."""
    ordered = sorted(tensors.items(), key=lambda item: -item[1].dtype.itemsize)  # so that each one is aligned
    header: dict[str, Any] = {"__metadata__": {"format": "pt", **(metadata or {})}}
    end = 0
    for name, tensor in ordered:
        start, end = end, end + size_of(tensor)
        header[name] = {"dtype": _CODES[tensor.dtype], "shape": tensor.shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    with replacing(path) as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for _, tensor in ordered:
            file.write(host.encode(tensor.numpy(), tensor.dtype)[0].reshape(-1).view(np.uint8).data)


def fill(targets: Mapping[str, Tensor], stored: Mapping[str, Stored], where: object) -> None:
    """Copy each stored tensor into the target of its name. If any is missing, spare or misshapen, none is copied."""
    faults = {
        "missing": [name for name in targets if name not in stored],
        "unexpected": [name for name in stored if name not in targets],
        "of the wrong shape": [
            f"{name} is {list(stored[name].shape)}, not {list(target.shape)}"
            for name, target in targets.items()
            if name in stored and stored[name].shape != target.shape
        ],
    }
    found = [f"{len(names)} {kind} ({names[0]}{', ...' * (len(names) > 1)})" for kind, names in faults.items() if names]
    if found:
        raise InputFileError(f"{where}: its tensors do not fit the model: {'; '.join(found)}")
    for item in stored.values():
        _ = item.dtype
    for name, target in targets.items():
        target.copy_(stored[name].load())
        if size_of(target) > 1 << 20:
            synchronize()  # or the driver holds a second copy of the whole model
