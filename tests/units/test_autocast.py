"""Autocast on an adapter with matrix units."""

import json

import numpy as np
import pytest
from support import TINY_LLAMA, leaf, metrics, normal, python, token_batch

import opwright as ow
from opwright import models, nn, ops, optim
from opwright.runtime.observe import observing

pytestmark = pytest.mark.units


def error(found, expected):
    expected = np.asarray(expected, np.float64)
    return np.linalg.norm(np.asarray(found, np.float64) - expected) / np.linalg.norm(expected)


def on_units(work):
    kernels = []
    with observing(on_launch=lambda launched: kernels.append(launched.work.kernel.name)):
        work()
    return any("_units" in name for name in kernels)


def test_only_autocast_uses_the_units_and_backward_follows_the_forward():
    x, w = leaf(normal(40, 48)), leaf(normal(48, 36, seed=1))
    exact = x @ w
    with ow.autocast():
        mixed = x @ w
        assert not on_units(lambda: exact.sum().backward())
        with ow.autocast(enabled=False):
            assert not on_units(lambda: x @ w)
    assert on_units(lambda: mixed.sum().backward())
    assert mixed.dtype is ow.float32
    assert 1e-5 < error(mixed, exact) < 1e-3


@pytest.mark.parametrize(
    ("activations", "weights", "gradients"), [(1e6, 1, 1e-10), (1e-10, 1e6, 1e6), (1e20, 1e-20, 1)]
)
def test_a_layer_keeps_the_range_of_float32(activations, weights, gradients):
    x, w, g = normal(70, 48) * activations, normal(36, 48, seed=1) * weights, normal(70, 36, seed=2) * gradients
    g[32:64] = 0  # as ignored tokens have
    layer, given = nn.Linear(48, 36, bias=False), leaf(x)
    layer.load_state_dict({"weight": w})
    with ow.autocast():
        y = layer(given)
    y.backward(ow.tensor(g))
    x, w, g = (one.astype(np.float64) for one in (x, w, g))
    assert max(error(y, x @ w.T), error(given.grad, g @ w), error(layer.weight.grad, g.T @ x)) < 1e-3


def test_blocks_of_very_different_sizes_and_values_that_are_not_finite():
    a, b = normal(70, 96), normal(96, 36, seed=1)
    a[:32] *= 1e12
    a[:, 64:] *= 1e-4
    a[40, 3], a[41, 5] = np.inf, np.nan
    with ow.autocast():
        found = (ow.tensor(a) @ ow.tensor(b)).numpy()
    assert not np.isfinite(found[40:42]).any()
    for rows in (slice(32), slice(32, 40), slice(42, 70)):
        assert error(found[rows], a[rows].astype(np.float64) @ b) < 1e-3


@pytest.mark.parametrize(
    ("depth", "window", "rising", "values", "gradients"),
    [(64, None, 8, 1e6, 1e-10), (64, 40, 0, 1, 1), (128, None, 1, 1, 1)],
)
def test_attention_follows_rising_scores_and_keeps_the_range(depth, window, rising, values, gradients):
    q, k, v, g = (normal(1, heads, 130, depth, seed=n) for n, heads in enumerate((4, 2, 2, 4)))
    q[..., 0], k[..., 0] = 8, np.arange(130) * rising / 32  # each step's scores can dwarf the last one's
    found = []
    for enabled in (True, False):
        leaves = leaf(q), leaf(k), leaf(v * values)
        with ow.autocast(enabled):
            y = ops.scaled_dot_product_attention(*leaves, is_causal=True, enable_gqa=True, window=window)
        assert on_units(lambda y=y: y.backward(ow.tensor(g * gradients))) == enabled
        found.append([y, *(one.grad for one in leaves)])
    assert max(map(error, *found)) < 1e-2


def test_attention_of_huge_scores_picks_the_largest():
    q, k, v = (normal(1, 2, 40, 64, seed=n).astype(np.float16).astype(np.float32) for n in range(3))
    with ow.autocast():
        y = ops.scaled_dot_product_attention(ow.tensor(q * 2**20), ow.tensor(k * 2**20), ow.tensor(v))
    assert error(y, np.take_along_axis(v, (q @ k.swapaxes(2, 3)).argmax(3)[..., None], 2)) < 1e-3


def losses(mixed, lora, captured=True, checkpointing=False):
    ow.manual_seed(0)
    model = models.from_config(TINY_LLAMA).train()
    if lora:
        model.to(ow.bfloat16).add_adapter(4)
    if checkpointing:
        model.gradient_checkpointing_enable()
    optimizer = optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=3e-3)

    def step(ids, targets):
        optimizer.zero_grad()
        with ow.autocast(mixed):
            loss = model.loss(ids, targets)
        loss.backward()
        optimizer.step()
        return loss

    call = ow.capture(step) if captured else step
    return [call(*map(ow.tensor, token_batch(n % 2, (2, 20)))).item() for n in range(12)]


@pytest.mark.parametrize("lora", [False, True])
def test_a_model_trains_as_in_float32_and_to_the_same_bits_each_way(lora):
    exact, mixed = losses(False, lora), losses(True, lora)
    assert mixed != exact
    np.testing.assert_allclose(mixed, exact, rtol=2e-3)
    assert mixed[-1] < mixed[1] - 0.1
    assert mixed == losses(True, lora, captured=False) == losses(True, lora, checkpointing=True)


def test_a_captured_function_has_a_recording_for_each_mode():
    x = ow.tensor(normal(40, 40))
    square = ow.capture(lambda: x @ x)
    assert [on_units(call) for call in (square, ow.autocast()(square)) * 2] == [False, True] * 2


def test_a_run_is_mixed_by_default_and_keeps_its_precision_when_resumed(command, tmp_path):
    def train(out, *more):
        status, said = command("train", "--batch-size", 2, "--warmup-steps", 0, "--out", tmp_path / out, *more)
        return status, said

    assert "Precision: mixed" in train("a", "--steps", 2)[1]
    assert "Precision: float32" in train("b", "--steps", 2, "--precision", "float32")[1]
    assert "Precision: float32" in train("b", "--steps", 3, "--resume", "--precision", "auto")[1]
    assert "has --precision mixed" in train("a", "--resume", "--precision", "float32")[1]
    first, second = (metrics(tmp_path / out)[0]["loss"] for out in "ab")
    assert 0 < abs(first - second) < 1e-2


def test_a_pack_can_have_a_variant_on_the_units(pack, command):
    (pack.kernel_file.parent / "product.wgsl").write_text("""
// @kernel on_units
{% include "common/matrix.wgsl" %}
var<workgroup> halves: array<f16, 512>;
var<workgroup> sums: array<f32, 256>;
fn run(group: u32, lane: u32) {
    for (var i = lane; i < 256u; i += WORKGROUP) { halves[i] = f16(load_a(i)); halves[256u + i] = f16(load_b(i)); }
    workgroupBarrier();
    for (var row = 0u; row < 16u; row += {{ matrix.m }}u) {
    for (var column = 0u; column < 16u; column += {{ matrix.n }}u) {
        var sum = Sum();
        for (var k = 0u; k < 16u; k += {{ matrix.k }}u) {
            sum = subgroupMatrixMultiplyAccumulate(subgroupMatrixLoad<Left, row_major>(&halves, row * 16u + k, 16u),
                subgroupMatrixLoad<Right, row_major>(&halves, 256u + k * 16u + column, 16u), sum);
        }
        subgroupMatrixStore<row_major>(&sums, row * 16u + column, sum, 16u);
    } }
    workgroupBarrier();
    for (var i = lane; i < 256u; i += WORKGROUP) { store_c(i, sums[i]); }
}
// @kernel plain
fn run(group: u32, lane: u32) {
    var sum = 0.0;
    for (var k = 0u; k < 16u; k++) { sum += load_a(lane / 16u * 16u + k) * load_b(k * 16u + lane % 16u); }
    store_c(lane, sum);
}
""")
    (pack.root / "demo_pack/references/product.py").write_text("def square(a, b):\n    return a @ b\n")
    shared = {"source": "activation/product.wgsl", "bindings": {"a": "read", "b": "read", "c": "write"}}
    pack.schema["kernels"] += [
        {"name": "on_units", "id": 7, "workgroup": "LANES", "constants": ["LANES"], **shared},
        {"name": "plain", "id": 8, "workgroup": 256, **shared},
    ]
    launch = {"kernel": "on_units", "constants": {"LANES": "device.matrix.subgroup"}, "groups": 1}
    op = {
        "name": "square",
        "doc": "A product of 16 x 16.",
        "inputs": [{"name": name, "dtype": "float32", "shape": [16, 16]} for name in "ab"],
        "outputs": [{"name": "c", "like": "a"}],
        "variants": [
            {"name": "units", "needs": "device.matrix", "launches": [launch]},
            {"name": "plain", "launches": [{"kernel": "plain", "groups": 1}]},
        ],
        "reference": "product.square",
        "samples": [{"a": [16, 16], "b": [16, 16]}],
    }
    pack.schema["ops"].append(op)
    pack.save()
    assert command("codegen")[0] == 0
    code = """
import opwright as ow, demo_pack
from opwright.cli import main
assert main(["verify", "square"]) == 0
x = ow.ops.full((16, 16), 1 + 2**-12)
print([call(x, x)[0, 0].item() for call in (demo_pack.square, ow.autocast()(demo_pack.square))])
"""
    exact, rounded = json.loads(python(code, cwd=pack.root).splitlines()[-1])
    assert (exact, rounded) == (pytest.approx(16 * (1 + 2**-12) ** 2), 16)
