"""A GGUF file, shown as the settings and the tensors that the model's Hugging Face folder would have."""

from __future__ import annotations

import functools
import math
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opwright._files import optional_package, write_json
from opwright.composites.quantized import Quantized
from opwright.errors import InputFileError
from opwright.generated.tensor import Tensor
from opwright.models.config import Config, Fields
from opwright.models.gguf import blocks, vocabulary
from opwright.models.gguf.architectures import ARCHITECTURES, Json
from opwright.models.tensor_files import Stored
from opwright.runtime.dtypes import DType, bfloat16, float16, float32, int32
from opwright.runtime.tensor import upload

_PLAIN = ("F32", "F16", "BF16")
_TABLES = ("rope_freqs.weight", "rope_factors_short.weight", "rope_factors_long.weight")
"""Tensors that are settings in a Hugging Face config."""


@dataclass(frozen=True)
class _Tensor(Stored):
    """`shape` is the one that a Hugging Face checkpoint has."""

    turned: bool = False
    """Whether that is the transpose of the file's."""
    paired_head: int = 0
    offset: float = 0.0

    @property
    def format(self) -> str | None:
        return None if self.code in _PLAIN else self.code.lower()

    @property
    def dtype(self) -> DType:
        return super().dtype if self.code in _PLAIN else float32

    def _rows(self) -> NDArray[Any]:
        outer = self.shape[1:] if self.turned else self.shape[:-1] or self.shape
        rows = np.fromfile(self.path, np.uint8, self.size, offset=self.start).reshape(math.prod(outer), -1)
        if self.paired_head:
            rows = rows.reshape(-1, self.paired_head // 2, 2, rows.shape[1]).swapaxes(1, 2)
        return rows.reshape(*outer, -1)

    def bits(self) -> NDArray[Any]:
        if self.format:
            return self._rows()
        words = self._rows().view(f"<u{self.dtype.itemsize}")
        return np.ascontiguousarray(words.T) if self.turned else words.reshape(self.shape)

    def quantized(self) -> Quantized:
        values, scales = blocks.planes(self._rows(), self.code)
        halves = bfloat16 if self.code == "MXFP4" else float16
        return Quantized(upload(Tensor, values, int32), upload(Tensor, scales, halves), self.code.lower(), self.turned)

    def load(self) -> Tensor:
        tensor = self.quantized().dequantize() if self.format else super().load()
        return tensor.to(float32) - self.offset if self.offset else tensor

    def slices(self) -> Iterator[tuple[slice, Stored]]:
        return iter([(slice(None), self)]) if self.turned or self.paired_head else super().slices()


class File:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._values, self._tensors = _read(path)
        whole = Fields(self._values, str(path))
        if whole.values.get("general.type") == "adapter":
            raise InputFileError(f"{path} is an adapter for llama.cpp, not a model; name the run that it came from")
        if whole.count("split.count", 1, least=0) > 1:
            raise InputFileError(f"{path} is one part of a model; join the parts with `llama-gguf-split --merge`")
        self._name = whole.choice("general.architecture", tuple(ARCHITECTURES))
        self._architecture, self._tokenizer = ARCHITECTURES[self._name], self._under("tokenizer")
        for item in self._tensors.values():
            if item.code not in (known := (*_PLAIN, *blocks.LAYOUTS)):
                raise InputFileError(f"{path}: {item.name} is {item.code}; only {', '.join(known)} are supported")
        self.obstacle = vocabulary.obstacle(self._tokenizer)
        self._folder = tempfile.TemporaryDirectory(prefix="opwright-")

    def _under(self, prefix: str) -> Fields:
        values = {name.removeprefix(f"{prefix}."): x for name, x in self._values.items() if name.startswith(prefix)}
        return Fields(values, f"{self.path}: under {prefix}")

    def find(self, file: str) -> Path | None:
        """What it holds of that file of a Hugging Face folder, written out at the first call."""
        makers = {"config.json": self._config}
        if not self.obstacle:
            makers["tokenizer.json"] = functools.partial(vocabulary.description, self._tokenizer)
            makers["tokenizer_config.json"] = functools.partial(vocabulary.configuration, self._tokenizer)
        path = Path(self._folder.name, file)
        if file in makers and not path.exists():
            write_json(path, makers[file]())
        return path if file in makers else None

    def check_vocabulary(self, description: Fields) -> None:
        """A tokenizer.json must agree with the file, but for the few tokens that converters respell."""
        tokens, vocab = self._tokenizer.values.get("ggml.tokens"), description.table("model").get("vocab")
        if not (isinstance(tokens, list) and isinstance(vocab, dict)):
            return
        if sum(vocab.get(token) == n for n, token in enumerate(tokens)) < 0.9 * len(vocab):
            raise InputFileError(f"{description.caller} is not the tokenizer of {self.path}: their tokens differ")

    def _config(self) -> Json:
        if (table := self._tensors.get("token_embd.weight")) is None:
            raise InputFileError(f"{self.path}: it has no token_embd.weight")
        own = self._under(self._name)
        for item in filter(None, map(self._tensors.get, _TABLES)):
            if item.code != "F32":
                raise InputFileError(f"{self.path}: {item.name} must be F32, and is {item.code}")
            own.values[item.name] = item.bits().view("<f4").ravel().tolist()
        config = self._architecture.config(own)
        if self._name == "llama":
            biased = {"attention_bias": "blk.0.attn_q.bias", "mlp_bias": "blk.0.ffn_up.bias"}
            config |= {setting: True for setting, name in biased.items() if name in self._tensors}
        return config | {
            "model_type": self._architecture.model_types[0],
            "vocab_size": table.shape[0],
            "tie_word_embeddings": "output.weight" not in self._tensors,
            "bos_token_id": self._tokenizer.values.get("ggml.bos_token_id"),
            "eos_token_id": vocabulary.end_tokens(self._tokenizer) or None,
        }

    def tensors(self, config: Config, transposed: bool) -> dict[str, Stored]:
        """By their names in a checkpoint. `transposed` is whether that has the layers' matrices as `[in, out]`."""
        found: dict[str, Stored] = {}
        for name, item in self._tensors.items():
            turned = transposed and len(item.shape) == 2 and name.startswith("blk.")
            if name not in _TABLES:
                found[self._architecture.checkpoint_name(name)] = replace(
                    item,
                    shape=item.shape[::-1] if turned else self._architecture.checkpoint_shape(name, item.shape),
                    turned=turned,
                    paired_head=self._architecture.paired_head(name, config),
                    offset=self._architecture.norm_offset * name.endswith("norm.weight"),
                )
        return found


def _read(path: Path) -> tuple[Json, dict[str, _Tensor]]:
    library = optional_package("gguf", "gguf", "reading a GGUF file")
    try:
        reader = library.GGUFReader(path)
        values = {name: field.contents() for name, field in reader.fields.items()}
    except OSError as error:
        if error.errno is None:  # not the system's, but such as a signal handler's TimeoutError
            raise
        raise InputFileError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, LookupError, OverflowError, RecursionError) as error:
        raise InputFileError(f"{path}: cut off, or not a GGUF file ({error!s:.100})") from None
    if reader.endianess.name != "LITTLE":
        raise InputFileError(f"{path}: big-endian files are not supported")
    return values, {
        x.name: _Tensor(
            path, x.name, x.tensor_type.name, tuple(map(int, x.shape[::-1])), int(x.data_offset), size=int(x.n_bytes)
        )
        for x in reader.tensors
    }


def is_gguf(path: Path) -> bool:
    """Whatever its name: Ollama keeps its files under their hashes."""
    with path.open("rb") as file:
        return file.read(4) == b"GGUF"


def open_file(path: Path) -> File:
    status = path.stat()
    return _opened(path.resolve(), status.st_mtime_ns, status.st_size)


@functools.lru_cache(maxsize=2)
def _opened(path: Path, *_version: int) -> File:
    """A large vocabulary takes the library seconds to read."""
    return File(path)
