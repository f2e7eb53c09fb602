"""`opwright sample`: its settings, its stops and its context."""

import io
import json
import sys

import pytest
from tokenizer_cases import CHAT_ML, write_model

import opwright as ow
from opwright import models, ops
from opwright.models.tokenizer import load_tokenizer

SETTINGS = {"eos_token": "<|endoftext|>", "chat_template": CHAT_ML}


@pytest.fixture
def script(monkeypatch):
    """Makes every model say a text, over and over. Returns the list that gets each call's prompt and settings."""

    def install(folder, text):
        tokenizer, calls = load_tokenizer(models.from_pretrained(folder)), []

        def stream(self, ids, count, **settings):
            calls.append((ids.tolist()[0], settings))
            return (ow.tensor([[token]]) for token in (tokenizer.encode([text])[0] * count)[:count])

        monkeypatch.setattr(models.CausalLM, "stream", stream)
        return tokenizer, calls

    return install


@pytest.mark.parametrize(
    ("saved", "options", "expected"),
    [
        ({"do_sample": True}, [], {"temperature": 1.0, "top_k": 50}),
        ({"do_sample": True, "top_k": 0, "min_p": 0.2}, [], {"top_k": 0, "min_p": 0.2}),
        ({"do_sample": True, "min_p": 0.2}, ["--top-k", 0, "--min-p", 0], {"top_k": 0, "min_p": 0}),
        ({"temperature": 0.5, "suppress_tokens": [3, 999]}, [], {"temperature": 0.0, "suppress": [3]}),
        ({"top_p": 0.5}, ["--temperature", 2], {"temperature": 2.0, "top_p": 0.5, "top_k": 0}),
    ],
)
def test_saved_settings_are_applied(tmp_path, command, script, saved, options, expected):
    write_model(tmp_path, generation_config=saved)
    calls = script(tmp_path, "b")[1]
    assert command("sample", tmp_path, "--prompt", "a", "--max-new-tokens", 1, *options) == (0, "ab\n")
    assert calls[0][1].items() >= expected.items()


def test_the_draws_follow_the_saved_settings(tmp_path, command):
    def text(**saved):
        ow.manual_seed(0)
        write_model(tmp_path, generation_config=saved)
        return command("sample", tmp_path, "--prompt", "a", "--max-new-tokens", 6, "--seed", 0)

    assert text() == text(do_sample=True, min_p=1.0) != text(do_sample=True)
    assert text(suppress_tokens=[token for token in range(300) if token != 3]) == (0, "a!!!!!!\n")


def test_min_p_keeps_the_tokens_near_the_likeliest():
    ow.manual_seed(0)
    logits = ow.tensor([0.5, 0.3, 0.15, 0.05]).log().expand(400, 4)
    assert [set(ops.sample(logits, min_p=x).tolist()) for x in (0.2, 0.4, 1)] == [{0, 1, 2}, {0, 1}, {0}]


def test_settings_that_are_not_applied_are_named(tmp_path, command):
    write_model(tmp_path, config={"num_beams": 1, "no_repeat_ngram_size": 3, "typical_p": 0.5, "bad_words_ids": []})
    (tmp_path / "generation_config.json").unlink(missing_ok=True)  # older models have them in config.json
    job = ["sample", tmp_path, "--prompt", "a", "--max-new-tokens", 0]
    assert command(*job)[1].endswith("not applied: no_repeat_ngram_size\n")
    assert command(*job, "--top-k", 2)[1].endswith("not applied: no_repeat_ngram_size, typical_p\n")


def test_a_stop_may_be_saved_or_be_a_special_token(tmp_path, command, script):
    write_model(tmp_path, generation_config={"stop_strings": "d"})
    script(tmp_path, "b<|im_start|>cde")
    assert command("sample", tmp_path, "--prompt", "a") == (0, "abc\n")
    assert command("sample", tmp_path, "--prompt", "a", "--stop", "<|im_start|>") == (0, "ab\n")


@pytest.mark.parametrize(
    ("ending", "saved"),
    [("<|im_end|>", {"eos_token_id": [0, 2]}), ("[END]", {"eos_token_id": [0], "stop_strings": ["[END]"]})],
)
def test_a_chat_stops_at_the_turns_end_and_what_is_saved_says_so(tmp_path, command, script, monkeypatch, ending, saved):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path / "base", settings=SETTINGS | {"chat_template": CHAT_ML.replace("<|im_end|>", ending)})
    turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    (tmp_path / "chat.jsonl").write_text(json.dumps({"messages": turns}))
    for out, options in (("full", []), ("adapter", ["--lora", 1])):
        assert command("finetune", "base", "--data", "chat.jsonl", "--steps", 1, "--out", out, *options)[0] == 0
    assert command("merge", "adapter", "--out", "merged")[0] == 0
    for folder in ("full", "adapter", "merged"):
        assert json.loads((tmp_path / folder / "generation_config.json").read_text()) == saved
    script("base", f"b{ending}\nmore")
    assert command("sample", "base", "--chat", "--prompt", "a") == (0, "b\n")
    assert command("sample", "adapter", "--prompt", "a") == (0, "ab\n")


def test_a_prompt_that_does_not_fit_is_refused(tmp_path, command):
    write_model(tmp_path, settings=SETTINGS)
    assert command("sample", tmp_path, "--prompt", "a" * 64, "--max-new-tokens", 1)[1].count("opwright") == 0
    assert "from its later half" in command("sample", tmp_path, "--prompt", "a" * 64, "--max-new-tokens", 2)[1]
    for options, count in (([], 65), (["--chat"], 84)):
        status, output = command("sample", tmp_path, "--prompt", "a" * 65, *options)
        assert (status, f"has {count} tokens, and the model has 64 positions" in output) == (2, True), output


def test_a_chat_that_outgrows_the_context_drops_whole_turns(tmp_path, command, script, monkeypatch):
    write_model(tmp_path, settings=SETTINGS, config={"max_position_embeddings": 80})
    tokenizer, calls = script(tmp_path, "ok<|im_end|>")
    monkeypatch.setattr(sys, "stdin", io.StringIO("one\ntwo\nsix\n"))
    status, output = command("sample", tmp_path, "--chat", "--system", "S")
    assert (status, output.count("its 2 oldest turns were dropped")) == (0, 1)
    assert tokenizer.decode(calls[-1][0]) == "system\nS\nuser\ntwo\nassistant\nok\nuser\nsix\nassistant\n"


def test_an_answer_that_fills_the_context_drops_old_turns_and_then_ends(tmp_path, command, script, monkeypatch):
    write_model(tmp_path, settings=SETTINGS)
    tokenizer, calls = script(tmp_path, "x")
    monkeypatch.setattr(sys, "stdin", io.StringIO("a\nb\n"))
    assert command("sample", tmp_path, "--chat", "--max-new-tokens", 15)[1].startswith(("x" * 15 + "\n") * 2)
    assert (len(calls[1][0]), tokenizer.decode(calls[2][0])) == (57, "user\nb\nassistant\n" + "x" * 8)
    output = command("sample", tmp_path, "--chat", "--prompt", "a")[1]
    assert output == "x" * 45 + "\nopwright: the answer ends here, because the model's 64 positions are full\n"
