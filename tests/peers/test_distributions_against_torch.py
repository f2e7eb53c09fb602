"""The distributions' formulas, and PPO's loss as programs write it."""

import math

import numpy as np
import pytest
from twins import agree

import opwright as ow

pytestmark = pytest.mark.peer


def describe(one, other, value, library):
    moments = one.mode, one.entropy(), one.perplexity(), one.expand((2, *one.batch_shape)).entropy()
    shapes = tuple(one.batch_shape), tuple(one.event_shape), tuple(one.sample((3, 1)).shape)
    return one.log_prob(value), library.distributions.kl_divergence(one, other), moments, shapes


@pytest.mark.parametrize("shapes", [("ab", "ab", "ab"), ("a1", "b", "c11"), ("", "", ""), ("0b", "b", "1")])
def test_normal(shapes):
    def program(library, loc, log_scale, value):
        one, other = library.distributions.Normal(loc, log_scale.exp()), library.distributions.normal.Normal(1, 2.0)
        return describe(one, other, value, library), one.mean, one.stddev, one.variance

    agree(program, *shapes)


@pytest.mark.parametrize("given", ["probs", "logits"])
@pytest.mark.parametrize(
    ("shape", "value"),
    [("24", np.array([3, 0])), ("4", np.array(2)), ("a24", np.array([[[1]], [[2]]])), ("a4", np.float32([1]))],
)
def test_categorical(given, shape, value):
    def program(library, x, y, value):
        make = library.distributions.categorical.Categorical
        one = make(**{given: x.exp()})
        return describe(one, make(logits=y), value, library), one.probs, one.logits, one.mean, one.stddev

    agree(program, shape, "4", value)


@pytest.mark.parametrize("given", ["probs", "logits"])
def test_masked_actions(given):
    def program(library, x, banned):
        make, kl = library.distributions.Categorical, library.distributions.kl_divergence
        logits = x.masked_fill(banned, -math.inf)
        one, full = make(**{given: logits if given == "logits" else logits.exp()}), make(logits=x)
        return one.entropy(), one.log_prob(library.tensor(0)), [kl(one, full).detach(), kl(full, one).detach()]

    agree(program, "a3", np.array([False, True, False]))


def test_the_clipped_loss_is_what_ppo_programs_write():
    def program(library, new, old, advantages):
        if library is ow:
            return ow.ops.clipped_policy_loss(new, old, advantages, 0.5)
        ratio = (new - old).exp()
        return -library.min(ratio * advantages, ratio.clamp(0.5, 1.5) * advantages).mean()

    agree(program, "ab9", "ab9", "ab9")
