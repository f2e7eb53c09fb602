"""A model's generation_config.json: how to draw tokens, and where to stop."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from opwright.models.config import Fields
from opwright.models.language_model import LanguageModel
from opwright.models.source import Source, read_settings

FILE = "generation_config.json"
_APPLIED = (
    *("do_sample", "temperature", "top_k", "top_p", "min_p", "repetition_penalty", "suppress_tokens", "stop_strings"),
    *("bos_token_id", "eos_token_id", "pad_token_id"),
)
# The other settings that change the tokens, each with the value at which it does nothing.
_NOT_APPLIED: dict[str, Any] = {
    **dict.fromkeys(("num_beams", "guidance_scale", "encoder_repetition_penalty"), 1),
    **dict.fromkeys(("no_repeat_ngram_size", "encoder_no_repeat_ngram_size", "min_length", "min_new_tokens"), 0),
    **dict.fromkeys(("penalty_alpha", "presence_penalty", "frequency_penalty", "token_healing"), 0),
    **dict.fromkeys(("bad_words_ids", "begin_suppress_tokens", "sequence_bias", "force_words_ids", "constraints")),
    **dict.fromkeys(("forced_bos_token_id", "forced_eos_token_id", "exponential_decay_length_penalty")),
    **dict.fromkeys(("dola_layers", "watermarking_config")),
}
_NOT_APPLIED_TO_DRAWS = {"typical_p": 1, "top_h": None, "epsilon_cutoff": 0, "eta_cutoff": 0}
_TOP_K = 50  # transformers' default


def read(source: Source, config: Mapping[str, Any]) -> dict[str, Any]:
    """The file's settings. Older models have them in config.json."""
    if path := source.find(FILE):
        return read_settings(path)
    names = (*_APPLIED, *_NOT_APPLIED, *_NOT_APPLIED_TO_DRAWS)
    return {name: config[name] for name in names if config.get(name) is not None}


def saved_with(model: LanguageModel) -> Fields:
    return Fields(model.generation_config, FILE)


@dataclasses.dataclass(frozen=True)
class Stops:
    tokens: tuple[int, ...] = ()
    texts: tuple[str, ...] = ()

    def __or__(self, other: Stops) -> Stops:
        return Stops(tuple(dict.fromkeys(self.tokens + other.tokens)), tuple(dict.fromkeys(self.texts + other.texts)))

    @classmethod
    def read(cls, saved: Fields) -> Stops:
        texts = saved.values.get("stop_strings", [])
        texts = texts if isinstance(texts, list) else [texts]
        if not all(isinstance(text, str) for text in texts):
            raise saved.fault("stop_strings must be text", "stop_strings")
        return cls(saved.integers("eos_token_id"), tuple(texts))

    def added_to(self, saved: Mapping[str, Any]) -> dict[str, Any]:
        """Those settings, with these stops after their own."""
        own = Stops.read(Fields(saved, FILE))
        if (both := own | self) == own:
            return dict(saved)
        lists = {"eos_token_id": list(both.tokens), "stop_strings": list(both.texts)}
        kept = {name: value for name, value in saved.items() if name != "_from_model_config"}
        return kept | {name: value for name, value in lists.items() if value}


def settings(saved: Fields, vocabulary: int, options: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `stream`: the options that are not None, or else what is saved, or else greedy decoding."""
    given = {name: value for name, value in options.items() if value is not None}
    found: dict[str, Any] = {
        "temperature": 0.0,
        "repetition_penalty": saved.amount("repetition_penalty", 1.0),
        "suppress": [token for token in saved.integers("suppress_tokens") if 0 <= token < vocabulary],
    }
    if saved.flag("do_sample") or any(given.get(name) for name in ("temperature", "top_k", "top_p", "min_p")):
        found |= {
            "temperature": 0.0 if saved.values.get("temperature") == 0 else saved.amount("temperature", 1.0),
            "top_k": saved.count("top_k", _TOP_K * saved.flag("do_sample"), least=0),
            "top_p": saved.share("top_p", 1.0),
            "min_p": saved.share("min_p"),
        }
        if not found["top_p"]:  # one token is always kept
            found |= {"top_k": 1, "top_p": 1.0}
        if not saved.flag("do_sample"):
            found["temperature"] = found["temperature"] or 1.0
    return found | given


def not_applied(saved: Fields, draws: bool) -> list[str]:
    """The settings with which transformers would give other tokens. Some do nothing in greedy decoding."""
    neutral = _NOT_APPLIED | (_NOT_APPLIED_TO_DRAWS if draws else {})
    return [name for name, value in saved.values.items() if name in neutral and value not in (neutral[name], [], {})]


def until_stop(pieces: Iterable[str], stops: Collection[str]) -> Iterator[str]:
    """The text up to where the first stop begins. What may yet turn out to begin one is held back."""
    stops, held = [stop for stop in stops if stop], ""
    for piece in pieces:
        held += piece
        begins = (i for i in range(len(held)) if any(stop.startswith(held[i : i + len(stop)]) for stop in stops))
        sure = next(begins, len(held))
        yield held[:sure]
        held = held[sure:]
        if held.startswith(tuple(stops)):
            return
    yield held[: min((held.index(stop) for stop in stops if stop in held), default=None)]
