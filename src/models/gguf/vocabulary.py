"""A GGUF file's tokenizer, in the files that Hugging Face's libraries would have.

The file holds the tokens and the merges, but only a name for the way that text is split first.
"""

from __future__ import annotations

from typing import Any

from opwright.models.config import Fields

Json = dict[str, Any]
_CONTROL, _USER_DEFINED, _UNUSED = 3, 4, 5
_ROLES = {"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "pad_token": "padding"}
_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|%s| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
_BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}


def _words(number: str) -> list[Json]:
    split = {"type": "Split", "pattern": {"Regex": _WORDS % number}, "behavior": "Isolated", "invert": False}
    return [split, _BYTES | {"use_regex": False}]


_SPLITS: dict[str, list[Json]] = {
    "gpt-2": [_BYTES],
    "smollm": [{"type": "Digits", "individual_digits": True}, _BYTES],
    "llama-bpe": _words(r"\p{N}{1,3}"),
    "qwen2": _words(r"\p{N}"),
}


def obstacle(settings: Fields) -> str | None:
    """Why the tokenizer cannot be rebuilt exactly, if it cannot."""
    kind, split = settings.values.get("ggml.model"), settings.values.get("ggml.pre")
    if kind != "gpt2" or not all(isinstance(settings.values.get(f"ggml.{x}"), list) for x in ("tokens", "merges")):
        return f"its tokenizer, of the kind {kind!r}, is stored without what it takes to rebuild it exactly"
    return None if str(split) in _SPLITS else f"its tokenizer splits text in a way that is not known here ({split!r})"


def _by_role(settings: Fields) -> dict[str, tuple[str, int]]:
    tokens = settings.values["ggml.tokens"]
    numbers = {role: settings.count(f"ggml.{name}_token_id", len(tokens), least=0) for role, name in _ROLES.items()}
    return {role: (tokens[number], number) for role, number in numbers.items() if number < len(tokens)}


def description(settings: Fields) -> Json:
    """tokenizer.json."""
    tokens, split = settings.values["ggml.tokens"], settings.values["ggml.pre"]
    kinds = dict(enumerate(settings.integers("ggml.token_type")))
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    opening = None
    if settings.flag("ggml.add_bos_token", split == "llama-bpe") and (bos := _by_role(settings).get("bos_token")):
        first, text = {"SpecialToken": {"id": bos[0], "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}
        opening = {
            "type": "TemplateProcessing",
            "single": [first, text],
            "pair": [first, text, first, {"Sequence": {"id": "B", "type_id": 0}}],
            "special_tokens": {bos[0]: {"id": bos[0], "ids": [bos[1]], "tokens": [bos[0]]}},
        }
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": number, "content": token, "special": kinds[number] == _CONTROL, **flags}
            for number, token in enumerate(tokens)
            if kinds.get(number) in (_CONTROL, _USER_DEFINED)
        ],
        "normalizer": {"type": "NFC"} if split == "qwen2" else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": _SPLITS[split]},
        "post_processor": opening,
        "decoder": _BYTES,
        "model": {
            "type": "BPE",
            "ignore_merges": split == "llama-bpe",
            "vocab": {token: number for number, token in enumerate(tokens) if kinds.get(number) != _UNUSED},
            "merges": settings.values["ggml.merges"],
        },
    }


def configuration(settings: Fields) -> Json:
    """tokenizer_config.json."""
    named = {role: token for role, (token, _) in _by_role(settings).items()}
    return {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "chat_template": settings.values.get("chat_template"),
        **named,
    }


def end_tokens(settings: Fields) -> list[int]:
    found = (number for name in ("eos", "eot", "eom") for number in settings.integers(f"ggml.{name}_token_id"))
    return list(dict.fromkeys(found))
