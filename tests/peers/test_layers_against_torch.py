"""Layers and optimizers beside PyTorch's and transformers', from the same weights."""

import numpy as np
import pytest
from support import assert_close, leaf, normal

import opwright as ow
from opwright import nn, optim

pytestmark = pytest.mark.peer


def compare(layer, peer, shape, call=None):
    """The same names, outputs, gradients and buffers."""
    import torch

    with torch.no_grad():
        for index, parameter in enumerate(peer.parameters()):
            parameter.copy_(torch.tensor(normal(*parameter.shape, seed=index) * 0.3))
    layer.load_state_dict({name: value.numpy() for name, value in peer.state_dict().items()})
    x, peer_x = leaf(normal(*shape)), torch.tensor(normal(*shape), requires_grad=True)
    y, peer_y = layer(x), (call or peer)(peer_x)
    upstream = normal(*y.shape, seed=99)
    y.backward(ow.tensor(upstream))
    peer_y.backward(torch.tensor(upstream))
    assert_close(y, peer_y.detach(), 1e-4)
    assert_close(x.grad, peer_x.grad, 1e-4)
    gradients = {name: parameter.grad for name, parameter in peer.named_parameters()}
    for name, parameter in layer.named_parameters():
        if name in gradients:  # all but the merged ones
            assert_close(parameter.grad, gradients[name], 1e-4 * max(1, float(gradients[name].abs().max())))
    for name, value in peer.state_dict().items():
        assert_close(layer.state_dict()[name], value)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    ("name", "arguments", "shape"),
    [
        ("LayerNorm", ([3, 5],), (4, 3, 5)),
        ("LayerNorm", (5, 0.1, True, False), (4, 5)),
        ("GroupNorm", (2, 6), (3, 6, 5, 4)),
        ("BatchNorm2d", (3, 1e-3, 0.3), (4, 3, 5, 2)),
        ("BatchNorm2d", (3, 1e-3, 0.3, False, False), (4, 3, 5, 2)),
        ("Conv1d", (4, 6, 3, 2, 1, 2, 2), (2, 4, 13)),
        ("Conv2d", (3, 10, (3, 5), 1, "same", 1, 1, False), (2, 3, 7, 8)),
    ],
)
def test_pytorchs_layers(name, arguments, shape, training):
    import torch

    layer, peer = (getattr(module, name)(*arguments).train(training) for module in (nn, torch.nn))
    compare(layer, peer, shape)


@pytest.mark.parametrize("tokens", [1, 150])
def test_gated_delta_net_is_qwen3_nexts(tokens):
    from transformers.models.qwen3_next import modeling_qwen3_next as qwen

    sizes = {"num_key_heads": 2, "num_value_heads": 6, "key_head_dim": 8, "value_head_dim": 12}
    config = qwen.Qwen3NextConfig(hidden_size=20, **{f"linear_{name}": size for name, size in sizes.items()})
    compare(nn.GatedDeltaNet(20, *sizes.values()), qwen.Qwen3NextGatedDeltaNet(config, 0), (2, tokens, 20))


@pytest.mark.parametrize("seed", range(3))
def test_the_selective_scan_is_transformers_on_random_shapes(seed):
    import torch
    from transformers.models.mamba2.modeling_mamba2 import mamba2_chunk_scan

    rng = np.random.default_rng(seed)
    batch, tokens, groups, each, depth, size = rng.integers(1, [4, 200, 4, 4, 12, 12]).tolist()
    steps, keys = rng.uniform(0, 0.3, (batch, tokens, groups * each)), (batch, tokens, groups, size)
    values = [rng.normal(size=(*steps.shape, depth)), steps, -rng.uniform(0, 2, groups * each)]
    values += [rng.normal(size=shape) for shape in (keys, keys, groups * each, (batch, groups * each, depth, size))]
    ours = [leaf(x.astype(np.float32)) for x in values]
    theirs = [torch.tensor(x.astype(np.float32), requires_grad=True) for x in values]
    found = ow.ops.selective_scan(*ours[:6], state=ours[6])
    wanted = mamba2_chunk_scan(*theirs[:5], 16, theirs[5], initial_states=theirs[6], return_final_states=True)
    for results in (found, wanted):
        sum(result.sin().sum() for result in results).backward()
    for actual, expected in zip([*found, *(x.grad for x in ours)], [*wanted, *(x.grad for x in theirs)], strict=True):
        assert np.abs(actual.numpy() - expected.detach().numpy()).max() < 1e-4 * expected.abs().max()


def mamba2_mixer(**settings):
    from transformers.models.mamba2 import modeling_mamba2 as mamba

    config = mamba.Mamba2Config(hidden_size=36, num_heads=6, head_dim=12, state_size=8, chunk_size=32, **settings)
    return mamba.Mamba2Mixer(config, 0)


@pytest.mark.parametrize(("tokens", "groups", "limit"), [(1, 1, (0.0, np.inf)), (150, 3, (0.3, 0.9))])
def test_mamba_2_is_transformers_mixer(tokens, groups, limit):
    peer = mamba2_mixer(n_groups=groups, time_step_limit=limit, use_conv_bias=groups == 1)
    compare(nn.Mamba2(36, 6, 12, 8, groups=groups, dt_limit=limit, conv_bias=groups == 1), peer, (2, tokens, 36))


def test_mamba_2_starts_as_transformers_mixer_does():
    ours = nn.Mamba2(36, 6, 12, 8, dt_range=(1e-3, 1e-3), dt_floor=2e-3).state_dict()
    theirs = mamba2_mixer(n_groups=1, time_step_max=1e-3, time_step_floor=2e-3).state_dict()
    for name in ("A_log", "D", "dt_bias", "norm.weight"):
        assert_close(ours[name], theirs[name])


def test_mamba_3_is_its_recurrence_in_complex_numbers():
    import torch
    from torch.nn import functional as F

    layer, peer = nn.Mamba3(20, 6, 4, 8, groups=2, rotary_dim=6), torch.nn.Module()
    peer.in_proj, peer.out_proj = torch.nn.Linear(20, 101, False), torch.nn.Linear(24, 20, False)
    peer.B_norm, peer.C_norm = torch.nn.RMSNorm(8, 1e-5), torch.nn.RMSNorm(8, 1e-5)
    for name in ("dt_bias", "D", "B_bias", "C_bias"):
        setattr(peer, name, torch.nn.Parameter(torch.zeros(getattr(layer, name).shape)))

    def complex_heads(x, norm, bias):
        heads = norm(x.unflatten(1, (2, 8))).repeat_interleave(3, 1) + bias
        return torch.view_as_complex(heads.unflatten(2, (4, 2)))[:, :, None]

    def call(inputs):
        state, before, outputs = 0, 0, []
        for token in peer.in_proj(inputs).unbind(1):
            gate, x, b, c, dt, rate, share, angles = token.split([24, 24, 16, 16, 6, 6, 6, 3], 1)
            x, dt, share = x.view(-1, 6, 4), F.softplus(dt + peer.dt_bias)[..., None, None], share.sigmoid()
            pole = F.pad(torch.pi * angles.tanh(), (0, 1))[:, None] * -1j - F.softplus(rate).clamp(1e-4)[..., None]
            now, share = x[..., None] * complex_heads(b, peer.B_norm, peer.B_bias), share[..., None, None]
            state, before = (dt * pole[:, :, None]).exp() * (state + (1 - share) * dt * before) + share * dt * now, now
            y = (state * complex_heads(c, peer.C_norm, peer.C_bias).conj()).real.sum(3) + peer.D[:, None] * x
            outputs.append(peer.out_proj(y.flatten(1) * F.silu(gate)))
        return torch.stack(outputs, 1)

    compare(layer, peer, (2, 70, 20), call)


@pytest.mark.parametrize("bias", [False, True])
def test_short_conv_is_lfm2s(bias):
    from transformers.models.lfm2 import modeling_lfm2 as lfm

    peer = lfm.Lfm2ShortConv(lfm.Lfm2Config(hidden_size=20, num_attention_heads=2, conv_bias=bias), 0)
    compare(nn.ShortConv(20, bias=bias), peer, (2, 41, 20))


def test_attention_with_query_and_key_norms_is_qwen3s():
    import torch
    from transformers.models.qwen3 import modeling_qwen3 as qwen

    config = qwen.Qwen3Config(hidden_size=20, num_attention_heads=4, num_key_value_heads=2, head_dim=8)
    config._attn_implementation = "sdpa"
    peer, rotary = qwen.Qwen3Attention(config, 0), qwen.Qwen3RotaryEmbedding(config)
    layer = nn.Attention(20, 4, 2, 8, qk_norm=True)
    compare(layer, peer, (2, 9, 20), lambda x: peer(x, rotary(x, torch.arange(9)[None]), None)[0])


@pytest.mark.parametrize("wrap", [lambda fn: fn, ow.capture], ids=["eager", "captured"])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("Adam", {"weight_decay": 0.3, "betas": (0.8, 0.9)}),
        ("SGD", {"weight_decay": 0.3}),
        ("SGD", {"momentum": 0.9, "dampening": 0.4}),
        ("SGD", {"momentum": 0.8, "nesterov": True, "weight_decay": 0.1}),
        ("RMSprop", {"foreach": False}),
        ("RMSprop", {"alpha": 0.8, "weight_decay": 0.1, "momentum": 0.5, "centered": True}),
        ("Adadelta", {"rho": 0.8, "eps": 0.1, "weight_decay": 0.1}),
        ("Muon", {}),
        ("Muon", {"nesterov": False, "adjust_lr_fn": "match_rms_adamw", "ns_steps": 3}),
    ],
)
def test_optimizers(name, settings, wrap, monkeypatch):
    import torch

    monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)  # so that Muon's steps are float32, as ours are
    starts = [normal(12, 5), normal(6, 8, seed=1)]
    ours, theirs = [leaf(x) for x in starts], [torch.tensor(x, requires_grad=True) for x in starts]
    optimizer, peer = getattr(optim, name)(ours, **settings), getattr(torch.optim, name)(theirs, **settings)

    def step(optimizer, parameters, shift):
        optimizer.zero_grad()
        sum(((p - shift) ** 2).sin().sum() for p in parameters).backward()
        optimizer.step()

    our_step = wrap(lambda shift: step(optimizer, ours, shift))
    for number in range(8):
        optimizer.param_groups[0]["lr"] = peer.param_groups[0]["lr"] = 0.01 * (1 + number % 3)
        our_step(ow.tensor(number / 8))
        step(peer, theirs, number / 8)
        if number == 4:
            optimizer.load_state_dict(optimizer.state_dict())
    for start, actual, expected in zip(starts, ours, theirs, strict=True):
        assert np.abs(actual.numpy() - start).max() > 0.01
        assert_close(actual, expected.detach(), 1e-4)
