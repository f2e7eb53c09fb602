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


def test_logits_and_gradients(case):
    import torch

    peer, model = load_peer(*case), models.from_pretrained(case[1])
    expected = logits_of(peer)
    assert_close(model(ow.tensor(IDS)), expected.detach(), 2e-4)

    torch.nn.functional.cross_entropy(expected.flatten(0, 1), torch.tensor(IDS[::-1].copy()).flatten()).backward()
    model.gradient_checkpointing_enable()
    model.loss(ow.tensor(IDS), ow.tensor(IDS[::-1])).backward()
    for parameter in model.parameters():  # so that the state dict shows the gradients, under the peer's names
        parameter.detach().copy_(parameter.grad)
    ours = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    for name, parameter in peer.named_parameters():
        if parameter.grad is not None:
            tables = [x for key, x in ours.items() if key.startswith(name.removesuffix("weight"))]
            assert_close(ours[name] if name in ours else np.hstack(tables), parameter.grad, 1e-3)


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
    assert np.array_equal(logits_of(load_peer(case[0], tmp_path)).detach(), expected)

    (tmp_path / "config.json").write_text(json.dumps(CONFIGS[case[0]]))  # the old spellings, and the defaults
    assert_close(models.from_pretrained(tmp_path)(ow.tensor(IDS)), expected, 2e-4)


def test_an_adapter_goes_to_peft_and_back_and_merges(case, tmp_path):
    import peft

    model = models.from_pretrained(case[1])
    before = model(ow.tensor(IDS)).numpy()
    model.add_adapter(3, 5)
    ow.manual_seed(0)
    for name, tensor in model.state_dict().items():
        if "lora_B" in name:
            tensor.copy_(ow.ops.randn(tensor.shape) * 0.05)
    expected = model(ow.tensor(IDS)).numpy()
    assert np.abs(expected - before).max() > 0.1
    model.save_adapter(tmp_path / "ours")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*missing adapter keys")
        peer = peft.PeftModel.from_pretrained(load_peer(*case), tmp_path / "ours")
    assert_close(logits_of(peer).detach(), expected, 2e-4)

    peer.save_pretrained(tmp_path / "theirs")
    model = models.from_pretrained(tmp_path / "theirs")
    model.merge_adapter()
    model.save_pretrained(tmp_path / "merged")
    assert_close(logits_of(load_peer(case[0], tmp_path / "merged")).detach(), expected, 2e-4)
