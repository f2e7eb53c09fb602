"""Schedules in a captured step, and their refusals. The peer tier compares their rates with PyTorch's."""

import pytest
from support import leaf

import opwright as ow
from opwright import optim
from opwright.errors import ArgumentError, CaptureError
from opwright.optim.lr_scheduler import OneCycleLR, ReduceLROnPlateau, StepLR


@pytest.mark.parametrize("kind", [optim.SGD, optim.AdamW])
@pytest.mark.parametrize("make", [lambda o: StepLR(o, 2, 0.5), lambda o: OneCycleLR(o, 0.1, 8)])
def test_one_recording_follows_a_schedule(kind, make):
    def train(wrap):
        w = leaf([1, 2])
        optimizer = kind([w], lr=0.1)
        schedule = make(optimizer)

        @wrap
        def step():
            optimizer.zero_grad()
            w.sin().sum().backward()
            optimizer.step()
            schedule.step()

        for _ in range(8):
            step()
        return w.tolist(), getattr(step, "recordings", ["the first call"])

    assert train(ow.capture) == train(lambda step: step)


def test_a_plateau_goes_on_from_its_state():
    first, second = (ReduceLROnPlateau(optim.SGD([leaf([1])], lr=1.0), patience=1) for _ in range(2))
    first.step(ow.tensor(1.0))
    first.step(2.0)
    second.load_state_dict(first.state_dict())
    second.step(2.0)
    assert (first.get_last_lr(), second.get_last_lr()) == ([1.0], [0.1])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda o: StepLR(o, 0), ArgumentError, "step_size"),
        (lambda o: OneCycleLR(o, 0.1, epochs=3), ArgumentError, "steps_per_epoch"),
        (lambda o: OneCycleLR(o, [0.1, 0.2], 5), ArgumentError, "max_lr must be a number, or one for each of 1"),
        (lambda o: OneCycleLR(o, 0.1, 5, anneal_strategy="exp"), ArgumentError, "anneal_strategy"),
        (lambda o: [s.step() for s in [OneCycleLR(o, 0.1, 5)] * 6], ArgumentError, "past its end"),
        (lambda o: ReduceLROnPlateau(o, "least"), ArgumentError, "mode"),
        (lambda o: ReduceLROnPlateau(o, factor=1), ArgumentError, "factor"),
        (lambda o: ow.capture(ReduceLROnPlateau(o).step)(1.0), CaptureError, "call it outside"),
    ],
)
def test_a_wrong_call_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call(optim.SGD([leaf([1])]))
