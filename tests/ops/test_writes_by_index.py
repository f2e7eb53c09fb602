"""What a comparison of values cannot show: which write wins, what is touched, and what capture takes."""

from functools import partial

import numpy as np
import pytest
from support import leaf, normal

import opwright as ow
from opwright.errors import CaptureError
from opwright.runtime.observe import observing
from opwright.utils.checkpoint import checkpoint


@pytest.mark.parametrize("dtype", [ow.float32, ow.float16])
def test_the_last_of_duplicate_indices_wins(dtype):
    index = np.random.default_rng(0).integers(-7, 7, size=2000)
    x = ow.zeros(7, 3, dtype=dtype)
    x[ow.tensor(index)] = ow.arange(2000)[:, None]
    assert x.tolist() == [[np.flatnonzero(index % 7 == row)[-1]] * 3 for row in range(7)]


def test_only_the_write_that_wins_gets_a_gradient():
    x, values = leaf([1, 2, 3]), leaf([4, 5, 6])
    y = x * 1
    y[[2, 0, -1]] = values
    y.backward(ow.tensor([10.0, 20.0, 30.0]))
    assert (y.tolist(), x.grad.tolist(), values.grad.tolist()) == ([5, 2, 6], [0, 20, 0], [0, 10, 30])


def test_values_and_indices_may_share_the_targets_memory():
    x = ow.tensor([2, 0, 3, 1])
    x[x] = x
    x[[1, 2, 3]] = x[:3]
    assert x.tolist() == [0, 0, 1, 2]


def test_an_index_out_of_range_raises_and_writes_nothing_elsewhere():
    x = ow.zeros(3, 2)
    x[ow.tensor([1, 3]), ow.tensor([1, 0])] = 5
    with pytest.raises(IndexError, match="got 3"):
        ow.synchronize()
    with pytest.raises(IndexError, match="out of range"):
        x[[0, 3]] = 7
    assert x.tolist() == [[0, 0], [0, 5], [0, 0]]


@pytest.mark.parametrize(
    "write",
    [
        lambda buffer, at, rows: buffer.__setitem__((at, slice(None), at), rows),
        lambda buffer, at, rows: buffer[:, :, 1].index_copy_(0, at, rows),
        lambda buffer, at, rows: buffer[:, :, 1].scatter_(0, at[:, None].expand(2, 4), rows),
    ],
)
def test_a_few_rows_go_into_a_buffer_without_a_copy_of_it(write):
    buffer, at, rows = ow.zeros(500, 4, 9), ow.tensor([7, 2]), ow.ones(2, 4)
    launches = []
    with observing(on_launch=launches.append):
        write(buffer, at, rows)
    assert [one.work.kernel.name for one in launches if any(x.numel() > 8 for x in one.written())] == ["put"]
    assert buffer.sum().item() == 8


def test_writes_that_need_no_count_replay_with_new_masks_and_indices():
    def step(x, index, token):
        y = x * 1
        y[x < 0] = 0
        y[x[:, 0] > 0] = token
        y[index, [True, False, False]] = token[:2]
        y[index] += 1
        return y

    captured = ow.capture(step)
    for seed in range(3):
        x, index, token = normal(5, 3, seed=seed), np.array([seed, 4]), normal(3, seed=seed + 9)
        expected = np.maximum(x, 0)
        expected[x[:, 0] > 0] = token
        expected[index, 0] = token[:2]
        expected[index] += 1
        assert captured(*map(ow.tensor, (x, index, token))).tolist() == expected.tolist()


@pytest.mark.parametrize("mode", ["captured", "checkpointed"])
def test_gradients_pass_through_writes(mode):
    def forward(x, index):
        y = ow.zeros(5, 3)
        y[index] = x[:3] ** 2
        y[1:][x[1:] < 0] = x[0, 0]
        y[index, 0] += x[0]
        return y.scatter_(1, index[:, None] % 3, x).index_add_(0, index, x[2:]).square().sum()

    def gradient(x, index, run=forward):
        x = x.detach().requires_grad_()
        return ow.autograd.grad(run(x, index), x)[0]

    other = ow.capture(gradient) if mode == "captured" else partial(gradient, run=partial(checkpoint, forward))
    for seed in range(3):
        x, index = ow.tensor(normal(5, 3, seed=seed)), ow.tensor([seed, 4, 1])
        assert other(x, index).tolist() == gradient(x, index).tolist() != ow.zeros(5, 3).tolist()


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda x: x[x > 0], "masked_fill"),
        (lambda x: x.nonzero(), "masked_fill"),
        (lambda x: ow.where(x > 0), "masked_fill"),
        (lambda x: x.clone().__setitem__(x > 0, x), "masked_scatter"),
        (lambda x: x.repeat_interleave(x), "pass output_size"),
        (lambda x: ow.one_hot(x), "pass num_classes"),
    ],
)
def test_capture_refuses_a_shape_that_depends_on_the_data(call, remedy):
    with pytest.raises(CaptureError, match=f"depends on the data.*{remedy}"):
        ow.capture(call)(ow.tensor([1, 2]))


def test_a_known_size_can_be_captured():
    @ow.capture
    def step(x):
        return ow.one_hot(x, 3).repeat_interleave(x, 0, output_size=3), x.masked_scatter(x > 1, x + 5)

    step(ow.tensor([1, 2]))
    assert [y.tolist() for y in step(ow.tensor([2, 1]))] == [[[0, 0, 1], [0, 0, 1], [0, 1, 0]], [7, 1]]
