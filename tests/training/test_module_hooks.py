"""Hooks on modules: under capture and checkpointing, and on the modules that a fused path would not call."""

import copy
import logging

import pytest
from family_configs import TEXT
from support import TINY_LLAMA, assert_close, leaf, normal, token_batch

import opwright as ow
from opwright import models, nn, ops
from opwright.errors import ArgumentTypeError, AutogradError, CaptureError


def test_a_hook_sees_a_layers_own_output_without_the_residual():
    layer, x, residual, seen = nn.Linear(3, 3), ops.randn(2, 3), ops.randn(2, 3), []
    plain = layer(x)

    def hook(module, args, kwargs, output):
        seen.append((module, args, kwargs, output))
        return output * 2

    with layer.register_forward_hook(hook, with_kwargs=True):
        assert_close(layer(x, residual=residual), plain * 2 + residual)
    assert_close(layer(x, residual=residual), plain + residual)
    ((module, args, kwargs, output),) = seen
    assert (module is layer, args[0] is x, kwargs) == (True, True, {})
    assert_close(output, plain)


@pytest.mark.parametrize(
    ("name", "adapted"),
    [
        ("llama", False),
        ("llama", True),
        pytest.param("qwen3_5_moe_text", True, marks=pytest.mark.sweep),
        pytest.param("mamba2", False, marks=pytest.mark.sweep),
        pytest.param("gemma4_text, mixture", False, marks=pytest.mark.sweep),
    ],
)
def test_a_hook_on_any_part_of_a_model_fires_in_the_loss_and_for_every_token(name, adapted):
    ow.manual_seed(0)
    model = models.from_config(TINY_LLAMA | {"num_hidden_layers": 1} if name == "llama" else TEXT[name]).eval()
    if adapted:
        model.add_adapter(2, alpha=3)
        for path, parameter in model.named_parameters():
            if "lora_B" in path:
                parameter.detach().copy_(ops.randn(parameter.shape) * 0.1)
    ids, targets = map(ow.tensor, token_batch(0, (1, 4)))
    loss, tokens = model.loss(ids, targets, reduction="none"), model.generate(ids, 4).tolist()
    parts = {path: m for path, m in model.named_modules() if path and type(m).forward is not nn.Module.forward}
    # One kind at a time, since a hook on a block takes its parts off the fused path too.
    kinds = {".".join(step for step in path.split(".")[-2:] if not step.isdecimal()): path for path in parts}
    for path in kinds.values():
        calls = []
        with parts[path].register_forward_hook(lambda *given, calls=calls: calls.append(given[2])):
            assert_close(model.loss(ids, targets, reduction="none"), loss, 1e-4)
            assert len(calls) == 1, path
            assert model.generate(ids, 4).tolist() == tokens
        assert len(calls) == 5, path


def test_hooks_in_a_lora_layer_replace_what_they_see():
    layer, x = nn.LoRALinear(nn.Linear(3, 2), 2, alpha=6), ops.randn(4, 3)
    layer.lora_B.register_forward_hook(lambda module, args, output: output + 1)
    assert_close(layer(x), layer.base(x) + 3)


@pytest.mark.units
@pytest.mark.parametrize("part", ["down_proj", "gate_up_proj.base", "gate_up_proj.lora_B"])
def test_a_hook_fires_inside_a_block_that_autocast_would_fuse(part):
    block, x, calls = nn.GatedMLP(64, 64), ops.randn(1, 64, 64), []
    block.gate_up_proj = nn.LoRALinear(block.gate_up_proj, 4)
    block.get_submodule(part).register_forward_pre_hook(lambda module, args: calls.append(args))
    with ow.autocast():
        block(x)
    assert len(calls) == 1


@pytest.mark.parametrize("depth", [1, 40], ids=["polled", "reported"])
def test_a_recording_follows_the_hooks_and_what_they_read(depth):
    net, other = nn.Sequential(*(nn.Flatten() for _ in range(depth))), nn.Flatten()
    step, x, gain = ow.capture(lambda x: net(x) * 1), ops.ones(1, 1), {"value": 2.0}
    assert step(x).item() == 1
    other.register_forward_hook(print)
    with net[-1].register_forward_hook(lambda module, args, output: output * gain["value"]):
        assert [step(x).item(), step(x).item()] == [2, 2]
        gain["value"] = 3.0
        assert step(x).item() == 3
    assert step(x).item() == 1
    assert step.recordings == ["the first call", "Flatten._call_hooks changed", "gain['value'] changed"]


def test_a_captured_function_may_hook_a_module_for_a_while():
    net = nn.Sequential(nn.ReLU(), nn.Tanh())

    @ow.capture
    def features(x):
        found = []
        with net[0].register_forward_hook(lambda module, args, output: found.append(output)):
            net(x)
        return found[0]

    assert [features(ow.tensor([value])).item() for value in (1.0, -1.0, 2.0)] == [1, 0, 2]
    assert len(features.recordings) == 1


def test_a_hook_that_only_changes_python_objects_is_treated_as_other_such_code(caplog):
    layer, calls, kept = nn.ReLU(), [], {}
    step = ow.capture(lambda x: layer(x).sum())
    with layer.register_forward_hook(lambda *_: calls.append(1)), caplog.at_level(logging.WARNING):
        step(ops.ones(2)), step(ops.ones(2))
    assert calls == [1]
    assert "replays will not" in caplog.text
    layer.register_forward_hook(lambda module, args, output: kept.update(output=output))
    with pytest.raises(CaptureError, match="stored a tensor"):
        step(ops.ones(2))


@pytest.mark.parametrize("checkpointed", [False, True])
def test_backward_hooks_are_replayed(checkpointed):
    net, gain = nn.Sequential(nn.Linear(3, 3), nn.Tanh()), [1.0]

    @ow.capture
    def gradient(x):
        net.zero_grad()
        (nn.utils.checkpoint(net, x) if checkpointed else net(x)).sum().backward()
        return net[0].weight.grad

    x = ow.tensor(normal(2, 3))
    plain = gradient(x)
    net[1].register_full_backward_hook(lambda module, grad_input, grad_output: (grad_input[0] * gain[0],))
    for gain[0] in (2.0, 2.0, 5.0):
        assert_close(gradient(x), plain * gain[0])
    assert len(gradient.recordings) == 3


def test_a_copy_has_the_hooks_and_handles_of_its_own():
    layer = nn.Identity()
    layer.handle = layer.register_forward_hook(lambda *_: "hooked")
    twin = copy.deepcopy(layer)
    assert twin(1) == "hooked"
    twin.handle.remove()
    twin.handle.remove()
    assert (layer(1), twin(1)) == ("hooked", 1)


def test_bad_hooks_are_refused():
    layer, x = nn.Identity(), leaf([1])
    with pytest.raises(ArgumentTypeError, match="must be callable"):
        layer.register_forward_hook(None)
    pre = layer.register_forward_pre_hook(lambda module, args, kwargs: args, with_kwargs=True)
    with pre, pytest.raises(ArgumentTypeError, match=r"\(args, kwargs\)"):
        layer(x)
    layer.register_full_backward_hook(lambda module, grad_input, grad_output: grad_input[0])
    with pytest.raises(AutogradError, match="a tuple of 1 gradients"):
        layer(x).sum().backward()
    with pytest.raises(AutogradError, match="returns a tensor or a tuple"):
        layer({"x": x})
    assert x.grad is None
