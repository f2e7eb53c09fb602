"""Text to tokens and back: a model's tokenizer.json, or plain bytes for the models of `opwright train`."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, overload

from opwright._files import optional_package, read_text, write_bytes
from opwright._signals import passing_on_signals
from opwright.errors import InputFileError
from opwright.models import sampling, tokenizer_files
from opwright.models.chat import ChatTemplate, Message
from opwright.models.config import Fields
from opwright.models.language_model import LanguageModel
from opwright.models.loading import Outline
from opwright.models.sampling import Stops
from opwright.models.source import Source

_BYTE_TOKEN = re.compile(r"<0x[0-9A-Fa-f]{2}>")


class Tokenizer:
    """This base class takes each byte of UTF-8 as a token."""

    opening: tuple[int, ...] = ()
    """What stands before every text."""
    closing: tuple[int, ...] = (ord("\n"),)
    """What follows a text in training."""
    stops: tuple[int, ...] = ()
    """The tokens with which the model ends a text."""
    _chosen: ChatTemplate | None = None
    _template: str | None = None
    _special: Mapping[str, str] = MappingProxyType({})

    @overload
    def encode(self, texts: str) -> list[int]: ...  # type: ignore[overload-overlap]
    @overload
    def encode(self, texts: Sequence[str]) -> list[list[int]]: ...
    def encode(self, texts: str | Sequence[str]) -> list[int] | list[list[int]]:
        """The tokens of a text, or of each of several, with no special tokens added."""
        return self._encode_all([texts])[0] if isinstance(texts, str) else self._encode_all(texts)

    def _encode_all(self, texts: Sequence[str]) -> list[list[int]]:
        return [list(text.encode()) for text in texts]

    def prompt(self, text: str) -> list[int]:
        """The tokens that a plain prompt has when sampled. They open once, whether or not the text has the opening."""
        tokens = self.encode([text])[0]
        opened = tuple(tokens[: len(self.opening)]) == self.opening
        return (tokens if opened else [*self.opening, *tokens]) or list(self.closing)

    @passing_on_signals()
    def chat_prompt(self, messages: Sequence[Message], **variables: Any) -> list[int]:
        """The tokens after which the assistant answers. `variables`, such as `tools`, go to the chat template."""
        return self.encode(self.chat().render(messages, prompt=True, variables=variables))

    @property
    def chat_stops(self) -> tuple[int, ...]:
        """The tokens with which the model ends a text or an answer."""
        return self.turn_end(self.chat()).tokens

    def decode(self, tokens: Sequence[int], skip_special_tokens: bool = True) -> str:
        return bytes(tokens).decode(errors="replace")

    def use_chat_template(self, text: str, origin: str) -> None:
        """In place of the model's own, for `chat` and `save`."""
        self._chosen = ChatTemplate(text, self._special, origin)

    @property
    def has_chat_template(self) -> bool:
        return self._chosen is not None or self._template is not None

    def chat(self) -> ChatTemplate:
        if self._chosen:
            return self._chosen
        raise InputFileError("the model has no chat template")

    def save(self, folder: Path) -> None:
        """Copy its files beside a model."""
        if self._chosen:
            write_bytes(folder / "chat_template.jinja", self._chosen.text.encode())

    def token_for(self, text: str) -> int | None:
        """The added token, such as `<|im_end|>`, that has this text."""
        return None

    @passing_on_signals()
    def turn_end(self, template: ChatTemplate) -> Stops:
        """The model's end tokens, with the added token that ends an assistant's turn, or else the text that does."""
        text = template.turn_end()
        added = [token for token in self.encode([text])[0] if self._is_added(token)]
        return Stops(self.stops) | (Stops((added[0],)) if added else Stops(texts=(text,) if text else ()))

    def _is_added(self, token: int) -> bool:
        return False

    def _is_byte(self, token: int) -> bool:
        """Whether it is decoded in a run with its neighbours, all of which one bad byte spoils."""
        return False

    def pieces(self, prompt: Sequence[int], tokens: Iterable[int]) -> Iterator[str]:
        """The text that the tokens add to the prompt's, each part as soon as no later token can change it."""
        # Some tokenizers drop the space before a first word, so the last whole character is decoded with them.
        ends = (list(prompt[start:]) for start in reversed(range(len(prompt))))
        seen = next((end for end in ends if self.decode(end)[:1] not in "\ufffd"), list(prompt))
        shown = len(text := self.decode(seen))
        for token in tokens:
            seen.append(token)
            before, text = text, self.decode(seen)
            if text != before and not text.endswith("\ufffd") and not self._is_byte(token):
                yield text[shown:]
                shown = len(text)
        yield text[shown:]


class _Pretrained(Tokenizer):
    def __init__(self, source: Source, base: Source, model: LanguageModel | Outline) -> None:
        library = optional_package("tokenizers", "hf", "reading tokenizer.json")
        self._source, self._base, recipe = source, base, tokenizer_files.read(source, model.config)
        self._special, self._template = recipe.special, recipe.chat_template
        try:
            inner = library.Tokenizer.from_str(json.dumps(recipe.description))
            inner.add_tokens([library.AddedToken(**token) for token in recipe.added])
            if hasattr(inner, "compile"):  # from 1.0 on, which also tells no token's place in the text
                self._inner = inner.compile()
                self._added = set(self._inner.added_tokens)
                self._encode = functools.partial(
                    self._inner.encode_batch, encode_special_tokens=recipe.split_special_tokens
                )
            else:
                self._inner, inner.encode_special_tokens = inner, recipe.split_special_tokens
                self._added, self._encode = set(inner.get_added_tokens_decoder()), inner.encode_batch_fast
            whole, plain = self._inner.encode("a").ids, self.encode(["a"])[0]
        except Exception as error:  # the library raises nothing narrower
            advice = "; tokenizers<1 reads more kinds" * hasattr(library, "CompiledTokenizer")
            message = f"not a tokenizer that tokenizers {library.__version__} reads ({error}){advice}"
            raise InputFileError(f"{source.file(tokenizer_files.MAIN)}: {message}") from None
        self.opening = tuple(whole[: next((i for i in range(len(whole)) if whole[i : i + len(plain)] == plain), 0)])
        own = self._inner.token_to_id(self._special.get("eos_token", ""))
        stops = Stops(() if own is None else (own,)) | Stops.read(Fields(model.generation_config, sampling.FILE))
        stops |= Stops(Fields(model.config.settings, f"{base}: config.json").integers("eos_token_id"))
        self.stops = tuple(end for end in stops.tokens if 0 <= end < model.config.vocab_size)
        self.closing = self.stops[:1]

    def _encode_all(self, texts: Sequence[str]) -> list[list[int]]:
        return [found.ids for found in self._encode(texts, add_special_tokens=False)]

    def decode(self, tokens: Sequence[int], skip_special_tokens: bool = True) -> str:
        return str(self._inner.decode(tokens, skip_special_tokens=skip_special_tokens))

    def token_for(self, text: str) -> int | None:
        token: int | None = self._inner.token_to_id(text)
        return token if token in self._added else None

    def _is_added(self, token: int) -> bool:
        return token in self._added and not self._inner.id_to_token(token).isspace()

    def _is_byte(self, token: int) -> bool:
        return bool(_BYTE_TOKEN.fullmatch(self._inner.id_to_token(token) or ""))

    def chat(self) -> ChatTemplate:
        if self._chosen:
            return self._chosen
        if self._template is None:
            raise InputFileError(f"{self._source} has no chat template; an instruction-tuned model would")
        return ChatTemplate(self._template, self._special, str(self._source))

    def save(self, folder: Path) -> None:
        files = tokenizer_files.find_all(self._source)
        if self._base is not self._source and tokenizer_files.same_vocabulary(self._base, self._source):
            files = {name: x for name in tokenizer_files.VOCABULARIES if (x := self._base.find(name))} | files
        for name, path in files.items():
            write_bytes(folder / name, path.read_bytes())
        super().save(folder)


@passing_on_signals()
def load_tokenizer(model: LanguageModel | Outline, *first: str, chosen: str | None = None) -> Tokenizer:
    """From `chosen`, or else the first of these folders or hub ids that has one, or else from where the model came."""
    base = Source(model.name_or_path, model.revision)
    others = [source for source in map(Source, first) if source.lasting_name != base.lasting_name]
    if chosen:
        others = [Source(chosen)]
        others[0].file(tokenizer_files.MAIN)
    for source in (*others, base):
        if source.find(tokenizer_files.MAIN):
            if base.gguf and source is not base:
                base.gguf.check_vocabulary(Fields(source.settings(tokenizer_files.MAIN), str(source)))
            return _Pretrained(source, base, model)
    if base.gguf:
        raise InputFileError(
            f"{base}: {base.gguf.obstacle}; name the original model's folder or hub id with --tokenizer"
        )
    if model.config.vocab_size != 256:
        raise base.lacks(tokenizer_files.MAIN, "a tokenizer's save_pretrained in transformers writes one")
    tokenizer = Tokenizer()
    if path := next(filter(None, (source.find("chat_template.jinja") for source in (*others, base))), None):
        tokenizer.use_chat_template(read_text(path), str(path))
    return tokenizer
