"""What each family must do that needs no peer."""

import json

import numpy as np
import pytest
from family_configs import TEXT, TOWERS
from safetensors.numpy import load_file, save_file
from support import assert_close

import opwright as ow
from opwright import models, ops
from opwright.debug.stages import find_sites
from opwright.models.families import FAMILIES, parse_config

IDS = np.random.default_rng(0).integers(2, 131, size=(1, 17))
QUICK = ("gemma4_text", "qwen3_5_text")
EACH = [pytest.param(name, marks=() if name in QUICK else pytest.mark.sweep) for name in TEXT]


def new_model(name):
    ow.manual_seed(0)
    return models.from_config(TEXT[name] | {"initializer_range": 0.2}).eval()


def test_every_family_has_a_config_to_be_tested_with():
    from peers.checkpoints import CONFIGS

    assert {config["model_type"] for config in TEXT.values()} | CONFIGS.keys() == FAMILIES.keys()


@pytest.mark.parametrize("name", EACH)
def test_examples_in_a_row_and_decoding_give_what_whole_rows_do(name):
    model, ids = new_model(name), ow.tensor(IDS)
    alone = ops.cat([model(piece) for piece in ids.split([2, 1, 14], 1)], 1)
    assert_close(model(ids, examples=ow.tensor([[0] * 2 + [1] + [2] * 14])), alone, 1e-4)
    tokens = model.generate(ids[:, 3:], 3)
    assert tokens[:, 14:].tolist() == model(tokens[:, :-1])[:, 13:].argmax(-1).tolist()


@pytest.mark.parametrize(
    "name", ["qwen3_5_text", *(pytest.param(x, marks=pytest.mark.sweep) for x in ("lfm2", "mamba2"))]
)
def test_no_gradient_crosses_from_one_example_to_another(name):
    model, ids = new_model(name), ow.tensor(np.arange(2, 19)[None])
    model.lm_head.weight = ow.nn.Parameter(model.lm_head.weight.detach().clone())  # untied
    model.loss(ids, ow.tensor(np.where(np.arange(17) < 9, -100, IDS)), examples=(ids > 10).to(ow.int32)).backward()
    sizes = np.abs(model.model.embed_tokens.weight.grad.numpy()).max(1)
    assert sizes[2:11].max() < 1e-5 * sizes[11:19].min()  # the decay's gradient is a running sum, which rounds


def test_what_the_text_model_does_not_use_outlives_its_files(tmp_path):
    new_model("gemma4_text").save_pretrained(tmp_path)
    text = load_file(tmp_path / "model.safetensors")
    tensors = {name.replace("model.", "model.language_model."): array for name, array in text.items()}
    tensors["model.vision_tower.steps"] = np.arange(3)
    tensors["model.audio_tower.limit"] = np.array(0.5, np.float16)
    tensors["model.language_model.layers.4.self_attn.k_proj.weight"] = np.ones((40, 64), np.float32)
    save_file(tensors, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(TOWERS["gemma4"]))
    (tmp_path / "processor_config.json").write_text("{}")
    model = models.from_pretrained(tmp_path)
    for path in tmp_path.iterdir():
        path.unlink()
    model.save_pretrained(tmp_path)
    np.testing.assert_equal(load_file(tmp_path / "model.safetensors"), tensors)
    assert (tmp_path / "processor_config.json").read_text() == "{}"
    assert json.loads((tmp_path / "config.json").read_text())["vision_config"] == TOWERS["gemma4"]["vision_config"]


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("gemma4_text", {"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
        ("gemma4_text", {"per_layer_config": {"1": {"skip": ["mlp"]}}}, "per_layer_config can only"),
        ("gemma4_text", {"num_kv_shared_layers": 4}, "num_kv_shared_layers leaves no layer"),
        ("gemma4", {"quantization_config": {"quant_method": "fp8"}}, "quant"),
        ("gemma4", {"text_config": None}, "needs text_config"),
        ("granite", {"partial_rotary_factor": 0.5}, "partial_rotary_factor is not supported"),
        ("lfm2", {"layer_types": ["mamba"] * 3}, "layer_types must"),
        ("mamba2", {"hidden_act": "gelu"}, "hidden_act"),
        ("mamba2", {"expand": 2}, "expand must equal"),
        ("mamba2", {"n_groups": 5}, "n_groups must divide"),
        ("mamba2", {"time_step_limit": [0, {"__float__": "NaN"}]}, "time_step_limit must be"),
        ("phi3", {"rope_scaling": {"type": "longrope", "short_factor": 2}}, "short_factor must be a list"),
        ("qwen3_5_text", {"linear_num_key_heads": 4}, "linear_num_key_heads must divide"),
        ("qwen3_moe", {"num_experts_per_tok": 8}, "num_experts_per_tok can be at most"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused_by_name(name, settings, message):
    with pytest.raises(ValueError, match=message):
        parse_config((TEXT | TOWERS)[name] | settings)


def test_dropout_on_the_experts_is_refused_before_anything_changes():
    model = new_model("qwen3_moe")
    with pytest.raises(ValueError, match="experts has no dropout"):
        model.add_adapter(2, dropout=0.1)
    assert not any("lora" in name for name in model.state_dict())


@pytest.mark.parametrize("infinity", ["Infinity", '{"__float__": "Infinity"}'])
def test_mamba_2_opens_with_each_spelling_of_infinity(infinity, tmp_path):
    new_model("mamba2").save_pretrained(tmp_path)
    text = json.dumps(TEXT["mamba2"] | {"time_step_limit": [0.01, "?"]})
    (tmp_path / "config.json").write_text(text.replace('"?"', infinity))
    models.from_pretrained(tmp_path).save_pretrained(tmp_path / "again")
    assert models.from_pretrained(tmp_path / "again").model.layers[0].mixer.dt_limit == (0.01, np.inf)


def test_mamba_2_has_no_adapter_where_peft_allows_none():
    model = new_model("mamba2")
    with pytest.raises(ValueError, match="PEFT allows no adapter on out_proj"):
        model.add_adapter(2, targets=["in_proj", "out_proj"])
    model.add_adapter(2)
    assert {name.split(".")[-3] for name in model.state_dict() if "lora" in name} == {"in_proj"}


def test_a_probe_finds_one_of_each_block_in_each_layer():
    hybrid = new_model("qwen3_5_moe_text")
    for stage in ("attention_output", "mlp_output", "layer_output"):
        assert [site.layer for site in find_sites(hybrid, stage, None)] == [0, 1, 2]
