"""What transformers' AutoTokenizer makes of a tokenizer's files.

It does not take tokenizer.json as it stands. The other files add tokens, and some values of `tokenizer_class` keep only
the vocabulary, the merges and the post-processor, and bring the other steps themselves. Beside a tokenizer.json,
`add_bos_token` and `add_eos_token` count for nothing.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from opwright._files import read_text
from opwright.errors import InputFileError
from opwright.models.config import Config, Fields
from opwright.models.source import Source, read_settings

MAIN, SETTINGS = "tokenizer.json", "tokenizer_config.json"
VOCABULARIES = ("tokenizer.model", "spiece.model", "tekken.json", "vocab.json", "merges.txt", "vocab.txt")
"""The vocabulary again, in the forms that other programs read."""
_NAMES = (MAIN, SETTINGS, "special_tokens_map.json", "added_tokens.json", "chat_template.jinja", "chat_template.json")
FILES = (*_NAMES, *VOCABULARIES)
_TEMPLATES = "additional_chat_templates"
_ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")

Json = dict[str, Any]

_QWEN_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_FROM_PIECES: list[Json] = [
    {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
    {"type": "ByteFallback"},
    {"type": "Fuse"},
]


def _bytes(prefix_space: bool, splits: bool = True) -> Json:
    return {"type": "ByteLevel", "add_prefix_space": prefix_space, "trim_offsets": True, "use_regex": splits}


def _gpt2(settings: Fields) -> Json:
    return {"pre_tokenizer": _bytes(settings.flag("add_prefix_space")), "decoder": _bytes(True)}


def _gpt_neox(settings: Fields) -> Json:
    return _gpt2(settings) | {"normalizer": {"type": "NFC"}, "post_processor": None}


def _qwen2(settings: Fields, pattern: str = _QWEN_WORDS) -> Json:
    words = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    steps = {"type": "Sequence", "pretokenizers": [words, _bytes(settings.flag("add_prefix_space"), splits=False)]}
    return {"normalizer": {"type": "NFC"}, "pre_tokenizer": steps, "decoder": _bytes(True)}


def _qwen3_5(settings: Fields) -> Json:
    """Combining marks count as letters."""
    return _qwen2(settings, _QWEN_WORDS.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"\s\p{L}", r"\s\p{L}\p{M}"))


def _llama(settings: Fields) -> Json:
    spaced = settings.flag("add_prefix_space", True)
    scheme = "never" if not spaced else "always" if settings.flag("legacy") else "first"
    unspace = [{"type": "Strip", "content": " ", "start": 1, "stop": 0}] * spaced
    return {
        "model": {"byte_fallback": True, "fuse_unk": True},
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": False},
        "decoder": {"type": "Sequence", "decoders": _FROM_PIECES + unspace},
    }


def _code_llama(settings: Fields) -> Json:
    return _llama(Fields(settings.values | {"legacy": False}, settings.caller))


def _gemma(settings: Fields) -> Json:
    unknown = _token(settings.values.get("unk_token", "<unk>"), settings.caller, "unk_token")["content"]
    return {
        "model": {"byte_fallback": True, "fuse_unk": True, "unk_token": unknown},
        "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        "decoder": {"type": "Sequence", "decoders": _FROM_PIECES},
    }


class _Class(NamedTuple):
    steps: Callable[[Fields], Json]
    tokens: Mapping[str, str | None]
    """The special tokens that it has unless the files name others."""


_END = "<|endoftext|>"
_LLAMA_TOKENS = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
_CLASSES = {
    "GPT2Tokenizer": _Class(_gpt2, {"bos_token": _END, "eos_token": _END, "unk_token": _END, "pad_token": None}),
    "GPTNeoXTokenizer": _Class(
        _gpt_neox, {"bos_token": _END, "eos_token": _END, "unk_token": _END, "pad_token": "<|padding|>"}
    ),
    "Qwen2Tokenizer": _Class(_qwen2, {"eos_token": _END, "unk_token": _END, "pad_token": _END}),
    "Qwen3_5Tokenizer": _Class(_qwen3_5, {"eos_token": _END, "unk_token": _END, "pad_token": _END}),
    "LlamaTokenizer": _Class(_llama, _LLAMA_TOKENS),
    "CodeLlamaTokenizer": _Class(_code_llama, _LLAMA_TOKENS),
    "GemmaTokenizer": _Class(_gemma, {f"{role}_token": f"<{role}>" for role in ("bos", "eos", "unk", "pad", "mask")}),
}
_USUAL_CLASS = {
    "gpt2": "GPT2Tokenizer",
    "mamba2": "GPTNeoXTokenizer",
    **dict.fromkeys(("qwen3", "qwen3_moe", "qwen3_next"), "Qwen2Tokenizer"),
    "qwen3_5_text": "Qwen3_5Tokenizer",
    **dict.fromkeys(("gemma2", "gemma3", "gemma3_text"), "GemmaTokenizer"),
}
_FIXED_CLASS = {  # whatever the files name. With none, tokenizer.json stands as it is
    "qwen2": "Qwen2Tokenizer",
    **dict.fromkeys(("qwen3_5", "qwen3_5_moe", "qwen3_5_moe_text"), "Qwen3_5Tokenizer"),
    **dict.fromkeys(("granite", "ministral3", "mistral", "mistral3", "olmo3", "phi3"), ""),
}


@dataclasses.dataclass(frozen=True)
class Recipe:
    description: Json
    """In tokenizer.json's format."""
    added: list[Json]
    """The arguments of each `AddedToken` to add to that, in order."""
    special: dict[str, str]
    """Tokens by their roles, such as "eos_token"."""
    split_special_tokens: bool
    chat_template: str | None


def _token(value: Any, where: str, name: str, **flags: bool) -> Json:
    token = value if isinstance(value, dict) else {"content": value, **flags}
    given = {flag: token[flag] for flag in _FLAGS if token.get(flag) is not None}
    if not isinstance(token.get("content"), str) or not all(isinstance(flag, bool) for flag in given.values()):
        raise InputFileError(f"{where}: {name} must give a token's text (got {value!r:.80})")
    return {"content": token["content"], **given}


def _numbered(tokens: Any, where: str, name: str) -> dict[int, Json]:
    """Added tokens by their ids, from tokenizer.json's list or from `added_tokens_decoder`."""
    try:
        pairs = tokens.items() if isinstance(tokens, dict) else [(token["id"], token) for token in tokens]
        numbered = {int(number): token for number, token in pairs}
    except (KeyError, TypeError, ValueError, OverflowError):
        raise InputFileError(f"{where}: {name} must give an id for each token") from None
    return {number: _token(token, where, name) for number, token in numbered.items()}


def _special_tokens(settings: Fields) -> Iterator[tuple[str | None, Json]]:
    """Each with its role, if it has one."""
    values = settings.values
    name = "extra_special_tokens" if values.get("extra_special_tokens") else "additional_special_tokens"
    extra = values.get(name, [])
    if not isinstance(extra, list | dict):
        raise settings.fault(f"{name} must be a list of tokens", name)
    roles = {role: values[role] for role in _ROLES if role in values}
    roles |= {role: x for role, x in values.items() if role.endswith("_token") and isinstance(x, str | dict)}
    for role, value in (roles | extra if isinstance(extra, dict) else roles).items():
        yield role, _token(value, settings.caller, role) | {"special": True}
    for value in extra if isinstance(extra, list) else ():
        yield None, _token(value, settings.caller, name, special=True)


def _class_name(settings: Fields, description: Json, config: Config) -> str:
    if (model_type := config.given["model_type"]) in _FIXED_CLASS:
        return _FIXED_CLASS[model_type]
    name = settings.values.get("tokenizer_class") or config.given.get("tokenizer_class")
    name = str(name or _USUAL_CLASS.get(model_type)).removesuffix("Fast")
    steps = [description.get(step) for step in ("normalizer", "pre_tokenizer", "post_processor", "decoder")]
    return "" if name == "LlamaTokenizer" and "'ByteLevel'" in repr(steps) else name


def _chat_template(source: Source, settings: Fields) -> str | None:
    if path := source.find("chat_template.jinja"):
        return read_text(path)
    given = settings.values.get("chat_template")
    if isinstance(given, list) and all(isinstance(item, dict) and "template" in item for item in given):
        given = {str(item.get("name")): item["template"] for item in given}
    text = given.get("default") if isinstance(given, dict) else given
    if not isinstance(text, str | None):
        raise InputFileError(f"{settings.caller}: chat_template must be text, or a list of names with templates")
    return text


def read(source: Source, config: Config) -> Recipe:
    path = source.file(MAIN)
    description, values = read_settings(path), source.settings(SETTINGS)
    where = str(source.find(SETTINGS) or source)
    own = Fields(description, str(path))
    if "added_tokens_decoder" in values:
        numbered = _numbered(values["added_tokens_decoder"], where, "added_tokens_decoder")
    else:
        if roles := source.find("special_tokens_map.json"):
            values |= (named := read_settings(roles))
            list(_special_tokens(Fields(named, str(roles))))  # so that a fault names this file
        special = {token["content"] for _, token in _special_tokens(Fields(values, where))}
        listed = source.settings("added_tokens.json").items()
        tokens = [{"id": number, "content": text, "special": text in special} for text, number in listed]
        numbered = _numbered(tokens, str(source), "added_tokens.json")
        numbered |= _numbered(own.values.get("added_tokens", []), own.caller, "added_tokens")

    name = _class_name(Fields(values, where), description, config)
    # Only tokenizers 1.x writes a later version, and no class takes one apart.
    kind = _CLASSES.get(name) if description.get("version", "1.0") == "1.0" else None
    defaults = {"pad_token": own.table("padding").get("pad_token"), **(kind.tokens if kind else {})}
    settings = Fields(defaults | values, where)
    if kind:
        steps, model = kind.steps(settings), own.table("model")
        description = {"version": "1.0", "added_tokens": [], "post_processor": own.values.get("post_processor")}
        kept = {"type": "BPE", "vocab": model.get("vocab"), "merges": model.get("merges") or []}
        description |= steps | {"model": kept | steps.get("model", {})}

    added = [numbered[number] for number in sorted(numbered)]
    held = _numbered(description.get("added_tokens", []), own.caller, "added_tokens")
    known = {token["content"] for token in (*added, *held.values())}
    specials = list(_special_tokens(settings))
    by_role = {role: token["content"] for role, token in specials if role}
    for token in added:
        if token["content"] in by_role.values() and token not in held.values():
            token.update(normalized=token.get("normalized", not token.get("special")), special=True)
    added += [token for _, token in specials if token["content"] not in known]
    if name == "Qwen2Tokenizer":  # it adds them once more, with no flags
        added += [{"content": token["content"], "special": True} for _, token in specials]
    return Recipe(
        description | {"padding": None, "truncation": None},
        added,
        by_role,
        settings.flag("split_special_tokens"),
        _chat_template(source, settings),
    )


def find_all(source: Source) -> dict[str, Path]:
    """Every file of the tokenizer, by its name in the folder."""
    folder = source.file(MAIN).parent
    others = [*folder.glob("tokenizer.model*"), *folder.glob("*.tiktoken"), *folder.glob(f"{_TEMPLATES}/*.jinja")]
    names = [*FILES, f"{_TEMPLATES}/tool_use.jinja"]
    names += [path.relative_to(folder).as_posix() for path in others]
    return {name: path for name in names if (path := source.find(name))}


def same_vocabulary(first: Source, second: Source) -> bool:
    one, other = (Fields(x.settings(MAIN), str(x)).table("model").get("vocab") for x in (first, second))
    return bool(one == other)
