"""The kernels for lines that cannot be loaded four elements at a time, at sizes that take several workgroups."""

import numpy as np
import pytest
from support import among_nans, assert_close, integers, normal

import opwright as ow
from opwright.generated import ops
from opwright.runtime.calls.variants import forcing


@pytest.mark.parametrize("dtype", [ow.float32, ow.float16])
@pytest.mark.parametrize(("offset", "length", "chunk"), [(0, 67, 100), (1, 2, 9), (2, 1001, 333), (3, 204, 204)])
def test_a_fold_takes_the_ends_of_a_line_apart_from_its_vectors(offset, length, chunk, dtype):
    values = integers(37, length, 1)
    pieces = np.split(values, range(chunk, length, chunk), 1)
    x = among_nans(values, offset, dtype)
    with forcing("fold", "ragged") as taken:
        sums, _ = ops.fold(x, "sum", chunk, ow.float32)
        _, places = ops.fold(x, "max", chunk, dtype)
        _, spreads = ops.fold(x, "moments", chunk, ow.float32)
        assert taken()
    assert np.array_equal(sums, np.stack([piece.sum(1) for piece in pieces], 1))
    assert np.array_equal(places, np.stack([i * chunk + piece.argmax(1) for i, piece in enumerate(pieces)], 1))
    assert_close(spreads, np.stack([piece.var(1) * piece.shape[1] for piece in pieces], 1))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("variant", "shape"),
    [
        ("along", (300, 7, 1)),
        ("along", (9, 67, 1)),
        ("along", (5, 4099, 1)),
        ("across", (9, 7, 33)),
        ("across", (5, 301, 33)),
    ],
)
def test_running_sums(variant, shape, reverse):
    values, order = integers(*shape), np.s_[:, :: -1 if reverse else 1]
    with forcing("scan", variant) as taken:
        found = ops.scan(among_nans(values, 0), shape[1], ow.float32, reverse)
        assert taken()
    assert np.array_equal(found, values[order].cumsum(1)[order])


@pytest.mark.parametrize("shape", [(300, 7, 1), (70, 50, 1), (100, 7, 3), (9, 101, 7), (3, 500, 3)])
def test_a_staged_softmax_and_its_gradient(shape):
    values, upstream = normal(*shape).astype(float), normal(*shape, seed=1)
    expected = np.exp(values) / np.exp(values).sum(1, keepdims=True)
    with forcing("softmax_lines", "staged") as forward, forcing("softmax_backward", "staged") as backward:
        found = ops.softmax_lines(among_nans(values, 1), 1, False, ow.float32)
        slope = ops.softmax_backward(among_nans(upstream, 2), found, 1, False)
        assert (forward(), backward()) == (True, True)
    assert_close(found, expected)
    assert_close(slope, expected * (upstream - (upstream * expected).sum(1, keepdims=True)))


@pytest.mark.parametrize("op", ["embedding", "gather"])
def test_lookups_that_make_several_loads_an_invocation(op):
    table, index = normal(50, 3), np.random.default_rng(0).integers(0, 50, size=1501)
    with forcing(op, "several") as taken:
        if op == "embedding":
            found = ops.embedding(ow.tensor(index), ow.tensor(table))
        else:
            found = ops.gather(ow.tensor(table), 0, ow.tensor(np.tile(index[:, None], 3)))
        assert taken()
    assert np.array_equal(found, table[index])


def test_gather_serves_a_long_row_a_window_at_a_time():
    values, index = normal(2, 70_001), np.random.default_rng(0).integers(0, 70_001, size=(2, 33_000))
    index[:, :4] = 0, 23_333, 23_334, 70_000  # the ends of the windows
    with forcing("gather", "rows") as taken:
        assert np.array_equal(among_nans(values, 1).gather(1, ow.tensor(index)), np.take_along_axis(values, index, 1))
        assert taken()
        index[1, -1] = 70_001
        with pytest.raises(IndexError, match="got 70001"):
            ow.tensor(values).gather(1, ow.tensor(index)).numpy()


@pytest.mark.parametrize("shape", [(1001, 67), (7, 141, 67), (3, 5, 67, 67)])
def test_a_large_map_updates_each_element_of_a_slice_once(shape):
    values, inside = integers(*(n + 1 for n in shape)), (slice(1, None),) * len(shape)
    x, bias = ow.tensor(values), integers(shape[-1])
    x[inside].add_(ow.tensor(bias))
    values[inside] += bias
    assert np.array_equal(x, values)
