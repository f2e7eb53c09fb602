"""Values on which GPU libraries have been wrong."""

import math

import numpy as np
import pytest
from support import assert_close, leaf, normal

import opwright as ow
from opwright import ops
from opwright.references import creation, rotary
from opwright.runtime.calls.variants import forcing

pytestmark = pytest.mark.smoke


def test_gelu_does_not_overflow():
    x = leaf([12, -12, 1e30, -1e30, 1, 1, 1, 1])
    y = ops.swiglu(x, activation="gelu_tanh")
    y.sum().backward()
    assert_close(y, [12, 0, 1e30, 0])
    assert_close(x.grad[:4], [1, 0, 1, 0])


def test_gelu_alone_does_not_overflow():
    x = leaf([12, -12])
    y = ops.gelu(x, approximate="tanh")
    y.sum().backward()
    assert_close(ops.cat([y, x.grad]), [12, 0, 1, 0])


def test_a_negative_base_and_a_transposed_input():
    base, x = leaf([-3]), leaf([[0, 1], [0, 0]])
    ((base**2).sum() + ops.tanh(x.transpose(0, 1)).sum()).backward()
    assert ((base**2).item(), base.grad.item()) == (9, -6)
    assert_close(x.grad, [[1, 0.41997], [1, 1]])


def test_layer_norm_survives_a_large_mean():
    assert_close(ops.layer_norm(ow.tensor(10_000.0 + np.arange(4)), 4), [-1.3416, -0.4472, 0.4472, 1.3416], 1e-4)
    values = (normal(8000) + 10_000).astype(float)  # which float32 holds in steps of 1e-3
    assert_close(ops.layer_norm(ow.tensor(values), 8000), (values - values.mean()) / values.std(), 5e-4)


def test_a_formula_does_not_take_a_float_for_an_equal_integer():
    image = ops.interpolate(ops.ones(1, 1, 1, 1), scale_factor=19.0)
    assert [type(n) for n in ops.avg_pool2d(image, 19).shape] == [int] * 4


@pytest.mark.parametrize("window", [(3, 2, 1), (3, 1, 1)])
def test_max_pooling_in_strips_breaks_ties_as_it_does_by_taps(window):
    values = np.random.default_rng(0).choice([-math.inf, 0, 1, math.nan], size=(6, 7, 8), p=[0.7, 0.15, 0.1, 0.05])
    found = []
    for variant in ("strips", "taps"):
        x = leaf(values)
        with forcing("max_pool2d", variant) as taken:
            y = ops.max_pool2d(x, *window)
            assert taken() or variant == "taps"
        y.backward(ow.tensor(normal(*y.shape)))
        found.append(ops.cat([y.flatten(), x.grad.flatten()]))
    np.testing.assert_array_equal(*found)


def test_sine_of_huge_angles():
    angles = np.float32([3.5, -1e5, 12345678.0, 3e9, -1e30, 3e38])
    assert_close(ops.sin(ow.tensor(angles)), np.sin(angles.astype(float)), 1e-6)


def test_replayed_dropout_draws_anew_and_its_gradient_has_the_same_mask():
    x = ops.ones(4000, requires_grad=True)

    @ow.capture
    def step():
        x.grad = None
        y = ops.dropout(x, 0.25)
        y.sum().backward()
        return y, x.grad

    (first, first_grad), (second, second_grad) = step(), step()
    assert first_grad.tolist() == first.tolist() != second.tolist() == second_grad.tolist()
    assert_close(second.mean(), 1, 0.03)


def test_a_limit_keeps_nan():
    assert_close(ops.swiglu(ow.tensor([math.nan, 30, 1, 1]), limit=2), [math.nan, 2])


@pytest.mark.parametrize("variant", ["serial", "tiled"])
def test_attention_confines_a_masked_row_and_a_nan(variant):
    q, k, v = (normal(1, 1, 5, 8, seed=seed) for seed in range(3))
    q[0, 0, 3, 2] = math.nan
    mask = np.ones((5, 5), bool)
    mask[1] = False
    with forcing("attention", variant):
        y = ops.scaled_dot_product_attention(*map(ow.tensor, (q, k, v, mask))).numpy()[0, 0]
    assert (y[1] == 0).all()
    assert np.isnan(y).all(1).tolist() == np.isnan(y).any(1).tolist() == [False, False, False, True, False]


def test_a_row_masked_with_minus_infinity_has_finite_gradients():
    q, k, v = (leaf(normal(3, 8, seed=seed)) for seed in range(3))
    ops.scaled_dot_product_attention(q, k, v, ow.tensor([[0.0], [-math.inf], [0.0]])).sum().backward()
    assert all(np.isfinite(x.grad.numpy()).all() for x in (q, k, v))
    assert (q.grad.numpy()[1] == 0).all()


@pytest.mark.parametrize("variant", ["serial", "subgroup", "shared"])
@pytest.mark.parametrize("width", [127, 128, 129])
def test_softmax_of_minus_infinity_is_nan_in_every_variant(variant, width):
    x = np.full((3, width), -math.inf)
    x[1, 5], x[2] = 0, 0
    x[2, -1] = math.nan
    with forcing("softmax_lines", variant):
        y = ops.softmax(ow.tensor(x), -1).numpy()
    assert np.isnan(y[[0, 2]]).all()
    assert_close(y[1], np.arange(width) == 5)


@pytest.mark.parametrize(("shape", "dim"), [((3, 5), 1), ((5, 4), 0), ((2, 9000), 1)])
@pytest.mark.parametrize("level", [1e5, 1e9, -1e30])
def test_logsumexp_has_its_gradient_where_the_result_is_rounded(level, shape, dim):
    x = leaf(np.full(shape, level))
    x.logsumexp(dim).sum().backward()
    assert_close(x.grad * shape[dim], np.ones(shape))


def test_logsumexp_refuses_a_gradient_from_a_changed_result():
    y = leaf(normal(3, 5)).logsumexp(1)
    with ow.no_grad():
        y += 1
    with pytest.raises(RuntimeError, match="in place"):
        y.sum().backward()


def test_colliding_indices_add_up():
    weight = leaf(normal(4, 1))
    ops.embedding(ow.tensor([2, 2, 0, 2]), weight).sum().backward()
    assert weight.grad.tolist() == [[1], [0], [3], [0]]


def test_ignored_targets_are_not_counted():
    assert_close(ops.cross_entropy(ops.zeros(2, 2), ow.tensor([0, -100])), 0.693147)
    logits = ops.zeros(2, 2, requires_grad=True)
    loss = ops.cross_entropy(logits, ow.tensor([-100, -100]))
    loss.backward()
    assert math.isnan(loss.item())
    assert logits.grad.tolist() == [[0, 0], [0, 0]]


def test_cross_entropy_keeps_a_small_loss_of_large_logits():
    assert_close(ops.cross_entropy(ow.tensor([[1e7, 1e7, -math.inf]]), ow.tensor([1])), math.log(2))


def test_a_bad_index_is_raised_by_the_next_read_and_only_once():
    rows = ops.embedding(ow.tensor([1, 4]), ops.ones(4, 2))
    with pytest.raises(IndexError, match=r"embedding: an index is out of range \(got 4, valid from 0 to 3\)"):
        ops.ones(1).item()
    assert rows.tolist() == [[1, 1], [0, 0]]


@pytest.mark.parametrize("position", [131071, 2**24 + 1])
def test_rope_is_exact_at_long_positions(position):
    x = normal(1, 64)
    expected = rotary.rope(x.astype(float), 1, 64, 10000.0, position, None)
    assert np.abs(ops.rope(ow.tensor(x), 1, 64, position_offset=position).numpy() - expected).max() < 1e-5


@pytest.mark.parametrize("dtype", [ow.float16, ow.bfloat16])
def test_casts_round_as_the_host_does(dtype):
    bits = np.random.default_rng(0).integers(2**32, size=4000, dtype=np.uint32)
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    edges = [65504, 65519.99, 65520, 2**-25, 1.0001 * 2**-25, math.inf, -math.inf, math.nan, 1 + 2**-8, 1 + 3 * 2**-8]
    values = np.concatenate([bits.view(np.float32), halves, (halves[1:] + halves[:-1]) / 2, np.float32(edges)])
    values = values[~(np.abs(values) < 2e-38)]  # adapters may flush float32 subnormals
    for part in (values[:-1], values[1:]):  # by vectors, and one by one
        np.testing.assert_array_equal(ow.tensor(part).to(dtype).numpy(), ow.tensor(part, dtype).numpy())


def test_scalars_past_float32_become_infinite():
    assert (ow.tensor([1.0, -1.0]) * 1e300).tolist() == [math.inf, -math.inf]


@pytest.mark.parametrize(("dtype", "number"), [(ow.bfloat16, -1e4), (ow.float16, 0.9), (ow.bfloat16, 257)], ids=str)
def test_a_number_is_rounded_to_a_16_bit_tensors_dtype(dtype, number):
    x = ow.tensor([number], dtype, requires_grad=True)
    for other in (number, ow.tensor(number)):
        found = [x == other, x <= other, x >= other, x != other, x < other, x > other]
        assert [y.item() for y in found] == [True] * 3 + [False] * 3
        assert [(x - other).item(), (other - x).item(), x.detach().clone().sub_(other).item()] == [0] * 3
        x.grad = None
        (x.clamp(other, other) + ops.maximum(x, other)).backward()
        assert x.grad.item() == 1.5
    assert ops.sub(x, ops.ones_like(x), alpha=number).item() == 0
    assert not (x == ow.tensor([number], ow.float32)).item()  # these promote to float32


def test_an_exponent_is_rounded_to_16_bits_but_a_factor_is_not():
    assert (ow.tensor([-2.0], ow.bfloat16) ** 2.001).item() == 4
    x = ow.tensor([0.5], ow.float16)
    assert [(x * 100_000).item(), (x / 2**17).item()] == [49984, 2**-18]


@pytest.mark.parametrize(
    ("op", "exact"),
    [
        (ops.log, np.log),
        (ops.sqrt, np.sqrt),
        (ops.rsqrt, lambda x: x**-0.5),
        (lambda x: x**0.1, lambda x: x**0.1),
        (lambda x: x**-0.25, lambda x: x**-0.25),
        (lambda x: 1e-30 / x, lambda x: 1e-30 / x),
        (lambda x: ops.normalize(ops.stack([x, x * 0 + 1], 1), 0.0625)[:, 1], lambda x: (1 + x**0.0625) ** -16),
    ],
    ids=["log", "sqrt", "rsqrt", "pow", "negative pow", "div", "normalize"],
)
def test_a_subnormal_counts_as_itself_or_where_the_adapter_flushes_as_zero(op, exact):
    values = np.array([1e-44, 1e-39, 1.1e-38], np.float32)
    x = ow.tensor(values)
    flushes = not (x * 1e30).numpy().any()
    with np.errstate(divide="ignore"):
        right = [exact(values.astype(float) * kept) for kept in ([1, 0] if flushes else [1])]
    assert any(np.allclose(op(x).numpy(), one, rtol=2e-5, atol=0) for one in right)


def test_threefry_gives_its_published_answer():
    key, counter = 0x0370734413198A2E, (np.int64(0x243F6A88), np.int64(0x85A308D3))
    assert creation.threefry(key, *counter) == (0xC4923A9C, 0x483DF7A0)


def test_random_values_repeat_under_a_seed_and_are_well_spread():
    ow.manual_seed(3)
    first, second = ops.randn(100_000).numpy(), ops.randn(100_000).numpy()
    ow.manual_seed(3)
    np.testing.assert_array_equal(ops.randn(100_000).numpy(), first)
    assert_close([first.mean(), first.std(), np.corrcoef(first, second)[0, 1]], [0, 1, 0], 0.015)


def test_sampling_follows_the_probabilities_that_the_filters_leave():
    ow.manual_seed(0)
    logits = ow.tensor(np.log([0.05, 0.4, 0.15, 0.3, 0.1])).expand(20_000, 5)
    # Top-k leaves 0.95 in all, of which 0.4 + 0.3 + 0.15 crosses 0.8.
    tokens = ops.sample(logits, top_k=4, top_p=0.8).numpy()
    counts = np.bincount(tokens, minlength=5)
    assert counts[0] == counts[4] == 0
    assert_close(counts / 20_000, np.array([0, 0.4, 0.15, 0.3, 0]) / 0.85, 0.01)


@pytest.mark.parametrize("dim", [1, (0, 2)], ids=["in one launch", "in two"])
@pytest.mark.parametrize("p", [0.5, 3])
def test_a_nan_spoils_a_norm_of_any_order(p, dim):
    values = np.float32([np.nan, 1, 0, 2]).reshape((1, 4, 1) if dim == 1 else (2, 1, 2))
    assert np.isnan(ops.normalize(ow.tensor(values), p, dim).numpy()).all()
