"""`opwright sample`."""

from __future__ import annotations

import argparse
import itertools
import sys
from collections.abc import Iterable, Iterator

import opwright as ow
from opwright import debug
from opwright.errors import ArgumentError, LimitError
from opwright.models import loading, sampling
from opwright.models.tokenizer import Tokenizer, load_tokenizer
from opwright.training.starting_model import saved_source

_OPTIONS = ("temperature", "top_k", "top_p", "min_p", "repetition_penalty")


def run(arguments: argparse.Namespace) -> int:
    if not arguments.chat and (arguments.prompt is None or arguments.system):
        raise ArgumentError("--system needs --chat" if arguments.system else "give a --prompt, or --chat to talk")
    writer = _Writer(arguments)
    if not arguments.chat:
        writer.complete(_valid(arguments.prompt))
        return 0
    chat = _Chat(writer, _valid(arguments.system or ""))
    for question in _questions() if arguments.prompt is None else [arguments.prompt]:
        try:
            chat.ask(_valid(question))
        except LimitError as error:
            if arguments.prompt is not None or not sys.stdin.isatty():
                raise
            _tell(str(error))
    return 0


class _Writer:
    """A model with its tokenizer and the settings to sample with."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        adapter = saved_source(arguments.adapter) if arguments.adapter else None
        self._model = model = loading.load(saved_source(arguments.model), None, adapter, arguments.quantize)
        self.tokenizer = load_tokenizer(model, arguments.adapter or arguments.model, chosen=arguments.tokenizer)
        self.positions, self.most = model.config.max_position_embeddings, arguments.max_new_tokens
        saved, options = sampling.saved_with(model), {name: getattr(arguments, name) for name in _OPTIONS}
        self.stops = sampling.Stops(self.tokenizer.stops, tuple(map(_valid, arguments.stop))) | sampling.Stops.read(
            saved
        )
        self._settings = sampling.settings(saved, model.config.vocab_size, options)
        if names := sampling.not_applied(saved, self._settings["temperature"] > 0):
            _tell(f"these settings of {sampling.FILE} are not applied: {', '.join(names)}")
        if arguments.seed is not None:
            ow.manual_seed(arguments.seed)
        self._probe = debug.probes_from_file(model, arguments.probe) if arguments.probe else None

    def draw(self, prompt: list[int], count: int) -> Iterator[int]:
        stream = self._model.stream(ow.tensor([prompt]), count, **self._settings)
        stream = stream if self._probe is None else _probed(stream, self._probe, self.tokenizer)
        return (int(token.item()) for token in stream)

    def write(self, tokens: Iterable[int], prompt: list[int], opening: str = "") -> str:
        """Print `opening`, and the tokens' text as it comes, up to the first stop. Returns that text."""
        ends = {*self.stops.tokens, *map(self.tokenizer.token_for, self.stops.texts)}  # special tokens have no text
        pieces = self.tokenizer.pieces(prompt, itertools.takewhile(lambda token: token not in ends, tokens))
        text = ""
        for piece in sampling.until_stop(pieces, self.stops.texts):
            _show(opening + piece)
            text, opening = text + piece, ""
        _show("\n")
        return text

    def complete(self, text: str) -> None:
        prompt, counter = self.tokenizer.prompt(text), itertools.count()
        if not prompt:
            raise ArgumentError("the prompt is empty, and the model has no token that opens or ends a text")
        self.write((token for token, _ in zip(self.draw(prompt, self.most), counter, strict=False)), prompt, text)
        if len(prompt) + next(counter) - 1 > self.positions:
            _tell(f"the text outgrew the model's {self.positions:,} positions, and went on from its later half")


class _Chat:
    """When the context is full, the oldest exchanges leave it whole. The system turn stays."""

    def __init__(self, writer: _Writer, system: str) -> None:
        self._writer = writer
        writer.stops |= writer.tokenizer.turn_end(writer.tokenizer.chat())
        self._system = [{"role": "system", "content": system}] if system else []
        self._turns: list[dict[str, str]] = []
        self._cut = False

    def ask(self, question: str) -> None:
        asked, positions = {"role": "user", "content": question}, self._writer.positions
        if (least := len(self._prompt([asked]))) > positions:
            raise LimitError(f"the prompt has {least:,} tokens, and the model has {positions:,} positions; shorten it")
        self._turns.append(asked)
        held, self._cut = len(self._turns), False
        answer = self._writer.write(self._answer(), [])
        if dropped := held - len(self._turns):
            _tell(f"the chat outgrew the model's {positions:,} positions, so its {dropped} oldest turns were dropped")
        if self._cut:
            _tell(f"the answer ends here, because the model's {positions:,} positions are full")
        self._turns.append({"role": "assistant", "content": answer})

    def _prompt(self, turns: list[dict[str, str]]) -> list[int]:
        return self._writer.tokenizer.chat_prompt([*self._system, *turns])

    def _answer(self) -> Iterator[int]:
        drawn: list[int] = []
        while left := self._writer.most - len(drawn):
            context = self._prompt(self._turns) + drawn
            if (room := self._writer.positions + 1 - len(context)) > 0:
                for token in self._writer.draw(context, min(left, room)):
                    drawn.append(token)
                    yield token
            elif len(self._turns) > 1:
                del self._turns[:2]
            else:
                self._cut = True
                return


def _valid(text: str) -> str:
    """Bytes that were not text in the terminal's encoding become question marks."""
    return text.encode(errors="replace").decode()


def _questions() -> Iterator[str]:
    while True:
        try:
            line = input("> " if sys.stdin.isatty() else "")
        except EOFError:
            return
        if line.strip():
            yield line


def _probed(stream: Iterator[ow.Tensor], probe: debug.Probe, tokenizer: Tokenizer) -> Iterator[ow.Tensor]:
    """Step 1 reads the prompt, and each later one a single token."""
    for step in itertools.count(1):
        with probe:
            token = next(stream, None)
        try:
            ow.synchronize()
        finally:  # the readings matter most when the logits were NaN
            for reading in probe.take():
                print(reading.to_json(tokenizer.decode, step=step), file=sys.stderr)
        if token is None:
            return
        yield token


def _tell(message: str) -> None:
    print(f"opwright: {message}", file=sys.stderr)


def _show(text: str) -> None:
    """A model's output must not steer the terminal."""
    sys.stdout.write(text.replace("\x1b", " ").replace("\x9b", " ") if sys.stdout.isatty() else text)
    sys.stdout.flush()
