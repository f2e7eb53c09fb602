"""Safetensors files, a tensor at a time.

The library checks a file. The bytes are moved here, because its NumPy interface has no bfloat16 and writes a whole
model from memory.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import safetensors
from numpy.typing import NDArray

from opwright._files import replacing
from opwright._signals import passing_on_signals
from opwright.composites.quantized import Quantized
from opwright.errors import InputFileError
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.dtypes import DType, bfloat16, float16, float32
from opwright.runtime.tensor import host, synchronize, upload

CODES = {float32: "F32", float16: "F16", bfloat16: "BF16"}
_ROWS_AT_ONCE = 4096
_BYTES_AT_ONCE = 1 << 26


@dataclass(frozen=True)
class Contents:
    """A tensor as a file will hold it. `chunks` gives its `size` bytes."""

    code: str
    shape: tuple[int, ...]
    size: int
    chunks: Callable[[], Iterable[bytes | memoryview]]


@dataclass(frozen=True)
class Stored:
    """A tensor that is still in its file."""

    path: Path
    name: str
    code: str
    shape: tuple[int, ...]
    start: int
    size: int = field(default=0, kw_only=True)
    """In bytes."""
    columns: tuple[int, int] | None = field(default=None, kw_only=True)
    """`(i, n)` for the i-th of n matrices that lie side by side in one."""

    @property
    def dtype(self) -> DType:
        for dtype, code in CODES.items():
            if code == self.code:
                return dtype
        raise InputFileError(f"{self.path}: {self.name} is {self.code}; only {', '.join(CODES.values())} are supported")

    def bits(self) -> NDArray[Any]:
        if self.columns:
            shape = self.shape[0], self.columns[1], self.shape[1]
            return np.array(
                np.memmap(self.path, f"<u{self.dtype.itemsize}", "r", self.start, shape)[:, self.columns[0]]
            )
        words = np.fromfile(self.path, f"<u{self.dtype.itemsize}", math.prod(self.shape), offset=self.start)
        return words.reshape(self.shape)

    def load(self) -> Tensor:
        return upload(Tensor, self.bits(), self.dtype)

    @property
    def format(self) -> str | None:
        """That of `quantized`, if the file holds it so. `load` then unpacks it."""
        return None

    def quantized(self) -> Quantized:
        raise NotImplementedError

    def slices(self) -> Iterator[tuple[slice, Stored]]:
        """Runs of its rows, each small enough for the host to hold."""
        if self.columns or self.size <= _BYTES_AT_ONCE:
            yield slice(None), self
            return
        each = self.size // self.shape[0]
        step = max(_BYTES_AT_ONCE // each, 1)
        for first in range(0, self.shape[0], step):
            count = min(step, self.shape[0] - first)
            run = replace(self, shape=(count, *self.shape[1:]), start=self.start + first * each, size=count * each)
            yield slice(first, first + count), run

    def contents(self) -> Contents:
        """Whatever its dtype, in the host's memory."""
        data = np.fromfile(self.path, np.uint8, self.size, offset=self.start).data
        return Contents(self.code, self.shape, self.size, lambda: [data])


@passing_on_signals()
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
    tensors = {}
    for name, item in header.items():
        start, end = item["data_offsets"]
        tensors[name] = Stored(path, name, item["dtype"], tuple(item["shape"]), 8 + size + start, size=end - start)
    return tensors, metadata


def size_of(tensor: Tensor) -> int:
    return tensor.numel() * tensor.dtype.itemsize


def _bytes(tensor: Tensor) -> memoryview:
    return host.encode(tensor.numpy(), tensor.dtype)[0].reshape(-1).view(np.uint8).data


def contents(tensor: Tensor) -> Contents:
    return Contents(CODES[tensor.dtype], tensor.shape, size_of(tensor), lambda: [_bytes(tensor)])


def side_by_side(pieces: Sequence[Tensor]) -> Contents:
    """One matrix of several, which is never whole on the device."""
    first = pieces[0]

    def chunks() -> Iterable[memoryview]:
        for rows in zip(*(piece.split(_ROWS_AT_ONCE) for piece in pieces), strict=True):
            yield _bytes(ops.cat(rows, 1).to(first.dtype))

    shape = len(first), first.shape[1] * len(pieces)
    return Contents(CODES[first.dtype], shape, size_of(first) * len(pieces), chunks)


def write(path: Path, tensors: Mapping[str, Tensor | Contents], metadata: Mapping[str, str] | None = None) -> None:
    """The file appears whole or not at all."""
    with replacing(path) as file:
        write_to(file, tensors, metadata)


def write_to(file: IO[bytes], tensors: Mapping[str, Tensor | Contents], metadata: Mapping[str, str] | None) -> None:
    items = {name: item if isinstance(item, Contents) else contents(item) for name, item in tensors.items()}
    # The widest elements go first, so that each tensor is aligned.
    ordered = sorted(items.items(), key=lambda pair: -(pair[1].size // max(math.prod(pair[1].shape), 1)))
    header: dict[str, Any] = {"__metadata__": {"format": "pt", **(metadata or {})}}
    end = 0
    for name, item in ordered:
        start, end = end, end + item.size
        header[name] = {"dtype": item.code, "shape": item.shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    file.write(len(text).to_bytes(8, "little") + text)
    for _, item in ordered:
        file.writelines(item.chunks())


def check(targets: Mapping[str, Tensor], stored: Mapping[str, Stored], where: object) -> None:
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


def fill(targets: Mapping[str, Tensor], stored: Mapping[str, Stored], where: object) -> None:
    """Copy each stored tensor into the target of its name. If any is missing, spare or misshapen, none is copied."""
    check(targets, stored, where)
    for name, target in targets.items():
        for rows, item in stored[name].slices():
            (target[rows] if target.ndim else target).copy_(item.load())
            if size_of(target) > 1 << 20:
                synchronize()  # or the driver holds a second copy of the whole model
