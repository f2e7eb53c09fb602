"""The distributions of the random ops. Their references repeat the kernels' methods, so those cannot show a bias."""

import itertools

import numpy as np
import pytest

import opwright as ow

DRAWS = 40_000
WEIGHTS = np.array([0, 5, 1, 0, 2, 0.5, 0])


@pytest.fixture(autouse=True)
def seeded():
    ow.manual_seed(0)


def assert_chances(outcomes, chances):
    """Within five standard deviations, and so never where the chance is zero."""
    counts, chances = np.bincount(outcomes, minlength=len(chances)), np.asarray(chances)
    assert np.all(np.abs(counts - len(outcomes) * chances) <= 5 * np.sqrt(len(outcomes) * chances * (1 - chances)))


def test_randint_has_no_bias_where_its_range_does_not_divide_the_words():
    values = ow.randint(-(2**31), 2**30, (DRAWS,)).numpy().astype(np.int64)
    assert_chances((values + 2**31) >> 30, [1 / 3] * 3)
    assert_chances(ow.randint(high=5, size=(DRAWS,)).numpy(), [1 / 5] * 5)


def test_every_permutation_is_as_likely():
    orders = list(itertools.permutations(range(3)))
    found = ow.stack([ow.randperm(3) for _ in range(240)]).tolist()
    assert_chances([orders.index(tuple(order)) for order in found], [1 / 6] * 6)


@pytest.mark.parametrize("scale", [1, 1e-30, 1e30])
def test_multinomial_follows_its_weights(scale):
    chances, weights = WEIGHTS / WEIGHTS.sum(), ow.tensor(WEIGHTS * scale)
    assert_chances(ow.multinomial(weights, DRAWS, replacement=True).numpy(), chances)
    first, second = ow.multinomial(weights.expand(DRAWS, -1), 2).numpy().T
    pairs = np.outer(chances / (1 - chances), chances) * (1 - np.eye(len(chances)))
    assert_chances(first * len(chances) + second, pairs.ravel())


def test_bernoulli_follows_its_chances():
    for row, p in zip(ow.bernoulli(ow.tensor([[0], [0.2], [1]]).expand(3, DRAWS)), (0, 0.2, 1), strict=True):
        assert_chances(row.long().numpy(), [1 - p, p])


def test_draws_are_new_in_each_replay_and_the_same_after_a_seed():
    def draw(weights):
        integers = ow.randint(99, (40,)), ow.randperm(40), weights.multinomial(9), weights.multinomial(9, True)
        return (*integers, ow.bernoulli(weights), ow.normal(weights, 2))

    def three_calls(function):
        ow.manual_seed(3)
        return [[tuple(x.tolist()) for x in function(ow.full((40,), 0.5))] for _ in range(3)]

    replayed = three_calls(ow.capture(draw))
    assert replayed == three_calls(draw)
    assert all(len(set(results)) == 3 for results in zip(*replayed, strict=True))
