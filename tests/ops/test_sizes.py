"""Sizes past what one dispatch, one loop or one binding holds."""

import math

import numpy as np
import pytest
from support import TINY_LLAMA, allocated, assert_close, leaf, normal, token_batch

import opwright as ow
from opwright import models, optim
from opwright.gen.pipeline import built_in_schema
from opwright.generated import ops
from opwright.plans import elements, gemm
from opwright.runtime.calls.variants import forcing
from opwright.runtime.device import current
from opwright.runtime.device.pool import in_units
from opwright.verify.subject import Subject

LONG = 70_000


@pytest.mark.parametrize(
    "variant", ["vector_along_k", "vector_along_n", "serial", pytest.param("tiled", marks=pytest.mark.sweep)]
)
def test_a_long_dot_product(variant):
    with forcing("gemm", variant):
        assert (ops.ones(1, 8 * LONG) @ ops.ones(8 * LONG, 1)).item() == 8 * LONG


def test_more_batches_than_a_dispatch_has_along_one_axis():
    numbers = np.arange(65_537, dtype=np.float32).reshape(-1, 1, 1)
    assert_close(ow.tensor(numbers) @ ops.full((65_537, 1, 1), 2.0), 2 * numbers)


def test_more_than_65535_workgroups():
    count = 65_536 * 256 + 3  # at an odd offset, an invocation takes one element
    x = ops.zeros(count + 1)
    x[1:] += 1
    assert (x[0].item(), x[-1].item(), x.to(ow.int32).sum().item()) == (0, 1, count)


def test_long_rows():
    x = ow.tensor(np.arange(LONG + 1) % 2 * 2.0)[:LONG].requires_grad_()
    assert_close(ops.rms_norm(x, LONG, eps=0), np.arange(LONG) % 2 * math.sqrt(2))
    mass = LONG / 2 * (1 + math.e**2)
    assert_close(ops.log_softmax(x, 0)[:2], np.array([0, 2]) - math.log(mass))
    loss = ops.cross_entropy(x, ow.tensor(LONG - 1))
    loss.backward()
    assert_close(loss, math.log(mass) - 2)
    assert_close(x.grad[-1], math.e**2 / mass - 1)


def test_long_columns():
    weight = ops.ones(4, requires_grad=True)
    ops.rms_norm(ops.ones(5 * LONG, 4), 4, weight, 0.0).sum().backward()
    assert weight.grad.tolist() == [5 * LONG] * 4


def test_one_index_many_times():
    ids = np.ones(2 * LONG, np.int32)
    ids[::1000] = 2
    weight = leaf(normal(3, 1))
    ops.embedding(ow.tensor(ids), weight).sum().backward()
    assert weight.grad.tolist() == [[0], [2 * LONG - 140], [140]]


def test_attention_over_many_keys():
    values = np.zeros((LONG, 4), np.float32)
    values[-1] = LONG
    assert_close(
        ops.scaled_dot_product_attention(ops.ones(1, 4), ops.ones(LONG, 4), ow.tensor(values)), np.ones((1, 4))
    )


def test_sampling_from_a_large_vocabulary():
    logits = np.zeros(150_000, np.float32)
    logits[-1] = 5
    assert ops.sample(ow.tensor(logits), top_k=2, top_p=0.9).item() == 149_999


def test_a_loop_that_the_adapter_cuts_short_is_an_error_not_a_wrong_sum():
    sums = ops.fold(ops.ones(1, 5 * LONG, 2), "sum", 5 * LONG, ow.float32)[0]
    try:
        outcome = sums.tolist()
    except RuntimeError as error:
        outcome = str(error)
    assert outcome == [[[5 * LONG] * 2]] or "65535 iterations" in outcome


def test_attention_memory_grows_linearly():
    def peak(tokens):
        before = allocated()
        ow.reset_peak_memory()
        q = ops.randn(1, 1, tokens, 8, requires_grad=True)
        ops.scaled_dot_product_attention(q, q, q, is_causal=True, window=8).sum().backward()
        return ow.memory_stats().peak - before

    assert peak(16_384) <= 16 * peak(1024)


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_linear_cross_entropy_in_chunks_equals_the_two_ops_and_holds_less(reduction, monkeypatch):
    monkeypatch.setattr(elements, "LOGITS_AT_ONCE", 128 * 512)
    targets = np.random.default_rng(0).integers(-1, 512, size=1100)
    settings = {"reduction": reduction, "ignore_index": -1}

    def gradients(loss_of):
        x, weight, bias = leaf(normal(1100, 8)), leaf(normal(512, 8, seed=1)), leaf(normal(512, seed=2))
        before = allocated()
        ow.reset_peak_memory()
        loss = loss_of(x, weight, bias, ow.tensor(targets))
        (loss * 0.25).mean().backward()
        return [loss, x.grad, weight.grad, bias.grad], ow.memory_stats().peak - before

    fused, held = gradients(lambda x, w, b, t: ops.linear_cross_entropy(x, w, t, linear_bias=b, **settings))
    plain, _ = gradients(lambda x, w, b, t: ops.cross_entropy(ops.linear(x, w, b), t, **settings))
    for actual, expected in zip(fused, plain, strict=True):
        assert_close(actual, expected)
    assert held < 1100 * 512 * 4 / 2


@pytest.fixture
def binding_limit(monkeypatch):
    """Sets an artificially low limit on a binding's bytes."""
    device = current()

    def limit(size):
        device.programs.bound.clear()
        monkeypatch.setattr(device.programs, "max_binding_bytes", size)
        monkeypatch.setattr(device.pool, "_max_binding", size)

    yield limit
    device.programs.bound.clear()


@pytest.mark.both_runtimes
def test_training_past_the_binding_limit_gives_the_same_numbers(binding_limit):
    def train():
        ow.manual_seed(0)
        model = models.from_config(
            {**TINY_LLAMA, "num_hidden_layers": 1, "vocab_size": 160, "tie_word_embeddings": True}
        )
        optimizer = optim.AdamW([{"params": [p]} for p in model.parameters()])
        model.loss(*map(ow.tensor, token_batch(0) * 3)).backward()
        optimizer.step()
        return [p.numpy() for p in model.parameters()]

    expected = train()
    binding_limit(8192)  # the table takes three windows, and the logits two
    for actual, wanted in zip(train(), expected, strict=True):
        assert_close(actual, wanted, 1e-6)


@pytest.mark.smoke
@pytest.mark.parametrize("floats", ["float32", "float16"])
@pytest.mark.parametrize("layout", ["dense", "offset", "transposed"])
def test_elementwise_past_the_binding_limit(binding_limit, floats, layout):
    binding_limit(16_384)
    Subject("opwright", built_in_schema().op_by_name["add"]).check_values(
        {"input": [100, 92], "other": [92]}, layout, floats
    )


def test_too_many_windows_are_refused_by_the_limits_name_before_memory_is_taken(binding_limit, monkeypatch):
    x = ops.ones(4096)
    ow.empty_cache()
    binding_limit(1024)
    monkeypatch.setattr(current().programs, "max_bindings", 16)
    monkeypatch.setattr(current().backend, "create_buffer", None)
    with pytest.raises(ValueError, match=r"at most 1024 bytes .max-storage-buffer-binding-size"):
        x + x


def test_out_of_memory_for_a_tensor_past_the_binding_limit(binding_limit):
    binding_limit(1 << 20)
    live = allocated()
    ow.set_memory_limit(live + (1 << 20))
    ow.reset_peak_memory()
    try:
        with pytest.raises(MemoryError, match=f"2.00 MiB requested, {in_units(live)} live"):
            ops.ones(1 << 19)
    finally:
        ow.set_memory_limit(None)
    assert ow.memory_stats().peak == live
    assert ops.ones(1 << 19).sum().item() == 1 << 19
    assert ow.memory_stats().peak >= live + (2 << 20)
    assert allocated() == live


@pytest.mark.parametrize("shape", [(2**31,), (2**16, 2**16), (1,) * 9])
def test_shapes_past_the_limits_are_refused(shape):
    with pytest.raises(ow.OpwrightError, match=r"32-bit indexing|at most 8 dimensions"):
        ops.zeros(shape)


@pytest.mark.sweep
@pytest.mark.parametrize("tile", gemm.TILES, ids=str)
@pytest.mark.parametrize(("m", "n", "k", "transposed"), [(140, 132, 128, True), (131, 133, 77, False)])
def test_every_gemm_tile_shape(tile, m, n, k, transposed, monkeypatch):
    """The cost model gives small products the small tiles, so the schema's samples alone would not reach the rest."""
    tiles = math.ceil(m / tile.bm) * math.ceil(n / tile.bn)
    monkeypatch.setattr(gemm, "plan", lambda *_, **__: [gemm.Tiled(k, 64, *tile[:4], tile.threads, tiles)])
    a, b = normal(m, k), normal(k, n, seed=1)
    assert_close(ow.tensor(a) @ (ow.tensor(b.T).T if transposed else ow.tensor(b)), a @ b, 1e-4)
