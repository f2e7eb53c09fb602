"""Text to tokens and back: a model's tokenizer.json, or plain bytes for the models of `opwright train`."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from opwright._files import optional_package, read_json, read_text, write_bytes
from opwright.errors import InputFileError
from opwright.models.causal_lm import CausalLM
from opwright.models.chat import ChatTemplate
from opwright.models.source import Source

_FILES = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja")
_SPECIAL = ("bos_token", "eos_token", "pad_token", "unk_token", "sep_token", "cls_token", "mask_token")


class Tokenizer:
    """This base class takes each byte of UTF-8 as a token."""

    opening: tuple[int, ...] = ()
    """What stands before every text."""
    closing: tuple[int, ...] = (ord("\n"),)
    """What follows a text in training."""
    stops: tuple[int, ...] = ()

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """With no special tokens added."""
        return [list(text.encode()) for text in texts]

    def prompt(self, text: str) -> list[int]:
        """The tokens that a plain prompt has when sampled. They open once, whether or not the text has the opening."""
        tokens = self.encode([text])[0]
        opened = tuple(tokens[: len(self.opening)]) == self.opening
        return (tokens if opened else [*self.opening, *tokens]) or list(self.closing)

    def decode(self, tokens: Sequence[int]) -> str:
        return bytes(tokens).decode(errors="replace")

    def chat(self) -> ChatTemplate:
        raise InputFileError("the model has no chat template")

    def save(self, folder: Path) -> None:
        """Copy its files beside a model."""

    def pieces(self, prompt: Sequence[int], tokens: Iterable[int]) -> Iterator[str]:
        """The text that each token adds, held back while a character is incomplete."""
        seen = list(prompt[-8:])  # some tokenizers drop the space before a first word
        shown = len(text := self.decode(seen))
        for token in tokens:
            seen.append(token)
            text = self.decode(seen)
            if not text.endswith("\ufffd"):
                yield text[shown:]
                shown = max(shown, len(text))
        yield text[shown:]


class _Pretrained(Tokenizer):
    def __init__(self, source: Source, path: Path, model: CausalLM) -> None:
        library = optional_package("tokenizers", "hf", "reading tokenizer.json")
        self._source, description = source, read_json(path) | {"padding": None, "truncation": None}
        try:
            inner = library.Tokenizer.from_str(json.dumps(description))
            # From 1.0 on, a tokenizer is compiled before use, and tells no token's place in the text.
            self._inner = inner.compile() if hasattr(inner, "compile") else inner
        except Exception as error:  # the library raises nothing narrower
            raise InputFileError(f"{path}: not a tokenizer: {error}") from None
        self._settings = source.settings("special_tokens_map.json") | source.settings("tokenizer_config.json")
        named = {name: self._settings.get(name) for name in _SPECIAL}
        self._special = {name: x["content"] if isinstance(x, dict) else x for name, x in named.items() if x}
        whole, plain = self._inner.encode("a").ids, self.encode(["a"])[0]
        self.opening = tuple(whole[: next(i for i in range(len(whole) + 1) if whole[i : i + len(plain)] == plain)])
        ends = [self._inner.token_to_id(self._special.get("eos_token", ""))]
        for given in (model.generation_config.get("eos_token_id"), model.config.given.get("eos_token_id")):
            ends += given if isinstance(given, list) else [given]
        self.stops = tuple(
            dict.fromkeys(end for end in ends if type(end) is int and 0 <= end < model.config.vocab_size)
        )
        self.closing = self.stops[:1]

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [found.ids for found in self._inner.encode_batch(texts, add_special_tokens=False)]

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._inner.decode(tokens))

    def chat(self) -> ChatTemplate:
        path = self._source.find("chat_template.jinja")
        text: Any = read_text(path) if path else self._settings.get("chat_template")
        if isinstance(text, list):
            text = next((item.get("template") for item in text if item.get("name") == "default"), None)
        if not isinstance(text, str):
            raise InputFileError(f"{self._source} has no chat template; an instruction-tuned model would")
        return ChatTemplate(text, self._special, str(self._source))

    def save(self, folder: Path) -> None:
        for name in _FILES:
            if path := self._source.find(name):
                write_bytes(folder / name, path.read_bytes())


def load_tokenizer(model: CausalLM, *first: str) -> Tokenizer:
    """From the first of these folders or hub ids that has one, or else from where the model came."""
    for source in map(Source, (*first, model.name_or_path)):
        if path := source.find("tokenizer.json"):
            return _Pretrained(source, path, model)
    if model.config.vocab_size != 256:
        raise source.lacks("tokenizer.json", "a tokenizer's save_pretrained in transformers writes one")
    return Tokenizer()
