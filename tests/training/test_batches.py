"""`utils.data`. The peer tier compares its batches with PyTorch's."""

import numpy as np
import pytest

import opwright as ow
from opwright.errors import ArgumentError, ArgumentTypeError, CaptureError
from opwright.utils.data import DataLoader, IterableDataset, Subset, TensorDataset, default_collate, random_split


def numbered(count):
    return TensorDataset(ow.tensor(np.arange(count)), ow.tensor(np.arange(count)[:, None] * [1.0, -1.0]))


def epoch(loader):
    return [number for numbers, _ in loader for number in numbers.tolist()]


def test_each_epoch_has_every_item_once_in_an_order_that_follows_the_seed():
    loader = DataLoader(numbered(20), 6, shuffle=True)
    ow.manual_seed(1)
    first, second = epoch(loader), epoch(loader)
    assert sorted(first) == sorted(second) == list(range(20))
    assert len({tuple(first), tuple(second), tuple(range(20))}) == 3
    ow.manual_seed(1)
    assert epoch(loader) == first
    assert all(pairs.tolist() == [[n, -n] for n in numbers.tolist()] for numbers, pairs in loader)


@pytest.mark.parametrize(("lengths", "sizes"), [([7, 0, 4], [7, 0, 4]), ([0.5, 0.3, 0.2], [6, 3, 2])])
def test_a_split_shares_out_every_item(lengths, sizes):
    parts = [epoch(DataLoader(part, 3)) for part in random_split(numbered(11), lengths)]
    assert list(map(len, parts)) == sizes
    assert sorted(number for part in parts for number in part) == list(range(11))


def test_a_batch_of_tensors_takes_as_many_launches_at_any_size_unless_items_are_overridden():
    class Shifted(TensorDataset):
        def __getitem__(self, index):
            return [x + 1 for x in super().__getitem__(index)]

    def launches(size):
        loader = DataLoader(Subset(numbered(64), range(63, -1, -1)), size)
        with ow.profile() as profile:
            assert next(iter(loader))[0].tolist()[:2] == [63, 62]
        return len(profile.events)

    assert launches(2) == launches(64)
    assert epoch(DataLoader(Shifted(*numbered(3).tensors), 2)) == [1, 2, 3]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: DataLoader([1], 0), ArgumentError, "batch_size must be positive"),
        (lambda: DataLoader([1], shuffle=True, sampler=[0]), ArgumentError, "shuffle and sampler"),
        (lambda: DataLoader(IterableDataset(), shuffle=True), ArgumentError, "IterableDataset and shuffle"),
        (lambda: DataLoader([1], 2, batch_sampler=[[0]]), ArgumentError, "no batch_size"),
        (lambda: TensorDataset(ow.tensor([1]), ow.tensor([1, 2])), ArgumentError, "one length"),
        (lambda: TensorDataset(np.ones(2)), ArgumentTypeError, "TensorDataset"),
        (lambda: random_split([1, 2, 3], [2, 2]), ArgumentError, "add up to the dataset's 3"),
        (lambda: random_split([1, 2, 3], [4, -1]), ArgumentError, "add up to the dataset's 3"),
        (lambda: default_collate([[1, 2], [3]]), ArgumentError, "length, 2 and 1"),
        (lambda: default_collate([np.ones(2), np.ones(3)]), ArgumentError, r"shape, \(2,\) and \(3,\)"),
        (lambda: default_collate([{"a": 1}, {"a": 1, "b": 2}]), ArgumentError, "differ in keys"),
        (lambda: default_collate([None]), ArgumentTypeError, "batch of NoneType"),
        (lambda: ow.capture(lambda: random_split([1, 2], [1, 1]) and None)(), CaptureError, "shuffling"),
    ],
)
def test_a_wrong_call_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
