"""Lines that fill a known card, so that a team reads part of them again."""

import numpy as np
import pytest
from support import among_nans, assert_close, leaf, normal

import opwright as ow
from opwright.generated import formulas, ops
from opwright.references import activation
from opwright.runtime.device import current


@pytest.fixture(autouse=True)
def small_gpu(monkeypatch):
    """Plans as for a known card with few cores, so that modest lines fill it."""
    for name, value in {"software": False, "cores": 3, "registers": 65536, "max_threads": 256}.items():
        monkeypatch.setattr(current(), name, value)


def overflows(length, inner=1, lines=2, holds=1, weighted=False):
    _, lanes, pieces, floats, _ = formulas.filling_plan(length, inner, lines, holds, weighted, True, 3, 65536, 256)
    return length > lanes * pieces * floats


@pytest.mark.parametrize("logarithm", [False, True])
@pytest.mark.parametrize(
    "shape", [(2, 72_000, 1), (2, 150_001, 1), (1, 3001, 40), (1, 3001, 72), (2, 2001, 51), (2, 13_001, 7)], ids=str
)
def test_softmax_of_lines_that_overflow_the_registers(shape, logarithm):
    assert overflows(*shape[1:])
    values = normal(*shape) + np.linspace(1000, 1010, shape[1], dtype=np.float32)[:, None]
    values[0, : shape[1] // 3 + 99] = -np.inf
    values[-1, 5] += 15  # a peak on the shelf
    found = ops.softmax_lines(among_nans(values, 0), 1, logarithm, ow.float32)
    expected = activation.log_softmax(values.astype(float), 1)
    np.testing.assert_allclose(found, expected if logarithm else np.exp(expected), rtol=2e-5, atol=1e-5 * logarithm)


def mean(x):
    return x.mean(1, keepdims=True)


def rms(x):
    return np.sqrt(mean(x * x))


def standard(x):
    return (x - mean(x)) / rms(x - mean(x))


def shares(x):
    """Softmax, times the row's length."""
    return np.exp(x) / mean(np.exp(x))


# Our op, its value, and its gradient given the upstream one times the weight.
WEIGHTED = {
    "rms_norm": (
        lambda x, w: ops.rms_norm(x, x.shape[1:], w, 0.0),
        lambda x, w: x / rms(x) * w,
        lambda x, g: (g - x * mean(g * x) / mean(x * x)) / rms(x),
    ),
    "layer_norm": (
        lambda x, w: ops.layer_norm(x, x.shape[1:], w, w, 0.0),
        lambda x, w: standard(x) * w + w,
        lambda x, g: (g - mean(g) - standard(x) * mean(g * standard(x))) / rms(x - mean(x)),
    ),
    "softmax": (
        lambda x, w: x.softmax(1) * x.shape[1] * w,
        lambda x, w: shares(x) * w,
        lambda x, g: shares(x) * (g - mean(g * shares(x))),
    ),
}


@pytest.mark.parametrize(
    ("name", "rows", "width"),
    [
        ("rms_norm", 3, 48_000),
        ("rms_norm", 9, 80_001),
        ("layer_norm", 5, 80_000),
        ("layer_norm", 3, 40_003),
        ("softmax", 3, 50_001),
    ],
)
def test_weighted_rows_and_gradients_that_overflow_the_registers(name, rows, width):
    assert name == "softmax" or overflows(width, lines=rows, weighted=True)
    assert overflows(width, lines=rows, holds=2)
    ours, theirs, slope = WEIGHTED[name]
    values = np.float32(normal(rows, width) * np.linspace(0.25, 0.5, width) + np.arange(rows)[:, None] / 4)
    weight, upstream = normal(width, seed=1), normal(rows, width, seed=2)
    upstream += values * weight  # so that the rows' sums matter to the gradient
    x = leaf(values)
    y = ours(x, ow.tensor(weight))
    y.backward(ow.tensor(upstream))
    exact = values.astype(float)
    assert_close(y, theirs(exact, weight))
    assert_close(x.grad, slope(exact, upstream * weight))


def test_weighted_rows_whose_teams_share_each_core(monkeypatch):
    monkeypatch.setattr(current(), "cores", 4)
    monkeypatch.setattr(current(), "max_threads", 512)
    assert formulas.filling_plan(98_301, 1, 3, 1, True, True, 4, 65536, 512)[:3] == (1, 256, 4)
    x, weight = normal(3, 98_301), normal(98_301, seed=1)
    found = ops.rms_norm(ow.tensor(x), x.shape[1:], ow.tensor(weight), 0.0)
    assert_close(found, x / rms(x.astype(float)) * weight)


def test_a_team_of_one_workgroup_reads_in_rounds(monkeypatch):
    monkeypatch.setattr(current(), "cores", 1)
    assert formulas.filling_plan(40_001, 1, 2, 1, False, True, 1, 65536, 256)[:4] == (1, 256, 1, 88)
    values = normal(2, 40_001).astype(float)
    assert_close(ops.normalize(ow.tensor(values)), values / np.linalg.norm(values, axis=1, keepdims=True))


def test_gated_rows_that_overflow_the_registers():
    assert overflows(48_000, holds=2)
    x, gate, weight = normal(2, 48_000), normal(2, 48_000, seed=1), normal(48_000, seed=2)
    found = ops.gated_rms_norm(*map(ow.tensor, (x, gate, weight)), eps=0.0)
    assert_close(found, x / rms(x.astype(float)) * weight * gate / (1 + np.exp(-gate)))


@pytest.mark.parametrize("plane", [40_000, 40_001])
def test_groups_and_channels_that_overflow_the_registers(plane):
    assert overflows(3 * plane)
    values = normal(3, 3, plane).astype(float) + np.linspace(40, 50, plane) + np.arange(9).reshape(3, 3, 1)
    x, weight = among_nans(values.astype(np.float32), 0), np.float32([[2], [3], [5]])
    exact = x.numpy().astype(float)
    by_group = standard(exact.reshape(3, -1)).reshape(exact.shape)
    assert_close(ops.group_norm(x, 1, ow.tensor(weight[:, 0]), eps=0), by_group * weight)
    by_channel = (exact - exact.mean((0, 2), keepdims=True)) / exact.std((0, 2), keepdims=True)
    assert_close(ops.batch_norm(x, None, None, ow.tensor(weight[:, 0]), training=True, eps=0), by_channel * weight)


@pytest.mark.parametrize(
    "shape", [(2, 96_000, 1), (1, 3001, 40), (1, 800, 67), (1, 200_000, 1), (1, 3100, 72)], ids=str
)
def test_normalize_of_lines_that_fill_the_gpu_or_more(shape):
    values = normal(*shape).astype(float)
    found = ops.normalize(ow.tensor(values), dim=1)
    assert_close(found, values / np.linalg.norm(values, axis=1, keepdims=True))
