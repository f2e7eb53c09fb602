"""`opwright.save` and `opwright.load`: tensors inside plain Python containers, as one safetensors file."""

from __future__ import annotations

import contextlib
import io
import json
import math
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from opwright._files import replacing
from opwright.errors import ArgumentTypeError, InputFileError, LimitError
from opwright.generated.tensor import Tensor
from opwright.models import tensor_files
from opwright.models.tensor_files import Contents, Stored
from opwright.runtime.dtypes import bool_
from opwright.runtime.tensor import from_host

_VERSION_KEY, _VERSION, _OUTLINE_KEY = "opwright.save", "1", "outline"
_MAX_DEPTH = 64
_MAX_OUTLINE = 40 << 20  # quoting can double it, and safetensors refuses a header of 100 MB
_HOST_TYPES = {"BOOL": "?", "I32": "<i4", "I64": "<i8", "F64": "<f8"}
_Path = str | os.PathLike[str]
_Plain = None | bool | int | float | str


def _contents(tensor: Tensor) -> Contents:
    if tensor.dtype.is_floating_point:
        return tensor_files.contents(tensor)
    code, itemsize = ("BOOL", 1) if tensor.dtype is bool_ else ("I32", 4)
    return Contents(code, tensor.shape, tensor.numel() * itemsize, lambda: [tensor.numpy().tobytes()])


class _Outliner:
    """Describes a value in JSON, where anything but a plain value is a list that begins with its kind."""

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self._names: dict[int, str] = {}

    def outline(self, value: object, path: tuple[object, ...]) -> Any:
        if len(path) > _MAX_DEPTH:
            raise LimitError(f"save: the value holds itself, or is nested more than {_MAX_DEPTH} deep")
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, _Plain):
            return value
        if isinstance(value, Tensor):
            return ["tensor", self._name(value, path), value.requires_grad]
        if isinstance(value, Mapping):
            pairs = ([self.outline(key, (*path, key)), self.outline(item, (*path, key))] for key, item in value.items())
            return ["dict", *pairs]
        if isinstance(value, list) or type(value) is tuple:
            kind = "list" if isinstance(value, list) else "tuple"
            return [kind, *(self.outline(item, (*path, index)) for index, item in enumerate(value))]
        where = "".join(f"[{step!r}]" for step in path)
        remedy = "its state_dict()" if hasattr(value, "state_dict") else "tensors, numbers and text in dicts or lists"
        raise ArgumentTypeError(f"save: obj{where} is a {type(value).__name__}, and nothing is pickled; save {remedy}")

    def _name(self, tensor: Tensor, path: tuple[object, ...]) -> str:
        if id(tensor) not in self._names:
            name = ".".join(map(str, path)).encode(errors="replace").decode() or "tensor"
            while name in self.tensors or name == "__metadata__":
                name += "_"
            self.tensors[name], self._names[id(tensor)] = tensor, name
        return self._names[id(tensor)]


def _check_file(op: str, f: object, method: str) -> None:
    if not isinstance(f, str | os.PathLike) and (not hasattr(f, method) or isinstance(f, io.TextIOBase)):
        raise ArgumentTypeError(
            f"{op}: f must be a path, or a file that is open in binary mode (got {type(f).__name__})"
        )


def save(obj: object, f: _Path | IO[bytes]) -> None:
    """Write a tensor, a state dict, or any dicts, lists and tuples of tensors, numbers, text and None.

    Given a path, the file appears whole or not at all. A state dict's tensors keep their names, so other libraries
    can read it.
    """
    _check_file("save", f, "write")
    outliner = _Outliner()
    outline = json.dumps(outliner.outline(obj, ()), separators=(",", ":"))
    if len(outline) > _MAX_OUTLINE:
        raise LimitError(f"save: what is not a tensor may take {_MAX_OUTLINE >> 20} MiB; put long lists in tensors")
    tensors = {name: _contents(tensor) for name, tensor in outliner.tensors.items()}
    with replacing(Path(f)) if isinstance(f, str | os.PathLike) else contextlib.nullcontext(f) as file:
        tensor_files.write_to(file, tensors, {_VERSION_KEY: _VERSION, _OUTLINE_KEY: outline})


def _tensor(stored: Stored) -> Tensor:
    if stored.code not in _HOST_TYPES:
        return stored.load()
    values = np.fromfile(stored.path, _HOST_TYPES[stored.code], math.prod(stored.shape), offset=stored.start)
    return from_host(Tensor, values.reshape(stored.shape))


def _build(outline: Any, tensors: Mapping[str, Tensor]) -> Any:
    match outline:
        case ["tensor", str(name), bool(requires_grad)]:
            return tensors[name].requires_grad_(requires_grad)
        case ["dict", *pairs]:
            return {_build(key, tensors): _build(item, tensors) for key, item in pairs}
        case ["list" | "tuple" as kind, *items]:
            return (list if kind == "list" else tuple)(_build(item, tensors) for item in items)
    if not isinstance(outline, _Plain):
        raise ValueError("an unknown kind of value")
    return outline


def load(f: _Path | IO[bytes], map_location: object = None, *, weights_only: bool = True) -> Any:
    """What `save` wrote; or any other safetensors file, as a dict of its tensors.

    There is one device, and no file can run code, so `map_location` and `weights_only` have nothing to change.
    """
    _check_file("load", f, "read")
    if isinstance(f, str | os.PathLike):
        return _load(Path(f))
    with tempfile.TemporaryDirectory() as folder:  # safetensors checks only what has a path
        path = Path(folder, "copy")
        with path.open("wb") as file:
            shutil.copyfileobj(f, file)
        try:
            return _load(path)
        except InputFileError as error:
            raise InputFileError(str(error).replace(str(path), str(getattr(f, "name", "the open file")))) from None


def _load(path: Path) -> Any:
    stored, metadata = tensor_files.read(path)
    if metadata.get(_VERSION_KEY, _VERSION) != _VERSION:
        raise InputFileError(f"{path}: its format is {metadata[_VERSION_KEY]!r}, which needs a later opwright")
    tensors = {name: _tensor(item) for name, item in stored.items()}
    if _VERSION_KEY not in metadata:
        return tensors
    try:
        return _build(json.loads(metadata[_OUTLINE_KEY]), tensors)
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise InputFileError(f"{path}: its outline is damaged ({error!r})") from None
