import copy
import pickle

import numpy as np
import pytest
from support import allocated, assert_close, leaf, normal

import opwright as ow
from opwright import ops

pytestmark = pytest.mark.both_runtimes

pytestmark = pytest.mark.smoke


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        ([1.5, 2], ow.float32),
        (np.arange(3), ow.int32),
        (np.arange(3, dtype=np.uint8), ow.int32),
        (np.ones(3, np.float16), ow.float16),
        (np.arange(6, dtype=">f8").reshape(2, 3).T, ow.float32),
        ([[True], [False]], ow.bool),
        (7, ow.int32),
        (np.zeros((0, 3)), ow.float32),
    ],
)
def test_values_come_back_as_they_went(data, dtype):
    tensor = ow.tensor(data)
    assert (tensor.dtype, tensor.shape) == (dtype, np.shape(data))
    np.testing.assert_array_equal(np.asarray(tensor), data)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ow.tensor([2**31]), ValueError, "do not fit int32"),
        (lambda: ow.tensor([[1], [2, 3]]), ValueError, "rectangular"),
        (lambda: ow.tensor(["a"]), TypeError, "real numbers"),
        (lambda: ow.tensor([1], np.float32), TypeError, "opwright.float32"),
        (lambda: ow.tensor([1], requires_grad=True), TypeError, "only float"),
        (lambda: ops.ones(2).item(), ValueError, "one element"),
        (lambda: ops.ones(2) + np.ones(2), TypeError, "a tensor or a number"),
        (lambda: ops.ones(2)[2], IndexError, "out of range"),
        (lambda: ops.ones(2)[0.5], TypeError, "an index is an integer"),
        (lambda: ops.ones(1).expand(3).add_(1), ValueError, "expanded"),
        (lambda: ops.ones(2, 3).T.view(6), ValueError, "use reshape"),
        (lambda: ops.add(ops.ones(2), 1, out=ops.ones(3)), ValueError, "out must have"),
        (
            lambda: ops.rope(ops.ones(5, 21), 3, 7),
            ValueError,
            r"^rope: head_dim must be positive and even \(head_dim=7\)$",
        ),
    ],
)
def test_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert isinstance(caught.value, ow.OpwrightError)


def test_views_share_memory_and_cost_none():
    x, expected = ow.tensor(normal(4, 6)), normal(4, 6)
    before = allocated()
    view = x.T[1::2, None, -1]
    assert ow.memory_stats().allocated == before
    view.mul_(2)
    x[0, ::2] = 9
    expected[-1, 1::2] *= 2
    expected[0, ::2] = 9
    assert_close(x, expected)


def test_an_input_that_overlaps_the_output_is_read_before_it_is_written():
    x, expected = ow.tensor(normal(40, 40)), normal(40, 40)
    x[1:] = x[:-1]
    x.add_(x.T)
    ops.matmul(x, x, out=x)
    expected[1:] = expected[:-1].copy()
    assert_close(x, (expected + expected.T) @ (expected + expected.T), 1e-4)


def test_writing_one_16_bit_element_spares_its_neighbours():
    x = ow.tensor([1, 2, 3], ow.bfloat16)
    x[1] = 5
    assert (x.tolist(), x[1:].tolist()) == ([1, 5, 3], [5, 3])


def test_augmented_assignment_updates_a_parameter_in_place_and_extends_a_graph():
    weight = alias = leaf([1, 2])
    y = weight * 2
    y += weight
    y.sum().backward()
    with ow.no_grad():
        weight -= 0.5 * weight.grad
    assert alias.tolist() == [-0.5, 0.5]
    with pytest.raises(RuntimeError, match="no_grad"):
        weight += 1


def test_augmented_assignment_in_a_graph_is_never_lost():
    weight = leaf([1, 2])
    parts = [weight * 1]
    for part in parts:
        part *= weight
    parts[0].sum().backward()
    assert (parts[0].tolist(), weight.grad.tolist()) == ([1, 4], [2, 4])
    hidden = weight * 1
    squared = hidden * hidden
    hidden += 1
    with pytest.raises(RuntimeError, match="modified in place"):
        squared.sum().backward()


def test_masks_and_integers_combine_by_their_bits():
    x = ops.arange(5)
    assert ((x > 0) & ~(x == 2) & (x < 4) | (x == 0)).tolist() == [True, True, False, True, False]
    assert ((True & (x > 3)) | False).tolist() == [False] * 4 + [True]
    assert (True ^ (x > 3) ^ (x < 1)).tolist() == [False, True, True, True, False]
    assert (~x & 6 | 8 ^ x).tolist() == [~n & 6 | 8 ^ n for n in range(5)]


def test_every_augmented_operator_reaches_the_tensors_other_views():
    x, mask = ow.tensor([1.0, 2.0, 3.0]), ow.tensor([True, True, False])
    numbers, flags = x[1:], mask[1:]
    numbers **= 2
    flags &= ow.tensor([False, True])
    assert (x.tolist(), mask.tolist()) == ([1, 4, 9], [True, False, False])
    flags |= ow.tensor([False, True])
    assert mask.tolist() == [True, False, True]
    weight = leaf([3])
    y = weight * 1
    y **= 2
    y.backward()
    assert_close(weight.grad, [6])


def test_comparisons_are_by_value_and_hashing_by_identity():
    x = ow.tensor([1.0, 2.0])
    assert ((x == 2).tolist(), (x > 1).tolist(), 2.0 in x, x in (None, "a")) == (
        [False, True],
        [False, True],
        True,
        False,
    )
    assert len({x, x, x.detach()}) == 2


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), ow.tensor])
def test_a_copy_has_memory_of_its_own(duplicate):
    x = ow.tensor([1, 2], ow.bfloat16)
    twin = duplicate(x)
    x.zero_()
    assert (twin.dtype, twin.tolist()) == (ow.bfloat16, [1, 2])


def test_python_protocols():
    x = ow.tensor([[1.5, 2.0]])
    assert (len(x), [row.tolist() for row in x], float(x[0, 0]), f"{x[0, 1]:.1f}") == (1, [[1.5, 2]], 1.5, "2.0")
    assert repr(x) == "tensor([[1.5, 2. ]], dtype=float32)"
    assert (np.float32(2) * x).tolist() == [[3, 4]]


def test_transfers_larger_than_the_staging_buffer():
    data = np.arange(5_000_003, dtype=np.int32)
    np.testing.assert_array_equal(ow.tensor(data)[1:].numpy(), data[1:])
