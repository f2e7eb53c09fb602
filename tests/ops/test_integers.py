"""int32 stands in for PyTorch's int64: a result is the true one, or an OverflowError."""

import contextlib
import itertools

import numpy as np
import pytest

import opwright as ow
from opwright import ops
from opwright.runtime.calls.variants import forcing
from opwright.runtime.device import current

pytestmark = pytest.mark.smoke

LEAST, MOST = -(2**31), 2**31 - 1
BIG = 1_500_000_000
EDGES = [LEAST, LEAST + 1, -65536, -46341, -2, -1, 0, 1, 2, 32768, 46340, 46341, 65536, MOST]


@contextlib.contextmanager
def overflowing(name):
    with pytest.raises(OverflowError, match=f"^{name}: .*fit int32") as caught:
        yield
    assert isinstance(caught.value, ow.OpwrightError)


def test_the_next_read_raises_and_only_once():
    product = ow.tensor([100_000]) * 100_000
    with overflowing("mul"):
        ow.tensor(1.0).item()
    assert product.shape == (1,)
    assert ow.tensor(1.0).item() == 1


def test_a_replay_reports_too():
    double = ow.capture(lambda x: x * 2)
    assert [double(ow.tensor([n])).item() for n in (1, 2)] == [2, 4]
    with overflowing("mul"):
        double(ow.tensor([BIG])).item()


@pytest.mark.parametrize(
    ("name", "op", "exact"),
    [
        ("add or sub", ops.add, lambda a, b: a + b),
        ("add or sub", ops.sub, lambda a, b: a - b),
        ("add or sub", lambda a, b: ops.sub(a, b, alpha=65536), lambda a, b: a - 65536 * b),
        ("add_ or sub_", lambda a, b: a.add_(b, alpha=2), lambda a, b: a + 2 * b),
        ("mul", ops.mul, lambda a, b: a * b),
        ("mul_", ops.mul_, lambda a, b: a * b),
        ("neg", lambda a, _: -a, lambda a, _: -a),
        ("abs", lambda a, _: abs(a), lambda a, _: abs(a)),
    ],
)
def test_arithmetic_is_exact_up_to_the_edge(name, op, exact):
    pairs = list(itertools.product(EDGES, EDGES))
    fitting = [pair for pair in pairs if LEAST <= exact(*pair) <= MOST]
    assert op(*map(ow.tensor, zip(*fitting, strict=True))).tolist() == [exact(*pair) for pair in fitting]
    for pair in set(pairs) - set(fitting):
        with overflowing(name):
            op(*map(ow.tensor, pair)).item()


def test_powers():
    fitting = [(-2, 31), (2, 30), (46340, 2), (-1290, 3), (LEAST, 1), (MOST, 0), (-1, MOST), (0, MOST)]
    assert ops.pow(*map(ow.tensor, zip(*fitting, strict=True))).tolist() == [a**b for a, b in fitting]
    for base, exponent in [(2, 31), (46341, 2), (-1291, 3), (65536, 2), (2, 64), (3, MOST)]:
        with overflowing("pow"):
            (ow.tensor(base) ** exponent).item()


@pytest.mark.parametrize("value", [2.0**31, -(2.0**31) - 256, np.inf, np.nan])
def test_a_float_that_int32_cannot_hold(value):
    x, mask = ow.tensor([1, 2]), ow.tensor([False, True])
    with overflowing("a cast"):
        ow.tensor([value]).to(ow.int32).item()
    with overflowing("a cast"):
        x.clone().fill_(value).tolist()
    with overflowing("masked_fill"):
        x.masked_fill(mask, value).tolist()
    assert x.masked_fill(mask & False, value).tolist() == [1, 2]
    assert ow.tensor([-(2.0**31), 2.0**31 - 128]).to(ow.int32).tolist() == [LEAST, MOST - 127]


@pytest.mark.parametrize("number", [MOST + 1, LEAST - 1, 10**400], ids=["above", "below", "huge"])
def test_a_python_integer_past_int32(number):
    x, mask, above = ow.tensor([LEAST, MOST]), ow.tensor([False, True]), number > 0
    refused = {
        "add": lambda: x + number,
        "sub": lambda: number - x,
        "mul": lambda: mask * number,
        "pow": lambda: number**x,
        "add_": lambda: x.add_(1, alpha=number),
        "mul_": lambda: x.mul_(number),
        "copy_": lambda: x.fill_(number),
        "full": lambda: ops.full((2,), number),
        "where": lambda: ops.where(mask, number, 0),
        "masked_fill": lambda: x.masked_fill(mask, number),
        "maximum": lambda: ops.maximum(x, number),
        "clamp": lambda: x.clamp(number, number),
        "tensor": lambda: ow.tensor([number]),
    }
    for name, call in refused.items():
        with overflowing(name):
            call()
    found = [x == number, x != number, x < number, x <= number, x > number, x >= number]
    assert [y.tolist() for y in found] == [[one] * 2 for one in (False, True, above, above, not above, not above)]
    kept = x.clamp(max=number) if above else x.clamp(min=number)
    assert (kept.dtype, kept.tolist()) == (ow.int32, [LEAST, MOST])


def test_among_floats_such_an_integer_is_a_float():
    found = [ow.tensor(2.0) * 2**39, ow.tensor(2**30) / 2**32, ops.full((), 2**40, dtype=ow.float32)]
    assert [x.item() for x in found] == [2**40, 0.25, 2**40]


def test_arange_needs_only_its_values_to_fit():
    for bounds in [(MOST - 1, MOST + 1, 1), (LEAST, 2**32, 2**32 - 1), (2**40, 2**40, 1)]:
        assert ops.arange(*bounds).tolist() == list(range(*bounds))
    assert ops.arange(MOST - 1.0, MOST + 1.0, dtype=ow.int32).tolist() == [MOST - 1, MOST]
    assert ops.arange(0, 2**41, 2**40, dtype=ow.float32).tolist() == [0, 2**40]
    for bounds in [(MOST, MOST + 2), (0.5, 4e9, 2.5e9)]:
        with overflowing("arange"):
            ops.arange(*bounds, dtype=ow.int32)


@pytest.mark.parametrize(
    ("shape", "dim", "way"),
    [((3, 301), 1, "Ragged"), ((3, 64), 1, "Shared"), ((600, 4), 0, "Shared"), ((3, 9000, 2), (0, 1), "Serial")],
)
def test_a_sum_that_fits_is_right_even_if_a_part_of_it_does_not(shape, dim, way):
    values = np.random.default_rng(0).integers(LEAST // 2, MOST // 2, shape)
    values -= values.mean(dim, keepdims=True).astype(int)
    with forcing("fold", way):
        assert ow.tensor(values).sum(dim).tolist() == values.sum(dim).tolist()
        last_line = values[-1] if dim == 1 else values[..., -1]
        last_line += 2**32 // last_line.size
        with overflowing("sum"):
            ow.tensor(values).sum(dim).tolist()


@pytest.mark.parametrize("sign", [1, -1])
def test_sums_of_two_large_terms(sign):
    x = ow.tensor([sign * BIG] * 2)
    with overflowing("sum"):
        x.sum().item()
    with overflowing("cumsum"):
        x.cumsum(0).tolist()
    assert x.sum(dtype=ow.float32).item() == 2 * sign * BIG


def test_running_sums_across_chunks():
    values = np.zeros(20_000, int)
    values[[0, 9000, 9001, 19_000]] = LEAST, MOST, MOST, 1  # the second chunk's own total does not fit
    assert np.array_equal(ow.tensor(values).cumsum(0).numpy(), values.cumsum())
    values[[19_001, 19_002]] = 1, -1
    with overflowing("cumsum"):
        ow.tensor(values).cumsum(0).numpy()


@pytest.mark.parametrize(("keys", "way"), [(4, "Serial"), (60, "Shared"), (200, "")])
@pytest.mark.parametrize("edge", [LEAST, MOST])
def test_scatter_add(keys, way, edge):
    index, terms = ow.tensor([1] * keys), [BIG] * (keys // 2) + [-BIG] * (keys // 2)
    with forcing("sum_by_key", way):
        assert ow.tensor([7, edge]).scatter_add(0, index, ow.tensor(terms)).tolist() == [7, edge]
        terms[0] += 1 if edge > 0 else -1
        with overflowing("scatter_add"):
            ow.tensor([7, edge]).scatter_add(0, index, ow.tensor(terms)).tolist()


@pytest.mark.parametrize(("dtype", "reports"), [(ow.float32, False), (ow.bfloat16, False), (ow.int32, True)], ids=str)
def test_only_integer_kernels_bind_the_status_buffer(dtype, reports):
    x = ops.ones(8, dtype=dtype)
    ow.empty_cache()  # and with it the bind groups
    abs(-x * 2 + x).add_(x).mul_(2)
    assert {bound.program.reports for bound in current().programs.bound.values()} == {reports}
