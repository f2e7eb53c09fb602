"""Text as a stream of bytes, split for training and evaluation."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from opwright.errors import InputFileError
from opwright.training import documents
from opwright.training.data import Batch

Bytes = NDArray[np.uint8]
_HELD_OUT_EVERY = 20


def default_text() -> bytes:
    """Python's help topics. Some paragraphs stand in several, and would leak into the held-out part."""
    try:
        from pydoc_data.topics import topics
    except ImportError:
        raise InputFileError("this Python has no pydoc_data.topics; pass your own text with --data FILE") from None
    paragraphs = (paragraph for name in sorted(topics) for paragraph in topics[name].split("\n\n"))
    return "\n\n".join(dict.fromkeys(paragraphs)).encode()


def read_text(paths: Sequence[Path]) -> bytearray:
    """The documents of these files and folders as UTF-8, with one newline after each."""
    data = bytearray()
    for document in documents.read(paths):
        if isinstance(document, documents.Text):
            text = document.text + "\n" * document.closes
        elif isinstance(document, documents.Completion):
            text = f"{document.prompt}{document.completion}\n"
        else:
            text = "".join(f"{message['role']}: {message['content']}\n" for message in document.messages)
        data += text.encode()
    return data


@dataclass(frozen=True)
class Corpus:
    train: Bytes
    held_out: Bytes
    length: int
    """Bytes in a sequence."""

    @classmethod
    def split(cls, text: bytes | bytearray, length: int) -> Corpus:
        """Hold out one block in twenty, from all over the text."""
        block = length + 1
        if len(text) < 2 * block:
            raise InputFileError(f"the text has {len(text)} bytes; sequences of {length} need at least {2 * block}")
        data = np.frombuffer(text, np.uint8)
        count = len(data) // block
        blocks = data[: count * block].reshape(count, block)
        held = np.arange(count) % _HELD_OUT_EVERY == min(_HELD_OUT_EVERY, count) - 1
        return cls(np.concatenate([blocks[~held].ravel(), data[count * block :]]), blocks[held].ravel(), length)

    @functools.cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.train.data).hexdigest()

    def batch(self, size: int, seed: int, step: int) -> Batch:
        """Inputs and targets from random places. They depend only on the seed and the step."""
        starts = np.random.default_rng([seed, step]).integers(len(self.train) - self.length, size=size)
        return _shifted(self.train[starts[:, None] + np.arange(self.length + 1)])

    def held_out_batches(self, size: int, most: int) -> Iterator[Batch]:
        """At most `most` batches, spread evenly over the held-out blocks."""
        blocks = self.held_out.reshape(-1, self.length + 1)
        blocks = blocks[:: -(-len(blocks) // (size * most))]
        return (_shifted(blocks[start : start + size]) for start in range(0, len(blocks), size))


def _shifted(rows: Bytes) -> Batch:
    return rows[:, :-1].astype(np.int32), rows[:, 1:].astype(np.int32)
