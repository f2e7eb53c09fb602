"""A model's folder tokenizes as it does in transformers."""

import json
import random
from types import SimpleNamespace

import pytest
from support import ROOT, TINY_LLAMA
from tokenizer_cases import CASES, TEXTS, write_case

from opwright import models
from opwright.models.families import parse_config
from opwright.models.tokenizer import load_tokenizer

pytestmark = pytest.mark.peer
PARTS = [*" \n\ta1.é🦊", "  ", "the", "12", "'s", "e\u0301", "<x>", "<s>", "</s>", "<|im_end|>", "<|endoftext|>"]


def assert_same(tokenizer, peer):
    choices = random.Random(0).choices
    texts = [*TEXTS, *("".join(choices(PARTS, k=8)) for _ in range(200))]
    tokens = peer(texts, add_special_tokens=False)["input_ids"]
    assert tokenizer.encode(texts) == tokens
    assert [tokenizer.decode(row) for row in tokens] == peer.batch_decode(tokens, skip_special_tokens=True)
    assert tokenizer.prompt("the") == peer("the")["input_ids"]
    assert list(tokenizer.closing) == [peer.eos_token_id] * (peer.eos_token is not None)


@pytest.mark.parametrize("name", CASES)
def test_every_file_counts_as_it_does_for_auto_tokenizer(tmp_path, name):
    from transformers import AutoTokenizer

    write_case(tmp_path, name)
    peer = AutoTokenizer.from_pretrained(tmp_path)
    assert_same(load_tokenizer(models.from_pretrained(tmp_path)), peer)
    # transformers cannot be installed beside the newest tokenizers, so the default tier compares that with this file.
    recorded = json.loads((ROOT / "tests/training/auto_tokenizer.json").read_text())
    assert peer(TEXTS)["input_ids"] == recorded[name]


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"])
def test_real_tokenizers(name):
    from transformers import AutoConfig, AutoTokenizer

    try:
        peer, family = AutoTokenizer.from_pretrained(name), AutoConfig.from_pretrained(name).model_type
    except OSError as error:
        pytest.skip(f"transformers cannot download it: {error}")
    config = parse_config(TINY_LLAMA | {"model_type": family, "vocab_size": len(peer)})
    weightless = SimpleNamespace(name_or_path=name, revision=None, config=config, generation_config={})
    assert_same(load_tokenizer(weightless), peer)
