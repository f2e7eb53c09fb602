"""Checkpoints and adapters, to and from transformers and PEFT."""

import json

import numpy as np
import pytest
from checkpoints import CONFIGS, LLAMA3_ROPE, peer_model, randomise
from support import assert_close

import opwright as ow
from opwright import models

pytestmark = pytest.mark.peer
IDS = np.random.default_rng(0).integers(1, 300, size=(2, 20))


def peer_logits(peer):
    import torch

    return peer(torch.tensor(IDS)).logits.detach()


@pytest.mark.parametrize("family", CONFIGS)
def test_logits_gradients_and_greedy_text(tmp_path, family):
    import torch
    from transformers import AutoModelForCausalLM

    peer = peer_model(family)
    peer.save_pretrained(tmp_path / "theirs", max_shard_size="30KB")
    model = models.from_pretrained(tmp_path / "theirs")
    assert model.state_dict().keys() == peer.state_dict().keys()
    assert_close(model(ow.tensor(IDS)), peer_logits(peer), 1e-4)

    model.loss(ow.tensor(IDS), ow.tensor(IDS[::-1])).backward()
    logits = peer(torch.tensor(IDS)).logits.flatten(0, 1)
    torch.nn.functional.cross_entropy(logits, torch.tensor(IDS[::-1].copy()).flatten()).backward()
    assert_close(model.model.embed_tokens.weight.grad, peer.get_input_embeddings().weight.grad)

    prompt, settings = IDS[:, :7], {"max_new_tokens": 12, "repetition_penalty": 1.5}
    expected = peer.generate(torch.tensor(prompt), do_sample=False, pad_token_id=0, **settings)
    assert model.generate(ow.tensor(prompt), **settings).tolist() == expected.tolist()

    model.save_pretrained(tmp_path / "ours", max_shard_size=30_000)
    again, report = AutoModelForCausalLM.from_pretrained(tmp_path / "ours", output_loading_info=True)
    assert not any(report.values())
    assert np.array_equal(peer_logits(again), peer_logits(peer))

    (tmp_path / "theirs/config.json").write_text(json.dumps(CONFIGS[family] | {"model_type": family}))
    assert_close(models.from_pretrained(tmp_path / "theirs")(ow.tensor(IDS)), peer_logits(peer), 1e-4)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_weights_are_kept_as_stored(tmp_path, dtype):
    import torch
    from safetensors.torch import load_file

    peer = peer_model("qwen3").to(getattr(torch, dtype))
    peer.save_pretrained(tmp_path / "theirs")
    model = models.from_pretrained(tmp_path / "theirs", dtype=None)
    assert {p.dtype.name for p in model.parameters() if p.ndim == 2} == {dtype}
    assert_close(
        model(ow.tensor(IDS)), peer_logits(type(peer).from_pretrained(tmp_path / "theirs", dtype=torch.float32)), 1e-4
    )
    assert np.array_equal(model(ow.tensor(IDS)), models.from_pretrained(tmp_path / "theirs")(ow.tensor(IDS)))
    model.save_pretrained(tmp_path / "ours")
    ours, theirs = (load_file(tmp_path / side / "model.safetensors") for side in ("ours", "theirs"))
    assert all(torch.equal(ours[name].float(), tensor.float()) for name, tensor in theirs.items())


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama", {"target_modules": ["q_proj", "v_proj"], "use_rslora": True}),
        ("gemma3_text", {"target_modules": ["up_proj", "o_proj"], "layers_to_transform": [1], "lora_dropout": 0.5}),
        ("gpt2", {"target_modules": "all-linear", "fan_in_fan_out": True}),
    ],
)
def test_adapters_go_both_ways_and_merge(tmp_path, family, settings):
    import peft

    peer_model(family).save_pretrained(tmp_path / "base")
    base = models.from_pretrained(tmp_path / "base")

    def fresh():
        from transformers import AutoModelForCausalLM

        return AutoModelForCausalLM.from_pretrained(tmp_path / "base")

    peer = peft.get_peft_model(fresh(), peft.LoraConfig(r=3, lora_alpha=5, task_type="CAUSAL_LM", **settings)).eval()
    randomise(p for p in peer.parameters() if p.requires_grad)
    peer.save_pretrained(tmp_path / "theirs")
    model = models.from_pretrained(tmp_path / "theirs")
    assert_close(model(ow.tensor(IDS)), peer_logits(peer), 1e-4)
    assert np.abs(base(ow.tensor(IDS)).numpy() - peer_logits(peer).numpy()).max() > 0.1

    model.save_adapter(tmp_path / "ours")
    assert_close(peer_logits(peft.PeftModel.from_pretrained(fresh(), tmp_path / "ours")), peer_logits(peer))
    model.merge_adapter()
    assert model.state_dict().keys() == base.state_dict().keys()
    assert_close(model(ow.tensor(IDS)), peer_logits(peer), 1e-4)


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M", "distilbert/distilgpt2"])
def test_greedy_text_of_real_checkpoints(name, command):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(name)
        peer = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    except OSError as error:
        pytest.skip(f"transformers cannot download it: {error}")
    tokens = peer.generate(**tokenizer("Paris is the", return_tensors="pt"), max_new_tokens=6, do_sample=False)
    status, output = command("sample", name, "--prompt", "Paris is the", "--max-new-tokens", 6)
    assert (status, output.startswith(tokenizer.decode(tokens[0]) + "\n")) == (0, True), output


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama", {"rope_theta": None, "rope_parameters": {"rope_type": "default", "rope_theta": 50.0}}),
        ("llama", {"rope_scaling": {}, "rope_parameters": {"rope_type": "linear", "factor": 3.0}}),
        ("llama", {"original_max_position_embeddings": 16}),
        ("llama", {"rope_scaling": {k: x for k, x in LLAMA3_ROPE.items() if not k.startswith("original")}}),
        ("qwen3", {"rope_parameters": {"rope_theta": 50.0}, "rope_scaling": {"type": "linear", "factor": 2.0}}),
        ("gemma3_text", {"rope_parameters": {"full_attention": {"rope_theta": 50.0}, "sliding_attention": {}}}),
    ],
)
def test_rope_settings_in_both_spellings(tmp_path, family, settings):
    from transformers import AutoModelForCausalLM

    peer_model(family).save_pretrained(tmp_path)
    config = {name: x for name, x in (CONFIGS[family] | settings).items() if x is not None}
    (tmp_path / "config.json").write_text(json.dumps(config | {"model_type": family}))
    peer = AutoModelForCausalLM.from_pretrained(tmp_path)
    assert_close(models.from_pretrained(tmp_path)(ow.tensor(IDS)), peer_logits(peer), 1e-4)


def test_an_adapter_in_its_bases_folder_is_applied_by_both(tmp_path):
    from transformers import AutoModelForCausalLM

    peer_model("llama").save_pretrained(tmp_path)
    model = models.from_pretrained(tmp_path)
    model.add_adapter(2)
    model.model.layers[0].mlp.down_proj.lora_B.weight.detach().add_(1)
    model.save_adapter(tmp_path)
    assert_close(model(ow.tensor(IDS)), peer_logits(AutoModelForCausalLM.from_pretrained(tmp_path)), 1e-4)


def test_the_tokens_that_can_be_drawn():
    import torch
    from transformers import MinPLogitsWarper, TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

    logits = np.random.default_rng(0).normal(size=(1, 60)).astype(np.float32)
    scores = torch.tensor(logits)
    for warp in (TemperatureLogitsWarper(0.8), TopKLogitsWarper(50), TopPLogitsWarper(0.9), MinPLogitsWarper(0.2)):
        scores = warp(None, scores)
    ow.manual_seed(0)
    drawn = ow.ops.sample(ow.tensor(logits).expand(2000, 60), temperature=0.8, top_k=50, top_p=0.9, min_p=0.2)
    assert set(drawn.tolist()) == set(np.flatnonzero(scores.isfinite()))
