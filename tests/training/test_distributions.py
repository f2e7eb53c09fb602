"""What the distributions draw and refuse. tests/peers compares their formulas with PyTorch's."""

import math

import numpy as np
import pytest
from support import assert_close, leaf

import opwright as ow
from opwright.distributions import Categorical, Normal, kl_divergence

PROBS = np.array([[0.5, 0.0, 0.125, 0.375], [0.0, 0.0, 1.0, 0.0]])


@pytest.mark.parametrize("given", ["probs", "logits"])
def test_categories_are_drawn_as_often_as_they_should_be_and_impossible_ones_never(given):
    ow.manual_seed(0)
    values = ow.tensor(3 * PROBS)
    drawn = Categorical(**{given: values if given == "probs" else values.log()}).sample((40, 100)).numpy()
    assert drawn.shape == (40, 100, 2)
    shares = (drawn[..., None] == np.arange(4)).mean((0, 1))
    assert np.abs(shares - PROBS).max() < 0.04
    assert not shares[PROBS == 0].any()


def test_only_rsample_has_a_gradient():
    ow.manual_seed(0)
    loc, scale = leaf([1.0, -2.0]), leaf(0.5)
    normal = Normal(loc, scale)
    assert not normal.sample().requires_grad
    drawn = normal.rsample((4000,))
    drawn.sum().backward()
    noise = (drawn.numpy() - loc.numpy()) / 0.5
    assert_close([noise.mean(), noise.std()], [0, 1], 0.05)
    assert_close(loc.grad, [4000, 4000])
    assert_close(scale.grad, noise.sum(), 1e-3)


def test_a_captured_policy_draws_anew_and_still_checks_its_parameters():
    def act(logits):
        policy = Categorical(logits=logits)
        action = policy.sample((30,))
        return action, policy.log_prob(action) + Normal(logits[0], 2.0).rsample()

    def rollout(step):
        ow.manual_seed(1)
        return np.array([[x.numpy() for x in step(ow.tensor([0.0, 1.0, 0.5]))] for _ in range(4)])

    captured = ow.capture(act)
    found = rollout(captured)
    assert np.array_equal(found, rollout(act))
    assert not np.array_equal(found[2, 0], found[3, 0])
    action, _ = captured(ow.tensor([0.0, math.nan, 0.5]))
    with pytest.raises(ValueError, match="Categorical: a row of logits holds NaN"):
        action.numpy()


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Normal(0.0, ow.tensor([1.0, 0.0])), ValueError, "scale must be positive"),
        (lambda: Normal(math.nan, 1), ValueError, "holds NaN"),
        (lambda: Categorical(ow.tensor([-1.0, -1.0])), ValueError, "not negative"),
        (lambda: Categorical(ow.tensor([0.0, 0.0])), ValueError, "positive sum"),
        (lambda: Categorical(logits=ow.tensor([-math.inf, -math.inf])), ValueError, "nothing but -inf"),
        (lambda: Categorical(logits=ow.tensor([math.inf, 0.0])), ValueError, r"\+inf"),
        (lambda: Categorical(ow.tensor([1.0, 1.0])).log_prob(ow.tensor(0.5)), ValueError, "must be whole"),
        (lambda: Categorical(ow.tensor([1.0, 1.0])).log_prob(ow.tensor(2)), IndexError, "got 2"),
    ],
)
def test_a_bad_value_is_raised_by_the_next_read_and_not_before(make, error, message):
    make()
    with pytest.raises(error, match=message):
        ow.synchronize()


def test_validation_can_be_turned_off():
    assert Normal(0.0, -1.0, validate_args=False).stddev.item() == -1


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda x: Categorical(), ValueError, "either probs or logits"),
        (lambda x: Categorical(x, x), ValueError, "not both"),
        (lambda x: Categorical([0.5, 0.5]), TypeError, "probs must be a tensor"),
        (lambda x: Categorical(x[:0]), ValueError, "at least one category"),
        (lambda x: Categorical(x).rsample(), NotImplementedError, "has no rsample"),
        (lambda x: Normal(x, x[:2]), ValueError, "loc and scale must broadcast"),
        (lambda x: Normal(x, x).log_prob(x[:2]), ValueError, "value must broadcast"),
        (lambda x: kl_divergence(Normal(x, x), Categorical(x)), NotImplementedError, "Normal and Categorical"),
    ],
)
def test_a_bad_call_is_refused_at_once(make, error, message):
    with pytest.raises(error, match=message):
        make(ow.ops.ones(3))
