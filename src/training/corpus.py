"""Text as a stream of bytes, split for training and evaluation."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from opwright.errors import InputFileError
from opwright.training import documents
from opwright.training.data import Batch
from opwright.training.messages import MESSAGE_PARTS, is_learnt
from opwright.training.records import Chat, Completion, Preference, Text
from opwright.training.report import Report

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


def read_text(paths: Sequence[documents.Source], report: Report, columns: Sequence[str] = ()) -> bytearray:
    """The documents of these files as UTF-8, with one newline after each."""
    data = bytearray()
    for document in documents.read(paths, report, columns):
        text = ""
        if isinstance(document, Text):
            text = document.text + "\n" * document.closes
        elif isinstance(document, Completion):
            text = f"{document.prompt}{document.completion}\n"
        elif isinstance(document, Preference):
            raise InputFileError(
                f"{document.where}: `opwright train` cannot learn a preference; use `opwright finetune`"
            )
        else:
            with report.record(document.where):
                text = _chat_text(document, report)
        data += text.encode()
    return data


def _chat_text(chat: Chat, report: Report) -> str:
    """Every byte is learnt, and only roles and contents are written."""
    dropped = [
        *chat.variables,
        *(name for m in chat.messages for name in MESSAGE_PARTS if name != "content" and m.get(name)),
    ]
    if dropped:
        report.refuse(
            f"`opwright train` would drop its {dropped[0]}; write the chat as text, or use `opwright finetune`"
        )
    if any(m["role"] == "assistant" and not is_learnt(m) for m in chat.messages):
        report.refuse("`opwright train` learns every byte, even of a turn with weight 0; use `opwright finetune`")
    return "".join(f"{message['role']}: {message['content']}\n" for message in chat.messages)


@dataclass(frozen=True)
class Corpus:
    train: Bytes
    held_out: Bytes
    length: int
    """Bytes in a sequence."""
    chosen: bool = False
    """Whether the user chose what is held out."""

    @classmethod
    def split(cls, text: bytes | bytearray, length: int, held_out: bytes | bytearray | None = None) -> Corpus:
        """With no text to hold out, one block in twenty is, from all over."""
        block = length + 1
        if len(text) < 2 * block:
            raise InputFileError(f"the text has {len(text)} bytes; sequences of {length} need at least {2 * block}")
        data = np.frombuffer(text, np.uint8)
        if held_out is not None:
            return cls(data, np.frombuffer(held_out, np.uint8), length, chosen=True)
        count = len(data) // block
        blocks = data[: count * block].reshape(count, block)
        held = np.arange(count) % _HELD_OUT_EVERY == min(_HELD_OUT_EVERY, count) - 1
        return cls(np.concatenate([blocks[~held].ravel(), data[count * block :]]), blocks[held].ravel(), length)

    @functools.cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(self.train.data)
        if self.chosen:
            digest.update(self.held_out.data)
        return digest.hexdigest()

    def batch(self, size: int, seed: int, step: int) -> Batch:
        """Inputs and targets from random places. They depend only on the seed and the step."""
        starts = np.random.default_rng([seed, step]).integers(len(self.train) - self.length, size=size)
        return _shifted(self.train[starts[:, None] + np.arange(self.length + 1)])

    def held_out_batches(self, size: int, most: int) -> Iterator[Batch]:
        """At most `most` batches, spread evenly over the held-out blocks."""
        if (block := min(self.length + 1, len(self.held_out))) < 2:
            return iter(())
        blocks = self.held_out[: len(self.held_out) // block * block].reshape(-1, block)
        blocks = blocks[:: -(-len(blocks) // (size * most))]
        return (_shifted(blocks[start : start + size]) for start in range(0, len(blocks), size))


def _shifted(rows: Bytes) -> Batch:
    return rows[:, :-1].astype(np.int32), rows[:, 1:].astype(np.int32)
