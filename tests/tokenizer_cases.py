"""Small tokenizers as models ship them, written as plain JSON so that any version of the library reads them."""

import json
import string

from support import TINY_LLAMA

from opwright import models

_SHOWN = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTES = [*map(chr, _SHOWN), *map(chr, range(256, 512 - len(_SHOWN)))]
_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
CHAT_ML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def added(content, **flags):
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {"content": content, **plain, "special": True, **flags}


def _description(model, specials, **steps):
    tokens = [{"id": model["vocab"].get(x, len(model["vocab"])), **added(x)} for x in specials]
    return {"version": "1.0", "added_tokens": tokens, "model": model, **steps}


def _bpe(tokens, merges, **settings):
    tokens = [*tokens, *(merge.replace(" ", "") for merge in merges)]
    return {"type": "BPE", "vocab": {token: n for n, token in enumerate(tokens)}, "merges": merges, **settings}


def _opens_with(token, number):
    first, text = {"SpecialToken": {"id": token, "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}
    special = {token: {"id": token, "ids": [number], "tokens": [token]}}
    pair = [first, text, {"Sequence": {"id": "B", "type_id": 1}}]
    return {"type": "TemplateProcessing", "single": [first, text], "pair": pair, "special_tokens": special}


_SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
BYTE_LEVEL = _description(
    _bpe([*_SPECIAL, *_BYTES], ["Ġ t", "h e", "Ġt he", "Ġ Ġ", "1 2", "Ċ Ċ", "Ã ©", ". Ċ"]),
    _SPECIAL,
    pre_tokenizer={"type": "Sequence", "pretokenizers": [{"type": "Digits", "individual_digits": True}, _BYTE_LEVEL]},
    decoder=_BYTE_LEVEL,
)
_UNSPACE = {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}
PIECES = _description(
    _bpe(
        ["<unk>", "<s>", "</s>", *(f"<0x{n:02X}>" for n in range(256)), "▁", *string.ascii_lowercase],
        ["▁ t", "h e", "▁t he", "▁ ▁", "▁ a"],
        byte_fallback=True,
        fuse_unk=True,
        unk_token="<unk>",
    ),
    ["<unk>", "<s>", "</s>"],
    normalizer={
        "type": "Sequence",
        "normalizers": [{"type": "Prepend", "prepend": "▁"}, _UNSPACE | {"pattern": {"String": " "}, "content": "▁"}],
    },
    post_processor=_opens_with("<s>", 1),
    decoder={
        "type": "Sequence",
        "decoders": [
            *(_UNSPACE, {"type": "ByteFallback"}, {"type": "Fuse"}),
            {"type": "Strip", "content": " ", "start": 1, "stop": 0},
        ],
    },
)
_WORDS = ["[UNK]", "[SEP]", ".", ",", "the", *string.ascii_lowercase, *(f"##{x}" for x in string.ascii_lowercase)]
WORD_PIECES = _description(
    {"type": "WordPiece", "vocab": {token: n for n, token in enumerate(_WORDS)}, "unk_token": "[UNK]"}
    | {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100},
    ["[UNK]", "[SEP]"],
    pre_tokenizer={"type": "Whitespace"},
    decoder={"type": "WordPiece", "prefix": "##", "cleanup": True},
)


def write_model(folder, description=BYTE_LEVEL, settings=None, config=None, **files):
    """A tiny model with this tokenizer. The other files are named without `.json`."""
    model = models.from_config(TINY_LLAMA | {"vocab_size": 300, "num_hidden_layers": 1} | (config or {}))
    model.save_pretrained(folder)
    for name, value in {"tokenizer": description, "tokenizer_config": settings or {}, **files}.items():
        (folder / f"{name}.json").write_text(json.dumps(value))
    return model


def _decoder(description, *more):
    tokens = {str(token["id"]): added(token["content"]) for token in description["added_tokens"]}
    return {
        "added_tokens_decoder": tokens | {str(len(description["model"]["vocab"]) + n): x for n, x in enumerate(more)}
    }


_CUT = {
    "truncation": {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0},
    "padding": {"strategy": {"Fixed": 99}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "<x>"},
}
_LLAMA, _GPT2 = {"tokenizer_class": "LlamaTokenizer"}, {"tokenizer_class": "GPT2TokenizerFast"}
_STRIPS = BYTE_LEVEL | {"added_tokens": [token | {"lstrip": True} for token in BYTE_LEVEL["added_tokens"]]}
# Each is the model's type, its tokenizer.json, its tokenizer_config.json and any other files.
CASES = {
    "as it stands": ("llama", BYTE_LEVEL, {}, {}),
    "cut and padded": ("llama", BYTE_LEVEL | _CUT, {"model_max_length": 3}, {}),
    "add_bos_token": ("llama", BYTE_LEVEL, {"add_bos_token": True, "bos_token": "<|im_start|>"}, {}),
    "no add_bos_token": ("llama", PIECES, _LLAMA | {"add_bos_token": False, "add_eos_token": True}, {}),
    "new roles": ("llama", BYTE_LEVEL, {"pad_token": "<y>", "eos_token": "<x>", "image_token": "</s>"}, {}),
    "additional": ("llama", BYTE_LEVEL, {"additional_special_tokens": ["<y>", "<x>"]}, {}),
    "extra": ("llama", BYTE_LEVEL, {"extra_special_tokens": {"a_token": "<y>"}, "unk_token": "<x>"}, {}),
    "decoder": ("llama", BYTE_LEVEL, _decoder(BYTE_LEVEL, added("<x>", rstrip=True), added("he", special=False)), {}),
    "decoder's flags": ("llama", _STRIPS, _decoder(BYTE_LEVEL), {}),
    "map": (
        "llama",
        BYTE_LEVEL,
        {"eos_token": "<y>"},
        {"special_tokens_map": {"eos_token": added("<x>", lstrip=True)}},
    ),
    "map beside decoder": ("llama", BYTE_LEVEL, _decoder(BYTE_LEVEL), {"special_tokens_map": {"eos_token": "<x>"}}),
    "added_tokens.json": ("llama", BYTE_LEVEL, {"eos_token": "<x>"}, {"added_tokens": {"<x>": 268, "<y>": 267}}),
    "split": ("llama", BYTE_LEVEL, {"split_special_tokens": True}, {}),
    "unknown class": ("llama", BYTE_LEVEL, {"tokenizer_class": "NovelTokenizer", "add_prefix_space": True}, {}),
    "gpt2 class": ("llama", BYTE_LEVEL, _GPT2 | _decoder(BYTE_LEVEL), {}),
    "gpt2 class, no tokens": ("llama", BYTE_LEVEL | _CUT, _GPT2 | {"added_tokens_decoder": {}}, {}),
    "gpt2 spaced": ("gpt2", BYTE_LEVEL, {"add_prefix_space": True}, {}),
    "gpt2 generic": ("gpt2", BYTE_LEVEL, {"tokenizer_class": "PreTrainedTokenizerFast"}, {}),
    "qwen2": ("qwen2", BYTE_LEVEL, _LLAMA, {}),
    "qwen3": ("qwen3", _STRIPS, {"eos_token": "<|im_end|>", "unk_token": None}, {}),
    "qwen3 spaced": ("qwen3", BYTE_LEVEL, {"tokenizer_class": "Qwen2Tokenizer", "add_prefix_space": True}, {}),
    "qwen3.5": ("qwen3_5_text", BYTE_LEVEL, {}, {}),
    "mamba2": ("mamba2", BYTE_LEVEL | {"post_processor": _opens_with("<|im_start|>", 1)}, {}, {}),
    "mamba2 pieces": ("mamba2", PIECES, _LLAMA, {}),
    "mistral": ("mistral", PIECES, _LLAMA, {}),
    "phi3": ("phi3", PIECES, _LLAMA, {}),
    "pieces": ("llama", PIECES, {}, {}),
    "llama": ("llama", PIECES, _LLAMA, {}),
    "llama legacy": ("llama", PIECES, _LLAMA | {"legacy": True} | _decoder(PIECES), {}),
    "llama unspaced": ("llama", PIECES, _LLAMA | {"add_prefix_space": False}, {}),
    "llama of bytes": ("llama", BYTE_LEVEL, _LLAMA, {}),
    "code llama": ("llama", PIECES, {"tokenizer_class": "CodeLlamaTokenizer", "legacy": True}, {}),
    "gemma": ("gemma3_text", PIECES, {"bos_token": "<s>"}, {}),
    "word pieces": ("llama", WORD_PIECES, {"eos_token": "[SEP]"}, {}),
}
TEXTS = ["the  12.\n\n1 é e\u0301 <x> the<y>a</s>the <|im_end|> 🦊", " the<s> a "]


def write_case(folder, name):
    family, description, settings, files = CASES[name]
    sizes = {"num_heads": 8, "head_dim": 8, "state_size": 4} if family == "mamba2" else {}
    return write_model(folder, description, settings, {"model_type": family, "pad_token_id": None, **sizes}, **files)
