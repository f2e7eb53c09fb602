"""Reductions, scans, sorts and sequences at lengths that take several stages or launches."""

import dataclasses

import numpy as np
import pytest
from support import allocated, among_nans, assert_close, integers, leaf, normal

import opwright as ow
from opwright.generated import ops
from opwright.plans import sequences
from opwright.references import activation, loss, norm
from opwright.runtime.calls.variants import forcing
from opwright.runtime.device import current

LONG = 70_000


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Has the planners choose what they would for a GPU."""
    monkeypatch.setattr(current(), "facts", dataclasses.replace(current().facts, software=False))


def test_group_norm_of_a_long_row():
    x = ow.tensor(np.tile(np.float32([0, 2]), LONG // 2).reshape(1, 1, -1))
    assert_close(ops.group_norm(x, 1, eps=0), x.numpy() - 1)


@pytest.mark.parametrize("shape", [(2, LONG), (LONG, 3), (300, 5, 301)])
def test_a_variance_survives_a_large_mean(shape):
    values = normal(*shape) + 10_000
    axes = tuple(d for d, n in enumerate(shape) if n > 5)
    assert_close(ow.tensor(values).var(axes), values.astype(float).var(axes, ddof=1), 2e-4)


@pytest.mark.parametrize("gpu", [False, True])
@pytest.mark.parametrize("shape", [(2, 17_000), (3, 9001), (9001, 3), (2, 17_000, 4)], ids=str)
def test_running_sums_and_their_gradient_carry_across_chunks(shape, gpu, request):
    if gpu:
        request.getfixturevalue("as_on_a_gpu")
    dim = int(np.argmax(shape))
    values, upstream = integers(2, *shape)
    x = leaf(values)
    y = x.cumsum(dim)
    y.backward(ow.tensor(upstream))
    assert np.array_equal(y, values.cumsum(dim))
    assert np.array_equal(x.grad, np.flip(np.flip(upstream, dim).cumsum(dim), dim))


@pytest.mark.parametrize("k", [13, 50])
def test_topk_keeps_ties_in_order_and_names_its_results(k):
    values = np.random.default_rng(0).integers(0, 5000, size=(2, LONG)).astype(np.float32)
    found = ow.tensor(values).topk(k)
    expected = np.argsort(-values, kind="stable")[:, :k]
    assert np.array_equal(found.indices, expected)
    assert np.array_equal(found.values, np.take_along_axis(values, expected, 1))


CROWDS = {
    "equal": np.zeros,
    "rising": np.arange,
    "infinite": lambda n: np.full(n, -np.inf),
    "the best in few invocations": lambda n: -(np.arange(n) // 4 % 128) + np.arange(n) / n,
}


@pytest.mark.parametrize("crowd", CROWDS)
@pytest.mark.parametrize(("length", "keep"), [(4096, 8), (4099, 50), (70, 64)])
def test_a_workgroup_finds_the_best_of_a_block_however_they_lie(length, keep, crowd):
    values = CROWDS[crowd](length).astype(np.float32)
    with forcing("best_of_blocks", "shared"):
        _, places = ops.best_of_blocks(ow.tensor(values[None]), 4096, keep, True)
    blocks = [at + np.argsort(-values[at : at + 4096], kind="stable")[:keep] for at in range(0, length, 4096)]
    assert np.array_equal(places[0], np.concatenate(blocks))


def test_scatter_add_of_many_colliding_indices():
    index = np.random.default_rng(0).integers(0, 2, size=2 * LONG)
    counts = ops.zeros(3).scatter_add(0, ow.tensor(index), ops.ones(2 * LONG))
    assert counts.tolist() == np.bincount(index, minlength=3).tolist()


def test_scatter_add_keeps_each_sum_precise_beside_far_larger_ones():
    rng = np.random.default_rng(0)
    index = rng.integers(0, 60, size=8000)
    terms = (rng.normal(size=8000) * 10.0 ** (index - 25 - rng.integers(0, 9, size=8000))).astype(np.float32)
    sums = ops.zeros(60).scatter_add(0, ow.tensor(index), ow.tensor(terms))
    assert_close(sums.numpy() / np.bincount(index, terms), np.ones(60), 1e-6)


def test_scatter_add_with_one_line_of_indices_expanded():
    index, terms = np.random.default_rng(0).integers(0, 5, size=90), normal(2, 90, 3)
    expected = np.ones((2, 5, 3))
    np.add.at(expected, (slice(None), index), terms)
    spread = ow.tensor(index).view(90, 1).expand(2, 90, 3)
    assert_close(ops.ones(2, 5, 3).scatter_add(1, spread, ow.tensor(terms)), expected)
    with pytest.raises(IndexError, match="got 4"):
        ops.ones(2, 4, 3).scatter_add(1, spread, ow.tensor(terms)).numpy()


def test_softmax_of_one_long_row_and_its_gradient():
    values, upstream = normal(LONG) + 1000, normal(LONG, seed=1)
    x = leaf(values)
    y = x.softmax(0) * LONG
    y.backward(ow.tensor(upstream))
    expected = np.exp(values.astype(float) - 1000) / np.exp(values.astype(float) - 1000).sum()
    assert_close(y, expected * LONG)
    assert_close(x.grad, LONG * expected * (upstream - expected @ upstream))


@pytest.mark.parametrize("shape", [(1, 1000, 9), (1, 1100, 9), (2, 3001, 3), (2, 20_001, 1), (1, 40_000, 1)], ids=str)
def test_softmax_and_cross_entropy_on_each_side_of_what_a_workgroup_holds(shape, as_on_a_gpu):
    values = normal(*shape) + 1000
    labels = np.full(shape[::2], shape[1] - 1)
    found = ops.cross_entropy(ow.tensor(values), ow.tensor(labels), reduction="none", label_smoothing=0.3)
    assert_close(found, loss.cross_entropy(values.astype(float), labels, None, -100, "none", 0.3), 1e-4)
    values[0, : shape[1] // 2] = -np.inf
    assert_close(ops.log_softmax(among_nans(values, 0), 1), activation.log_softmax(values.astype(float), 1))


@pytest.mark.parametrize("width", [20_000, 50_001], ids=["held", "read again"])
def test_layer_norm_of_long_rows_by_subgroups(width):
    values = normal(2, width) + np.linspace(1000, 1020, width, dtype=np.float32)
    weight, bias = normal(2, width, seed=1)
    with forcing("layer_norm", "subgroup"):
        found = ops.layer_norm(ow.tensor(values), (width,), ow.tensor(weight), ow.tensor(bias))
    assert_close(found, norm.layer_norm(values.astype(float), (width,), weight, bias, 1e-5), 1e-4)


@pytest.mark.parametrize("shape", [(20, 6, 7, 7), (9, 4, 4, 4), (300, 9, 1, 1), (300, 5, 1, 1), (5, 3, 91, 91)])
def test_batch_norm_is_right_by_whichever_kernels_its_shape_picks(shape, as_on_a_gpu):
    values = normal(*shape).astype(float) + np.arange(shape[1])[:, None, None]
    found = ops.batch_norm(ow.tensor(values), None, None, training=True, eps=0)
    assert_close(found, (values - values.mean((0, 2, 3), keepdims=True)) / values.std((0, 2, 3), keepdims=True))


def test_a_convolution_with_long_sums():
    x, weight = leaf(np.ones((1, 1, LONG))), leaf(np.ones((1, 1, 3)))
    ops.conv1d(x, weight).sum().backward()
    assert weight.grad.tolist() == [[[LONG - 2] * 3]]
    assert ops.conv1d(x, x).item() == LONG


def test_pooling_with_large_windows():
    values = normal(1, 600, 600)
    blocks = values.reshape(1, 2, 300, 2, 300)
    assert_close(ops.adaptive_avg_pool2d(ow.tensor(values), 2), blocks.mean((2, 4), dtype=float))
    assert_close(ops.max_pool2d(ow.tensor(values), 300), blocks.max((2, 4)))


def test_the_delta_rule_past_mesas_cap_on_loops():
    one = ops.ones(1, LONG, 1, 1)
    o, state = ops.gated_delta_rule(
        one, one, ops.arange(LONG).to(ow.float32).view(one.shape), 0 * one[..., 0], one[..., 0]
    )
    assert np.array_equal(o.flatten(), np.arange(LONG))  # each token overwrites the state with its value
    assert state.item() == LONG - 1


def delta_rule_with_gradients(tokens, decay):
    rng = np.random.default_rng(0)
    shape = (1, tokens, 2)
    leaves = [leaf(rng.normal(size=(*shape, 8)) / 3) for _ in range(3)]
    leaves += [leaf(decay * rng.uniform(size=shape)), leaf(rng.uniform(size=shape))]
    o, state = ops.gated_delta_rule(*leaves)
    (o.sum() + state.sum()).backward()
    return [o, state, *(x.grad for x in leaves)]


def test_the_delta_rule_in_segments_equals_one_launch(monkeypatch):
    whole = delta_rule_with_gradients(150, -0.1)
    monkeypatch.setattr(sequences, "DELTA_TOKENS", 70)
    for actual, expected in zip(delta_rule_with_gradients(150, -0.1), whole, strict=True):
        assert_close(actual, expected)


def test_a_decay_that_forgets_everything_has_finite_gradients_and_none_of_its_own():
    found = delta_rule_with_gradients(150, -1e6)
    assert all(np.isfinite(x.numpy()).all() for x in found)
    assert np.abs(found[5].numpy()).max() < 1e-5


def test_the_delta_rules_backward_pass_keeps_no_state_for_each_token():
    tokens, depth = 512, 32
    leaves = [ops.zeros(1, tokens, 1, *rest, requires_grad=True) for rest in [(depth,)] * 3 + [()] * 2]
    before = allocated()
    ow.reset_peak_memory()
    ops.gated_delta_rule(*leaves)[0].sum().backward()
    assert ow.memory_stats().peak - before < 4 * tokens * depth * depth / 2


def test_paged_attention_over_a_long_cache():
    values = normal(LONG // 16, 16, 1, 4)
    table = ops.arange(LONG // 16).view(1, -1)
    mixed = ops.paged_attention(ops.zeros(1, 1, 1, 4), ow.tensor(values), ow.tensor(values), table, ow.tensor([LONG]))
    assert_close(mixed.flatten(), values.mean((0, 1, 2), dtype=float))


def test_paged_attention_has_no_gradient():
    pages = ops.zeros(1, 2, 1, 4)
    mixed = ops.paged_attention(leaf(normal(1, 1, 1, 4)), pages, pages, ow.tensor([[0]]), ow.tensor([1]))
    with pytest.raises(RuntimeError, match="paged_attention"):
        mixed.sum().backward()
