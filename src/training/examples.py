"""Documents as rows of tokens to fine-tune on."""

from __future__ import annotations

import array
import functools
import hashlib
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from opwright.errors import InputFileError, OpwrightError
from opwright.models.chat import Span
from opwright.models.tokenizer import Tokenizer
from opwright.training.data import IGNORED, Batch
from opwright.training.documents import Chat, Completion, Document, Text

_CHARACTERS_AT_ONCE = 1 << 20
_HELD_OUT_EVERY, _FEWEST_TO_SPLIT, _MOST_HELD_OUT = 20, 10, 256
_WIDTHS = 8  # a batch is padded to one of so many lengths, each of which takes a recording


def _groups(documents: Iterable[Document]) -> Iterator[list[Document]]:
    group: list[Document] = []
    size = 0
    for document in documents:
        group.append(document)
        size += len(document.text if isinstance(document, Text) else str(document)) + 100
        if size > _CHARACTERS_AT_ONCE:
            yield group
            group, size = [], 0
    yield group


class Examples:
    """Texts are joined and cut into full rows. Each record with answers has a row of its own, cut at `length`.

    A token takes four bytes. One that is not to be predicted is kept as its complement, so it is negative.
    """

    def __init__(self, documents: Iterable[Document], tokenizer: Tokenizer, length: int, vocabulary: int) -> None:
        self._tokenizer, self._length, self._vocabulary = tokenizer, length, vocabulary
        self._template = functools.cache(tokenizer.chat)
        self._texts, self._answers, self._ends = array.array("i"), array.array("i"), array.array("q", [0])
        self._lost: dict[str, tuple[str, int]] = {}
        for group in _groups(documents):
            self._add_texts([document for document in group if isinstance(document, Text)])
            self._add_answers([document for document in group if not isinstance(document, Text)])
        self._text_rows = -(-max(len(self._texts) - 1, 0) // length)
        rows = np.arange(self._text_rows + len(self._ends) - 1)
        if not len(rows):
            raise InputFileError("; ".join(["the data holds nothing to train on", *self.warnings]))
        held = min(max(len(rows) // _HELD_OUT_EVERY, len(rows) >= _FEWEST_TO_SPLIT), _MOST_HELD_OUT)
        self._held_out = rows[(2 * np.arange(held) + 1) * len(rows) // max(2 * held, 1)]
        self._training = np.delete(rows, self._held_out)
        self._order = functools.lru_cache(2)(self._shuffled)

    def __len__(self) -> int:
        return len(self._training)

    @property
    def tokens(self) -> int:
        return len(self._texts) + len(self._answers)

    @property
    def has_chats(self) -> bool:
        return self._template.cache_info().currsize > 0

    @property
    def warnings(self) -> list[str]:
        return [
            f"{count:,} record{'s' * (count > 1)} {what} --seq-len {self._length}; the first is at {where}"
            for what, (where, count) in self._lost.items()
        ]

    @functools.cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for part in (self._texts, self._answers, self._ends):
            digest.update(part)
        return digest.hexdigest()

    def _checked(self, where: str, tokens: list[int]) -> list[int]:
        if max(tokens, default=0) >= self._vocabulary:
            raise InputFileError(
                f"{where}: the tokenizer gives token {max(tokens)}, and the model has {self._vocabulary}"
            )
        return tokens

    def _add_texts(self, texts: Sequence[Text]) -> None:
        opening, closing = self._tokenizer.opening, self._tokenizer.closing
        for text, tokens in zip(texts, self._tokenizer.encode([text.text for text in texts]), strict=True):
            if tokens or not text.opens:
                self._texts.extend(~token for token in opening * text.opens)
                self._texts.extend([*self._checked(text.where, tokens), *closing * text.closes])

    def _render(self, record: Completion | Chat) -> tuple[str, list[Span]]:
        if isinstance(record, Completion):
            text = record.prompt + record.completion
            return text, [(len(record.prompt), len(text))]
        try:
            return self._template().answers(record.messages, record.first_answer, record.tools)
        except OpwrightError as error:
            raise InputFileError(f"{record.where}: {error}") from None

    def _add_answers(self, records: Sequence[Completion | Chat]) -> None:
        rendered = [self._render(record) for record in records]
        encoded = self._tokenizer.encode([text for text, _ in rendered])
        for record, (text, answers), tokens in zip(records, rendered, encoded, strict=True):
            row = [~token for token in self._checked(record.where, tokens)]
            for begin, end in answers:
                before, through = self._tokenizer.encode([text[:begin], text[:end]])
                first = next((i for i, (a, b) in enumerate(zip(before, tokens, strict=False)) if a != b), len(before))
                row[first : len(through)] = tokens[first : len(through)]
            if isinstance(record, Completion):  # a chat template writes its own special tokens
                row = [*(~token for token in self._tokenizer.opening), *row, *self._tokenizer.closing]
            kept = row[: self._length + 1]
            if max(kept[1:], default=-1) < 0:
                self._lose("left out, with no answer within", record.where)
                continue
            if max(row[len(kept) :], default=-1) >= 0:
                self._lose("cut short by", record.where)
            self._answers.extend(kept)
            self._ends.append(len(self._answers))

    def _lose(self, what: str, where: str) -> None:
        first, count = self._lost.get(what, (where, 0))
        self._lost[what] = first, count + 1

    def _row(self, number: int) -> array.array[int]:
        if number < self._text_rows:
            return self._texts[number * self._length : (number + 1) * self._length + 1]
        return self._answers[self._ends[number - self._text_rows] : self._ends[number - self._text_rows + 1]]

    def _padded(self, numbers: Iterable[int]) -> Batch:
        rows = [self._row(number) for number in numbers]
        unit = -(-self._length // _WIDTHS)
        tokens = np.full((len(rows), min(-(-(max(map(len, rows)) - 1) // unit) * unit, self._length) + 1), -1, np.int32)
        for place, row in zip(tokens, rows, strict=True):
            place[: len(row)] = row
        return np.where(tokens < 0, ~tokens, tokens)[:, :-1], np.where(tokens < 0, IGNORED, tokens)[:, 1:]

    def _shuffled(self, seed: int, epoch: int) -> NDArray[np.int64]:
        return np.random.default_rng([seed, epoch]).permutation(self._training)

    def batch(self, size: int, seed: int, step: int) -> Batch:
        places = (divmod(place, len(self)) for place in range((step - 1) * size, step * size))
        return self._padded(self._order(seed, epoch)[index] for epoch, index in places)

    def held_out_batches(self, size: int, most: int) -> Iterator[Batch]:
        rows = self._held_out[:: max(-(-len(self._held_out) // (size * most)), 1)]
        return (self._padded(rows[start : start + size]) for start in range(0, len(rows), size))
