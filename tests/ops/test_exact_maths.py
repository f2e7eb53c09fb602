"""Results that must be exact, or hold their relative precision everywhere, whatever the adapter's builtins do."""

import itertools
import math

import numpy as np
import pytest

import opwright as ow
from opwright import ops
from opwright.errors import CaptureError
from opwright.references import pointwise

pytestmark = pytest.mark.smoke

LEAST, MOST = -(2**31), 2**31 - 1


def of_every_size(count, decades, seed=0):
    rng = np.random.default_rng(seed)
    return np.float32(rng.choice([-1, 1], count) * 10 ** rng.uniform(-decades, decades, count))


def on_device(op, *arrays, **settings):
    return op(*map(ow.tensor, arrays), **settings).numpy()


@pytest.mark.parametrize("name", ["log1p", "expm1", "log2", "log10", "erf", "erfinv", "atan", "asin", "acos"])
def test_relative_precision(name):
    near_one = 1 - np.logspace(-7, 0, 500)
    x = np.float32([*of_every_size(1001, 30), *np.linspace(-4, 4, 1000), *near_one, *-near_one])
    with np.errstate(all="ignore"):
        wanted = np.float32(getattr(pointwise, name)(np.float64(x)))
    np.testing.assert_allclose(on_device(getattr(ops, name), x), wanted, rtol=3e-6)


def test_logarithms_of_powers_are_whole():
    twos, tens = np.arange(-126, 127), np.arange(-37, 38)
    assert np.array_equal(on_device(ops.log2, np.float32(2.0**twos)), twos)
    assert np.array_equal(on_device(ops.exp2, np.float32(twos)), 2.0**twos)
    assert np.array_equal(on_device(ops.log10, np.float32(10.0**tens)), tens)
    assert ow.tensor([9, 999, 999_999]).log10().floor().tolist() == [0, 2, 5]


def test_remainders_of_floats_are_exact():
    special = np.float32(np.meshgrid(*[[0, -0.0, 1, -3, 3e38, np.inf, -np.inf, np.nan]] * 2)).reshape(2, -1)
    x, y = (np.append(of_every_size(1001, 25, seed), special[seed]) for seed in (0, 1))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(on_device(ops.fmod, x, y), np.fmod(x, y))
        np.testing.assert_array_equal(on_device(ops.remainder, x, y), np.remainder(x, y))


def test_a_whole_quotient_is_never_one_short():
    counts, steps = np.float32(np.meshgrid(np.arange(-40, 41), [*range(1, 60), 0.1, -0.3])).reshape(2, -1)
    x = counts * steps
    assert np.array_equal(on_device(ops.div, x, steps, rounding_mode="trunc"), np.trunc(x / steps))
    assert np.array_equal(on_device(ops.floor_divide, x, steps), x // steps)


@pytest.mark.parametrize("decimals", [0, 2, -1])
def test_rounding_gives_the_nearest_float(decimals):
    x = np.float32([*of_every_size(500, 4), *np.arange(-50, 51) / 2])
    assert np.array_equal(on_device(ops.round, x, decimals=decimals), np.round(x, decimals))


def test_integers_divide_as_in_python():
    edges = [LEAST, LEAST + 1, -7, -2, -1, 0, 1, 2, 7, MOST]
    pairs = [(a, b) for a, b in itertools.product(edges, edges) if b and (a, b) != (LEAST, -1)] * 2
    x, y = map(ow.tensor, zip(*pairs[1:], strict=True))
    found = zip(*(one.tolist() for one in (x // y, x % y, x.div(y, rounding_mode="trunc"), x.fmod(y))), strict=True)
    assert list(found) == [(*divmod(a, b), math.trunc(a / b), math.fmod(a, b)) for a, b in pairs[1:]]
    assert (ow.tensor([LEAST]) % -1).item() == 0
    with pytest.raises(OverflowError, match="floor_divide"):
        (ow.tensor([LEAST]) // -1).item()


def test_a_product_of_integers_is_right_or_raises():
    assert ow.tensor([65536, 32768, -1]).prod().item() == LEAST
    assert ow.tensor([MOST] * 8 + [0]).prod().item() == 0
    assert ow.tensor([46339, 46339, -1, 0, MOST, MOST]).cumprod(0).tolist() == [46339, 46339**2, -(46339**2), 0, 0, 0]
    for factors in ([65536, 32768], [65536, 65536], [MOST] * 8):
        with pytest.raises(OverflowError, match="prod"):
            ow.tensor(factors).prod().item()
        with pytest.raises(OverflowError, match="cumprod"):
            ow.tensor([*factors, 0]).cumprod(0).tolist()


def test_einsum_contracts_on_the_gemm_and_takes_the_small_product_first():
    a, b, v = ops.ones(12, 16), ops.ones(16, 20), ops.ones(20)
    with ow.profile() as profile:
        result = ops.einsum("ij,jk,k->i", a, b, v)
    assert result.tolist() == [320] * 12
    assert sum(row.flops for row in profile.rows()) == 2 * (16 * 20 + 12 * 16)


def test_under_capture():
    def step(x):
        best = x.max(1)
        return best.values % 4 + x.prod(1) + x.sort(1).values[:, 0] + ops.einsum("ij,ij->i", x, x), best.indices

    captured = ow.capture(step)
    for seed in range(3):
        x = ow.tensor(np.random.default_rng(seed).normal(size=(3, 5)))
        assert all(map(ops.equal, captured(x), step(x)))
    with pytest.raises(CaptureError, match="reading a value back"):
        ow.capture(lambda x: x.allclose(x))(x)
