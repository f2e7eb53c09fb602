"""Documents as rows of tokens. Each part of a record is trained on after the tokens that precede it when sampled."""

from __future__ import annotations

import array
import datetime
import functools
from collections.abc import Iterable, Iterator, MutableSequence, Sequence
from dataclasses import dataclass

import numpy as np

from opwright._signals import passing_on_signals
from opwright.errors import ArgumentError, InputFileError
from opwright.models.chat import ChatTemplate
from opwright.models.tokenizer import Tokenizer
from opwright.training import turns
from opwright.training.documents import pieces
from opwright.training.records import Chat, Completion, Document, Preference, Text
from opwright.training.report import Report

_CHARACTERS_AT_ONCE = 1 << 18
_REACH = 100  # characters before a place that may bear on the tokens after it
_SEPARATORS = ("", "\n", "0", ".")


@dataclass(frozen=True)
class Encoding:
    """All that decides which rows a document gives."""

    tokenizer: Tokenizer
    length: int
    vocabulary: int
    today: datetime.date
    """For a chat template that writes the date."""


class Rows:
    """Texts are joined and cut into full rows. A record with answers has its own, each cut at the length.
    Preferences, which mix with nothing else, have two each: the chosen answer's, and then the rejected one's.

    A token takes four bytes. One that is not to be predicted is kept as its complement, so it is negative.
    """

    @passing_on_signals()
    def __init__(
        self, documents: Iterable[Document], encoding: Encoding, report: Report, paired: bool | None = None
    ) -> None:
        self._encoding, self._tokenizer, self._report = encoding, encoding.tokenizer, report
        self._template = functools.cache(self._load_template)
        self.texts, self.answers, self.ends = array.array("i"), array.array("i"), array.array("q", [0])
        self.record_sizes = array.array("q")
        """How many rows each record with answers has."""
        self.records = self.cut = self.left_out = 0
        waiting: list[tuple[Text, str]] = []
        size, before = 0, ""
        for document in documents:
            paired = isinstance(document, Preference) if paired is None else paired
            if paired != isinstance(document, Preference):
                fault = "has no chosen and rejected, and those before it do" if paired else "is the first preference"
                raise InputFileError(
                    f"{document.where}: it {fault}; train on the answers first, and then on preferences"
                )
            self.records += not isinstance(document, Text) or document.opens
            if not isinstance(document, Text):
                with report.record(document.where):
                    self._add_record(document)
                continue
            for text in _short(document):
                waiting.append((text, "" if text.opens else before))
                size, before = size + len(text.text) + _REACH, text.text[-_REACH:]
                if size > _CHARACTERS_AT_ONCE:
                    self._add_texts(waiting)
                    waiting, size = [], 0
        self._add_texts(waiting)
        self.paired = bool(paired)
        self.text_rows = -(-max(len(self.texts) - 1, 0) // encoding.length)

    def __len__(self) -> int:
        return self.text_rows + len(self.ends) - 1

    def __getitem__(self, number: int) -> array.array[int]:
        if number < self.text_rows:
            return self.texts[number * self._encoding.length : (number + 1) * self._encoding.length + 1]
        return self.answers[self.ends[number - self.text_rows] : self.ends[number - self.text_rows + 1]]

    @property
    def tokens(self) -> int:
        return len(self.texts) + len(self.answers)

    @property
    def targets(self) -> int:
        """The tokens that are predicted."""
        return sum(int(np.count_nonzero(np.frombuffer(part, np.int32)[1:] >= 0)) for part in (self.texts, self.answers))

    @property
    def has_chats(self) -> bool:
        return self._template.cache_info().currsize > 0

    def _load_template(self) -> ChatTemplate:
        try:
            return self._tokenizer.chat()
        except InputFileError as error:
            raise InputFileError(f"{error}; pass one with --chat-template FILE") from None

    def _check(self, tokens: Sequence[int]) -> None:
        highest, vocabulary = max(max(tokens), ~min(tokens)), self._encoding.vocabulary
        if highest >= vocabulary:
            raise InputFileError(f"the tokenizer gives token {highest}, and the model has {vocabulary}")

    def _close(self, tokens: MutableSequence[int], start: int) -> None:
        """End what begins at `start` with one end token. It may have its own, with only space after."""
        end, stops = len(tokens), self._tokenizer.stops
        while end > start and tokens[end - 1] not in stops and self._tokenizer.decode([tokens[end - 1]]).isspace():
            end -= 1
        if end > start and tokens[end - 1] in stops:
            del tokens[end:]
        else:
            tokens.extend(self._tokenizer.closing)

    def _add_texts(self, texts: Sequence[tuple[Text, str]]) -> None:
        opening = self._tokenizer.opening
        encoded = _following(self._tokenizer, [(before, text.text) for text, before in texts])
        for (text, _), (tokens, _) in zip(texts, encoded, strict=True):
            if text.opens and tuple(tokens[: len(opening)]) == opening:
                del tokens[: len(opening)]
            if tokens:
                with self._report.record(text.where):
                    self._check(tokens)
                    self.texts.extend(~token for token in opening * text.opens)
                    self.texts.extend(tokens)
            if text.closes and (tokens or not text.opens):
                self._close(self.texts, len(self.texts) - max(len(tokens), 1))

    def _encode(self, before: str, text: str) -> tuple[list[int], bool]:
        """As `_following`, but it gives up on the rest of a text that has outgrown a row."""
        tokens: list[int] = []
        whole = True
        for piece in pieces(text):
            [(more, same)] = _following(self._tokenizer, [(before[-_REACH:], piece)])
            tokens, whole, before = tokens + more, whole and same, piece
            if len(tokens) > self._encoding.length + 1:
                break
        return tokens, whole

    def _completion_rows(self, record: Completion) -> Iterator[list[int]]:
        start = next(pieces(record.prompt))
        prompt = self._tokenizer.prompt(start)
        if rest := record.prompt[len(start) :]:
            prompt += self._encode(start, rest)[0]
        answer = self._encode(record.prompt, record.completion)[0]
        self._close(answer, 0)
        yield [*(~token for token in prompt), *answer]

    def _chat_rows(self, chat: Chat) -> Iterator[list[int]]:
        """Answers share a row for as long as each one's prompt has the tokens of the row so far."""
        template = self._template()
        closing = () if template.turn_end() else self._tokenizer.closing  # or nothing would teach it to stop
        row: list[int] = []
        text, intact = "", False
        for turn in turns.turns(chat, template, self._encoding.today, self._report):
            context, shares = self._encode(text, turn.context) if turn.continues and intact else ([], False)
            text = text + turn.context if turn.continues else turn.context
            if not shares:
                if row:
                    yield row
                row, context = [], self._encode("", text)[0]
            fits = len(row) + len(context) <= self._encoding.length
            answer, intact = self._encode(text, turn.answer)
            row += [*(~token for token in context), *answer, *closing]
            text += turn.answer
            intact &= not closing
            if not fits:
                break
        yield row

    def _fitted(self, record: Completion | Chat) -> tuple[list[array.array[int]], bool]:
        """Its rows that have something to learn within the length, and whether any was longer."""
        if isinstance(record, Chat) and record.plain and not self._tokenizer.has_chat_template:
            record = record.plain
        length = self._encoding.length
        rows, cut = [], False
        try:
            for row in self._chat_rows(record) if isinstance(record, Chat) else self._completion_rows(record):
                cut |= len(row) > length + 1
                if max(row[1 : length + 1], default=-1) >= 0:
                    self._check(row)
                    rows.append(array.array("i", row[: length + 1]))
        except ArgumentError as error:  # the template's own
            raise InputFileError(f"{error}; change the record, or pass another with --chat-template FILE") from None
        return rows, cut

    def _pair(self, record: Preference) -> tuple[list[array.array[int]], bool]:
        (chosen, cut), (rejected, also_cut) = map(self._fitted, (record.chosen, record.rejected))
        if max(len(chosen), len(rejected)) > 1:
            raise InputFileError(
                "the chat template rewrites earlier turns, so chosen and rejected may have one answer each"
            )
        cut |= also_cut
        differ = chosen and rejected and not (cut and chosen == rejected)
        return chosen + rejected if differ else [], cut

    def _add_record(self, record: Completion | Chat | Preference) -> None:
        length = self._encoding.length
        rows, cut = self._pair(record) if isinstance(record, Preference) else self._fitted(record)
        self.cut, self.left_out = self.cut + (cut and bool(rows)), self.left_out + (not rows)
        if cut or not rows:
            what = "cut short by" if rows else "left out, with no answer within"
            self._report.count(f"{what} --seq-len {length}", record.where)
        for kept in rows:
            self.answers.extend(kept)
            self.ends.append(len(self.answers))
        if rows:
            self.record_sizes.append(len(rows))


def _short(text: Text) -> Iterator[Text]:
    start = 0
    for piece in pieces(text.text):
        end = start + len(piece)
        yield Text(text.where, piece, text.opens and not start, text.closes and end == len(text.text))
        start = end


def _following(tokenizer: Tokenizer, pairs: Sequence[tuple[str, str]]) -> Iterator[tuple[list[int], bool]]:
    """For each `(before, text)`, the tokens that spell `text` after those that `before` has alone, and whether the two
    together are the tokens of the joined text. They are not where a token would span the join."""
    encoded = tokenizer.encode([part for before, text in pairs for part in (before, before + text)])
    for (_, text), head, joined in zip(pairs, encoded[::2], encoded[1::2], strict=True):
        if joined[: len(head)] == head:
            yield joined[len(head) :], True
            continue
        # Alone, a text gains a leading space from some tokenizers. After a character that it stays apart from, not.
        tried = (tokenizer.encode([separator, separator + text]) for separator in _SEPARATORS)
        apart = [both[len(first) :] for first, both in tried if both[: len(first)] == first]
        yield next((x for x in apart if tokenizer.decode(head + x) == tokenizer.decode(joined)), apart[0]), False
