"""Each family against transformers and PEFT, on a tiny checkpoint that transformers wrote."""

import copy
import json
import warnings

import numpy as np
import pytest
from checkpoints import randomise
from family_configs import TEXT, TOWERS
from support import assert_close

import opwright as ow
from opwright import models

pytestmark = pytest.mark.peer
IDS = np.random.default_rng(0).integers(2, 131, size=(2, 21))
CONFIGS = TEXT | TOWERS


def auto_class(name):
    from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

    return AutoModelForImageTextToText if name in TOWERS else AutoModelForCausalLM


def load_peer(name, folder):
    peer, report = auto_class(name).from_pretrained(folder, attn_implementation="eager", output_loading_info=True)
    assert not any(report.values()), report
    return peer


def logits_of(peer):
    import torch

    return peer(input_ids=torch.tensor(IDS)).logits


def adapted(folder):
    model = models.from_pretrained(folder)
    ow.manual_seed(0)
    model.add_adapter(3, 5)
    for name, tensor in model.state_dict().items():
        if "lora_B" in name:
            tensor.copy_(ow.ops.randn(tensor.shape) * 0.05)
    return model


def tensors_in(folder):
    from safetensors.numpy import load_file

    return {name: array for file in folder.glob("*.safetensors") for name, array in load_file(file).items()}


@pytest.fixture(scope="module", params=CONFIGS)
def case(request, tmp_path_factory):
    """A family's name and its checkpoint."""
    import torch
    from transformers import AutoConfig

    name, folder = request.param, tmp_path_factory.mktemp("theirs")
    torch.manual_seed(0)
    peer = auto_class(name).from_config(AutoConfig.for_model(**copy.deepcopy(CONFIGS[name])))
    randomise([*peer.parameters(), *(buffer for key, buffer in peer.named_buffers() if "layer_scalar" in key)])
    peer.save_pretrained(folder, max_shard_size="200KB")
    return name, folder


def test_logits_and_gradients(case, tmp_path):
    import torch

    peer, model = load_peer(*case), models.from_pretrained(case[1])
    expected = logits_of(peer)
    assert_close(model(ow.tensor(IDS)), expected.detach(), 1e-3)

    torch.nn.functional.cross_entropy(expected.flatten(0, 1), torch.tensor(IDS[::-1].copy()).flatten()).backward()
    model.gradient_checkpointing_enable()
    model.loss(ow.tensor(IDS), ow.tensor(IDS[::-1])).backward()
    for parameter in model.parameters():  # so that the peer can read the gradients into its own layout
        parameter.detach().copy_(parameter.grad)
    model.save_pretrained(tmp_path)
    ours = dict(load_peer(case[0], tmp_path).named_parameters())
    for name, parameter in peer.named_parameters():
        if parameter.grad is not None:
            assert_close(ours[name].detach(), parameter.grad, 1e-3)


def test_examples_that_share_a_row_are_as_if_alone(case):
    model, ids, lengths = models.from_pretrained(case[1]), ow.tensor(IDS[:1]), [2, 13, 1, 5]
    with ow.no_grad():
        alone = ow.ops.cat([model(piece) for piece in ids.split(lengths, 1)], 1)
        assert_close(model(ids, examples=ow.tensor(np.repeat(range(4), lengths)[None])), alone, 1e-4)


def test_greedy_decoding(case):
    import torch

    prompt, settings = IDS[:, :7], {"max_new_tokens": 12, "repetition_penalty": 1.5}
    expected = load_peer(*case).generate(input_ids=torch.tensor(prompt), do_sample=False, pad_token_id=0, **settings)
    assert models.from_pretrained(case[1]).generate(ow.tensor(prompt), **settings).tolist() == expected.tolist()


def test_a_save_gives_back_every_tensor(case, tmp_path):
    models.from_pretrained(case[1]).save_pretrained(tmp_path, max_shard_size=200_000)
    ours, theirs = tensors_in(tmp_path), tensors_in(case[1])
    assert ours.keys() == theirs.keys()
    assert all(np.array_equal(ours[name], array) for name, array in theirs.items())
    expected = logits_of(load_peer(*case)).detach()
    assert_close(logits_of(load_peer(case[0], tmp_path)).detach(), expected, 1e-3)

    (tmp_path / "config.json").write_text(json.dumps(CONFIGS[case[0]]))  # the old spellings, and the defaults
    assert_close(models.from_pretrained(tmp_path)(ow.tensor(IDS)), expected, 1e-3)


def test_an_adapter_goes_to_peft_and_back_and_merges(case, tmp_path):
    import peft

    model, before = adapted(case[1]), models.from_pretrained(case[1])(ow.tensor(IDS)).numpy()
    expected = model(ow.tensor(IDS)).numpy()
    assert np.abs(expected - before).max() > 0.1
    model.save_adapter(tmp_path / "ours")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*missing adapter keys")
        peer = peft.PeftModel.from_pretrained(load_peer(*case), tmp_path / "ours")
    assert_close(logits_of(peer).detach(), expected, 1e-3)

    peer.save_pretrained(tmp_path / "theirs")
    model = models.from_pretrained(tmp_path / "theirs")
    model.merge_adapter()
    model.save_pretrained(tmp_path / "merged")
    assert_close(logits_of(load_peer(case[0], tmp_path / "merged")).detach(), expected, 1e-3)


@pytest.mark.parametrize("case", ["qwen3_5_moe"], indirect=True)
def test_an_adapter_for_the_text_model_alone(case, tmp_path):
    """For Qwen3.5, AutoModelForCausalLM leaves out the tower, and so has other names."""
    import peft
    from transformers import AutoModelForCausalLM

    adapted(case[1]).save_adapter(tmp_path / "ours")
    with pytest.raises(ValueError, match=r"not found|No target"):  # and not loaded to no effect
        peft.PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(case[1]), tmp_path / "ours")
    targets = {"target_modules": ["in_proj_z", "v_proj"], "target_parameters": ["experts.down_proj"]}
    peer = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(case[1]), peft.LoraConfig(r=3, **targets))
    randomise(parameter for parameter in peer.parameters() if parameter.requires_grad)
    peer.save_pretrained(tmp_path / "theirs")
    assert_close(models.from_pretrained(tmp_path / "theirs")(ow.tensor(IDS)), logits_of(peer).detach(), 1e-3)


def test_nf4_gives_what_its_rounded_weights_do(case):
    packed, plain = models.from_pretrained(case[1], quantize="nf4"), models.from_pretrained(case[1])
    before = plain(ow.tensor(IDS)).numpy()
    for ours, twin in zip(packed.modules(), plain.modules(), strict=True):
        if hasattr(getattr(ours, "weight", None), "dequantize"):
            twin.weight.detach().copy_(ours.weight.dequantize())
    assert np.abs(plain(ow.tensor(IDS)).numpy() - before).max() > 0.01
    assert packed.generate(ow.tensor(IDS[:, :7]), 3).tolist() == plain.generate(ow.tensor(IDS[:, :7]), 3).tolist()
    for model in (packed, plain):
        ow.manual_seed(0)
        model.add_adapter(3)
        model.loss(ow.tensor(IDS), ow.tensor(IDS[::-1])).backward()
    for ours, twin in zip(*([p for p in x.parameters() if p.requires_grad] for x in (packed, plain)), strict=True):
        assert_close(ours.grad, twin.grad, 1e-3)


def test_gpt_oss_in_mxfp4(tmp_path):
    import torch
    from safetensors.numpy import save_file
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    config, random = TEXT["gpt_oss"] | {"intermediate_size": 96, "num_hidden_layers": 1}, np.random.default_rng(0)
    models.from_config(config | {"initializer_range": 0.2}).save_pretrained(tmp_path / "plain")
    peer, tensors = load_peer("gpt_oss", tmp_path / "plain"), tensors_in(tmp_path / "plain")
    for name, parameter in peer.named_parameters():
        if parameter.ndim == 3:
            experts, columns, rows = tensors.pop(name).shape
            blocks = tensors[f"{name}_blocks"] = random.integers(
                256, size=(experts, rows, columns // 32, 16), dtype="u1"
            )
            scales = tensors[f"{name}_scales"] = random.integers(120, 124, blocks.shape[:3], dtype="u1")
            parameter.data = convert_moe_packed_tensors(torch.tensor(blocks), torch.tensor(scales)).float()
    save_file(tensors, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(config | {"quantization_config": {"quant_method": "mxfp4"}}))
    model = models.from_pretrained(tmp_path)
    assert model.model.layers[0].mlp.experts.down_proj.weight.format == "mxfp4"
    assert_close(model(ow.tensor(IDS)), logits_of(peer).detach(), 1e-3)

    model = adapted(tmp_path)
    model.save_adapter(tmp_path / "adapter")
    unpacked = models.from_pretrained(tmp_path / "adapter", quantize="none")
    unpacked.merge_adapter()
    unpacked.save_pretrained(tmp_path / "merged")
    assert_close(logits_of(load_peer("gpt_oss", tmp_path / "merged")).detach(), model(ow.tensor(IDS)), 1e-3)


@pytest.mark.parametrize("case", ["qwen3_moe"], indirect=True)
def test_the_load_balancing_loss_leaves_out_padding(case, tmp_path):
    import torch

    peer = load_peer(*case)
    peer.config.update({"output_router_logits": True, "router_aux_loss_coef": 0.5})
    peer.save_pretrained(tmp_path)
    peer = load_peer(case[0], tmp_path)
    text = np.arange(21) < [[21], [9]]
    labels = np.where(text & (np.arange(21) > 3), IDS, -100)
    inputs = {
        "input_ids": IDS[:, :-1],
        "attention_mask": text[:, 1:],
        "labels": labels[:, 1:],
        "shift_labels": labels[:, 1:],
    }
    expected = peer(**{name: torch.tensor(x) for name, x in inputs.items()}).loss
    expected.backward()
    model = models.from_pretrained(tmp_path).train()
    model.gradient_checkpointing_enable()
    loss = model.loss(ow.tensor(IDS[:, :-1]), ow.tensor(labels[:, 1:]))
    loss.backward()
    assert_close(loss, expected.detach())
    assert_close(model.model.layers[0].mlp.gate.weight.grad, peer.model.layers[0].mlp.gate.weight.grad, 1e-4)
