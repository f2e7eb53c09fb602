"""`opwright merge` writes what `merge_adapter` and `save_pretrained` would, in a part of the memory."""

import json

import numpy as np
import pytest
from family_configs import TEXT, TOWERS
from safetensors.numpy import load_file, save_file
from support import TINY_LLAMA, allocated, normal, snapshot

import opwright as ow
from opwright import models

GPT2 = {"model_type": "gpt2", "vocab_size": 256, "n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 8}
BYTES = {"vocab_size": 256, "vocab_size_per_layer_input": 256}  # such a model needs no tokenizer
CONFIGS = {name: config | BYTES for name, config in TEXT.items()} | {"gpt2": GPT2}
QUICK = ("gpt2", "gpt_oss")


@pytest.fixture(autouse=True)
def _work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def adapt():
    """Save an adapter for the model in `base`, and return that model with it merged."""
    model = models.from_pretrained("base", dtype=ow.float32)
    model.add_adapter(2, 3.0)
    for seed, (name, tensor) in enumerate(model.state_dict().items()):
        if "lora_B" in name:
            tensor.copy_(ow.tensor(normal(*tensor.shape, seed=seed)))
    model.save_adapter("adapter")
    model.merge_adapter()
    return model


@pytest.mark.parametrize("name", [pytest.param(x, marks=() if x in QUICK else pytest.mark.sweep) for x in CONFIGS])
def test_the_files_are_those_of_a_merge_in_memory(name, tmp_path, command):
    models.from_config(CONFIGS[name]).save_pretrained("base")
    adapt().save_pretrained("whole")
    assert command("merge", "adapter", "--out", "merged")[0] == 0
    assert snapshot(tmp_path / "merged") == snapshot(tmp_path / "whole") != snapshot(tmp_path / "base")


def test_a_vision_tower_is_kept_as_it_is_whatever_the_dtype(tmp_path, command):
    models.from_config(CONFIGS["gemma4_text"]).save_pretrained("base")
    tensors = {n.replace("model.", "model.language_model."): x for n, x in load_file("base/model.safetensors").items()}
    save_file(tensors | {"model.vision_tower.weight": normal(3, 5)}, "base/model.safetensors")
    (tmp_path / "base/config.json").write_text(json.dumps(TOWERS["gemma4"] | {"text_config": CONFIGS["gemma4_text"]}))
    adapt().save_pretrained("whole")
    assert command("merge", "adapter", "--out", "merged", "--dtype", "float16")[0] == 0
    merged, whole = load_file("merged/model.safetensors"), load_file("whole/model.safetensors")
    narrow = {name: x.astype(np.float16) for name, x in whole.items() if x.ndim > 1 and "tower" not in name}
    np.testing.assert_equal(merged, whole | narrow)
    assert json.loads((tmp_path / "merged/config.json").read_text())["dtype"] == "float16"


def test_a_model_that_would_not_fit_is_merged(command):
    sizes = {"hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 8}
    models.from_config(TINY_LLAMA | BYTES | sizes).save_pretrained("base")
    size = sum(4 * p.numel() for p in adapt().parameters())
    ow.set_memory_limit(allocated() + size // 3)
    try:
        assert command("merge", "adapter", "--out", "merged", "--dtype", "bfloat16")[0] == 0
    finally:
        ow.set_memory_limit(None)
    assert models.from_pretrained("merged", dtype=None).lm_head.weight.dtype is ow.bfloat16


def test_float16_that_would_overflow_and_a_missing_adapter_are_refused(tmp_path, command):
    models.from_config(GPT2 | {"initializer_range": 1e6}).save_pretrained("base")
    adapt()
    status, output = command("merge", "adapter", "--out", "merged", "--dtype", "float16")
    assert (status, "pass --dtype bfloat16" in output, snapshot(tmp_path / "merged")) == (2, True, {})
    status, output = command("merge", "base", "--out", "merged")
    assert (status, "has no adapter" in output) == (2, True)
