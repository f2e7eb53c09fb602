"""Tokenizers, and the text that they stream."""

import json
import random
from pathlib import Path

import pytest
import tokenizers
from support import TINY_LLAMA
from tokenizer_cases import BYTE_LEVEL, CASES, PIECES, TEXTS, write_case, write_model

from opwright import models
from opwright.models.sampling import until_stop
from opwright.models.tokenizer import Tokenizer, load_tokenizer

RECORDED = json.loads(Path(__file__).with_name("auto_tokenizer.json").read_text())


@pytest.mark.parametrize("name", CASES)
def test_prompts_have_the_tokens_that_auto_tokenizer_gave(tmp_path, name):
    model = write_case(tmp_path, name)
    if name == "qwen3 spaced" and not tokenizers.__version__.startswith("0."):
        with pytest.raises(ValueError, match="tokenizers<1 reads more"):
            load_tokenizer(model)
        return
    tokenizer = load_tokenizer(model)
    assert [tokenizer.prompt(text) for text in TEXTS] == RECORDED[name]


def test_a_prompt_opens_once(tmp_path):
    tokenizer = load_tokenizer(write_model(tmp_path, PIECES))
    assert [tokenizer.prompt(text).count(1) for text in ("the", "<s>the", "")] == [1, 1, 1]


@pytest.mark.parametrize("name", ["bytes", "as it stands", "pieces", "llama", "gemma", "word pieces"])
def test_what_is_streamed_is_the_whole_decoding_cut_at_the_first_stop(tmp_path, name):
    tokenizer = Tokenizer() if name == "bytes" else load_tokenizer(write_case(tmp_path, name))
    rng = random.Random(0)
    parts = tokenizer.encode(["the", " a", " ", "é", "🦊", "\n", " .", "<s>", "<|im_end|>", "\ufffd"])
    parts += [part[:-1] for part in parts] + [part[1:] for part in parts]  # broken characters
    for _ in range(400):
        prompt = tokenizer.encode([rng.choice(["", "a", "a ", "🦊🦊🦊a", "the" + "<s>" * 9])])[0]
        tokens = [token for part in rng.choices(parts, k=8) for token in part]
        text = tokenizer.decode(prompt + tokens)[len(tokenizer.decode(prompt)) :]
        starts = rng.choices(range(len(text) + 1), k=rng.randrange(4))
        stops = [text[start : start + rng.randrange(1, 6)] + rng.choice(["", "a"]) for start in starts]
        end = min((text.index(stop) for stop in stops if stop and stop in text), default=None)
        assert "".join(until_stop(tokenizer.pieces(prompt, tokens), stops)) == text[:end]


def test_a_prompt_that_ends_in_byte_tokens_is_continued_by_whole_characters(tmp_path):
    tokenizer = load_tokenizer(write_model(tmp_path, PIECES))
    prompt, whole = tokenizer.encode(["€€€", "€€€é the"])
    assert "".join(tokenizer.pieces(prompt, whole[len(prompt) :])) == "é the"


def test_text_is_held_back_only_while_it_may_begin_a_stop():
    pieces = iter(["xa", "y", "a", "b", "c", "never read"])
    assert list(until_stop(pieces, ["abc", "b"])) == ["x", "ay", "", "", ""]
    assert next(pieces) == "never read"


@pytest.mark.parametrize(
    ("file", "value", "message"),
    [
        ("tokenizer_config", {"eos_token": 2}, "eos_token must give a token's text"),
        ("tokenizer_config", {"bos_token": {"id": 2}}, "bos_token must give a token's text"),
        ("tokenizer_config", {"chat_template": ["x"]}, "chat_template must be text"),
        ("tokenizer_config", {"added_tokens_decoder": {"a": {}}}, "must give an id"),
        ("tokenizer_config", {"additional_special_tokens": "<x>"}, "must be a list"),
        ("special_tokens_map", {"pad_token": []}, "pad_token must give a token's text"),
        ("added_tokens", {"<x>": None}, "must give an id"),
        ("tokenizer", BYTE_LEVEL | {"model": {}}, "not a tokenizer"),
        ("generation_config", {"eos_token_id": "</s>"}, "eos_token_id must be an integer"),
        ("config", TINY_LLAMA | {"rms_norm_eps": 10**400}, "rms_norm_eps is too large"),
        ("generation_config", {"stop_strings": [1]}, "stop_strings must be text"),
        ("generation_config", {"do_sample": True, "min_p": 2}, "min_p must be from 0 to 1"),
        *(
            (file, {"x": json.loads("[" * 600 + "]" * 600)}, "nested more than 32 deep")
            for file in ("config", "generation_config", "tokenizer_config", "adapter_config")
        ),
    ],
)
def test_a_malformed_file_is_refused_by_name(tmp_path, command, file, value, message):
    write_model(tmp_path)
    (tmp_path / f"{file}.json").write_text(json.dumps(value))
    status, output = command("sample", tmp_path, "--prompt", "a")
    assert (status, message in output, f"{file}.json" in output) == (2, True, True), output


def test_a_merge_brings_every_file_of_the_tokenizer(tmp_path, command):
    base, adapter, merged = (tmp_path / name for name in ("base", "adapter", "merged"))
    write_model(base, PIECES, added_tokens={}, vocab={})
    (base / "additional_chat_templates").mkdir()
    for name in ("tokenizer.model", "merges.txt", "additional_chat_templates/rag.jinja"):
        (base / name).write_text(name)
    model = models.from_pretrained(base)
    model.add_adapter(1)
    model.save_adapter(adapter)
    assert command("merge", adapter, "--out", merged)[0] == 0
    assert {x.relative_to(merged) for x in merged.rglob("*")} == {x.relative_to(base) for x in base.rglob("*")}

    # An adapter's own tokenizer wins, and takes the base's vocabulary files only if they are its own too.
    for description, out in ((PIECES, tmp_path / "same"), (BYTE_LEVEL, tmp_path / "other")):
        (adapter / "tokenizer.json").write_text(json.dumps(description))
        assert command("merge", base, "--adapter", adapter, "--out", out)[0] == 0
        assert json.loads((out / "tokenizer.json").read_text()) == description
        assert (out / "tokenizer.model").exists() == (description is PIECES)
