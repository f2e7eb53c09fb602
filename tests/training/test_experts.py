"""nn.MoE against a dense computation of the same mixture."""

import numpy as np
import pytest

import opwright as ow
from opwright import nn, optim
from opwright.composites.quantized import Quantized
from opwright.errors import ArgumentError
from opwright.runtime.observe import observing

WIDTH, HIDDEN, EXPERTS, K = 12, 8, 5, 2


def mixture(rank=0, **settings):
    ow.manual_seed(0)
    shared = {} if settings.get("activation") == "clamped" else {"shared_hidden": 4, "shared_gate": True}
    layer = nn.MoE(nn.Experts(EXPERTS, WIDTH, HIDDEN, **settings), K, **shared)
    if rank:
        layer.experts = nn.LoRAExperts(layer.experts, rank, 2 * rank)
    with ow.no_grad():
        for parameter in layer.parameters():
            parameter.copy_(ow.ops.randn(parameter.shape) / 3)
    return layer


def densely(layer, x):
    """Every expert on every token, with a weight of zero for those that are not chosen."""
    state = layer.state_dict()
    logits = layer.gate(x)
    weights = logits.masked_fill(logits < logits.topk(K).values[:, -1:], -np.inf).softmax(-1)
    hidden = ow.ops.swiglu(x @ state["experts.gate_up_proj"].mT)
    outputs = hidden @ state["experts.down_proj"].mT * weights.mT.unsqueeze(2)
    return outputs.sum(0) + layer.shared_expert(x) * layer.shared_expert_gate(x).sigmoid()


@pytest.mark.parametrize("tokens", [1, 30])
def test_a_mixture_and_its_input_gradient_are_the_dense_ones(tokens):
    layer, x = mixture(), ow.ops.randn(tokens, WIDTH).requires_grad_()
    found = []
    for forward in (lambda: layer(x, residual=x), lambda: densely(layer, x) + x):
        x.grad = None
        y = forward()
        (y * y).sum().backward()
        found.append([y.numpy(), x.grad.numpy()])
    np.testing.assert_allclose(*found, rtol=1e-4, atol=1e-4)


def test_merging_an_adapter_keeps_the_result():
    layer, x = mixture(rank=4), ow.ops.randn(30, WIDTH)
    adapted = layer(x).numpy()
    layer.experts = layer.experts.merge()
    np.testing.assert_allclose(adapted, densely(layer, x).numpy(), rtol=1e-4, atol=1e-4)


def test_a_replay_follows_new_routes_to_the_bit():
    def losses(wrap):
        layer = mixture(rank=4)
        optimizer = optim.SGD([parameter for parameter in layer.parameters() if parameter.requires_grad], lr=0.01)

        @wrap
        def step(x):
            optimizer.zero_grad()
            logits = layer.gate(x)
            loss = layer(x, logits=logits).mean() + layer.load_balancing_loss(logits)
            loss.backward()
            optimizer.step()
            return loss

        return [step(ow.ops.randn(30, WIDTH)).item() for _ in range(4)]

    assert losses(ow.capture) == losses(lambda step: step)


def test_each_layout_shows_the_same_weights():
    stacked, transposed, separate = (
        mixture(layout=name).state_dict() for name in ("stacked", "transposed", "separate")
    )
    whole = stacked["experts.gate_up_proj"].numpy()
    assert np.array_equal(transposed["experts.gate_up_proj"].numpy(), whole.swapaxes(1, 2))
    assert np.array_equal(separate["experts.3.up_proj.weight"].numpy(), whole[3, HIDDEN:])


def test_the_lower_expert_wins_a_tie():
    assert ow.ops.moe_route(ow.tensor([1.0, 2.0, 1.0, 2.0]), 3).experts.tolist() == [1, 3, 0]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.MoE(nn.Experts(2, 4, 4), 3), "k must be"),
        (
            lambda: nn.Experts(2, 4, 4)(ow.ops.ones(3, 5), ow.tensor([[0]] * 3), ow.ops.ones(3, 1)),
            r"x must be \[..., 4",
        ),
        (lambda: nn.MoE(nn.Experts(2, 4, 4), 1, shared_gate=True), "needs a shared expert"),
        (lambda: nn.Experts(2, 4, 4, layout="fused"), "layout must be"),
        (lambda: nn.LoRAExperts(nn.Experts(2, 4, 4), 2, parts=["up_proj"]), "parts must be"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(ArgumentError, match=message):
        make()


@pytest.mark.units
def test_autocast_takes_an_adapted_mixture_to_the_units_and_replays():
    ow.manual_seed(0)
    layer = nn.MoE(nn.Experts(EXPERTS, WIDTH, HIDDEN, activation="clamped", bias=True), K).requires_grad_(False)
    layer.experts = nn.LoRAExperts(layer.experts, 4)
    with ow.no_grad():
        layer.experts.lora_B.down_proj.copy_(ow.ops.randn(4, EXPERTS, WIDTH))
    trained = [*layer.experts.lora_B.parameters(), layer.experts.lora_A.down_proj]

    def step(x):
        layer.zero_grad()
        y = layer(x)
        (y * y).sum().backward()
        return [y.detach(), *(parameter.grad.clone() for parameter in trained)]

    captured = ow.capture(ow.autocast()(step))
    for _ in range(3):
        x = ow.ops.randn(100, WIDTH)
        for found, wanted in zip([y.numpy() for y in captured(x)], step(x), strict=True):
            assert 1e-5 < np.linalg.norm(found - wanted.numpy()) / np.linalg.norm(found) < 1e-2


@pytest.mark.parametrize(("tokens", "mixed"), [(30, False), pytest.param(30, True, marks=pytest.mark.units)])
def test_quantised_experts_are_their_unpacked_weights(tokens, mixed):
    ow.manual_seed(0)
    plain, packed = nn.MoE(nn.Experts(3, 128, 64), K), nn.MoE(nn.Experts(3, 128, 64), K)
    packed.gate = plain.gate
    for whole, layer in zip(plain.experts.children(), packed.experts.children(), strict=True):
        layer.weight = None
        layer.weight = Quantized(*ow.ops.quantize(whole.weight.detach()), "nf4")
        whole.weight = nn.Parameter(layer.weight.dequantize(), requires_grad=False)
    x, found = ow.ops.randn(tokens, 128).requires_grad_(), []
    for layer in (plain, packed):
        x.grad = None
        with ow.autocast(mixed):
            y = layer(x)
        (y * y).sum().backward()
        with ow.no_grad():
            found.append(np.concatenate([y.numpy(), x.grad.numpy(), layer(x[:1]).numpy()]))
    np.testing.assert_allclose(*found, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("activation", ["silu", "clamped"])
def test_decoding_needs_no_plan_and_gives_the_same(activation):
    layer, x = mixture(rank=4, activation=activation, bias=True), ow.ops.randn(2, 1, WIDTH)
    launched = []
    with ow.no_grad(), observing(on_launch=launched.append):
        decoded = layer(x, residual=x)
    assert "moe_place" not in {one.work.kernel.name for one in launched}
    np.testing.assert_allclose(decoded.numpy(), layer(x, residual=x).numpy(), rtol=1e-4, atol=1e-4)


def test_a_few_tokens_can_be_checkpointed():
    layer, x, found = mixture(), ow.ops.randn(1, WIDTH).requires_grad_(), []
    for forward in (layer, lambda x: nn.utils.checkpoint(layer, x)):
        x.grad = None
        forward(x).sum().backward()
        found.append(x.grad.numpy())
    np.testing.assert_allclose(*found, rtol=1e-6)
