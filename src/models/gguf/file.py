"""A GGUF file, shown as the settings and the tensors that the model's Hugging Face folder would have."""

from __future__ import annotations

import functools
import tempfile
from pathlib import Path

from opwright._files import optional_package, write_json
from opwright.errors import InputFileError
from opwright.models.config import Config, Fields
from opwright.models.gguf import blocks, vocabulary
from opwright.models.gguf.architectures import ARCHITECTURES
from opwright.models.gguf.settings import Json
from opwright.models.gguf.tensors import PLAIN, StoredTensor
from opwright.models.tensor_files import Stored

_TABLES = ("rope_freqs.weight", "rope_factors_short.weight", "rope_factors_long.weight")
"""Tensors that are settings in a Hugging Face config."""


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
            if not item.size or not item.shape:
                raise InputFileError(f"{path}: {item.name} is empty")
            if item.code not in (known := (*PLAIN, *blocks.LAYOUTS)):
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
        own.values |= {"tensors": set(self._tensors), "vocab_size": table.shape[0]}
        for item in filter(None, map(self._tensors.get, _TABLES)):
            if item.code != "F32":
                raise InputFileError(f"{self.path}: {item.name} must be F32, and is {item.code}")
            own.values[item.name] = item.bits().view("<f4").ravel().tolist()
        config = self._architecture.config(own)
        return config | {
            "model_type": self._architecture.model_types[0],
            "vocab_size": table.shape[0],
            "tie_word_embeddings": "output.weight" not in self._tensors,
            "bos_token_id": self._tokenizer.values.get("ggml.bos_token_id"),
            "eos_token_id": vocabulary.end_tokens(self._tokenizer) or None,
        }

    def tensors(self, config: Config) -> dict[str, Stored]:
        """By their names in a checkpoint."""
        found: dict[str, Stored] = {}
        ups = {
            name: self._tensors.get(name.replace("gate_exps", "up_exps"))
            for name in self._tensors
            if "gate_exps" in name
        }
        taken = {*_TABLES, *(up.name for up in ups.values() if up)}
        for name, item in self._tensors.items():
            if name not in taken:
                conversion = self._architecture.conversion(name, item.shape, config)
                found[self._architecture.checkpoint_name(name)] = item.converted(conversion, ups.get(name))
        return found


def _read(path: Path) -> tuple[Json, dict[str, StoredTensor]]:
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
        x.name: StoredTensor(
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
