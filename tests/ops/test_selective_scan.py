"""The state-space scan beyond its samples: in pieces, at length, under strong decay, and with each tile."""

import numpy as np
import pytest
from support import allocated, assert_close, leaf

import opwright as ow
from opwright.gen.pipeline import built_in_schema
from opwright.generated import ops
from opwright.references import state_space as reference
from opwright.runtime.calls.variants import forcing
from opwright.verify.subject import Subject

FORMS = pytest.mark.parametrize("third", [False, True], ids=["Mamba-2", "Mamba-3"])
ABSENT = dict.fromkeys(("D", "state", "examples", "trapezoid", "angles"))


def drawn(tokens, third, rate=1.0):
    rng, shape = np.random.default_rng(0), (1, tokens, 2)
    values = {"x": rng.normal(size=(*shape, 4)), "dt": rng.uniform(0.01, 0.2, shape)}
    values |= {"A": -rate * rng.uniform(0.1, 1, shape)} | {name: rng.normal(size=(1, tokens, 1, 8)) for name in "BC"}
    if third:
        values |= {"trapezoid": rng.uniform(size=shape), "angles": rng.normal(size=(*shape, 3)) * 9}
    return {name: array.astype(np.float32) for name, array in values.items()}


def expected(values):
    return reference.selective_scan(**ABSENT | {name: array.astype(float) for name, array in values.items()})


def with_gradients(values, lengths=None, carry=True, **more):
    """y and each input's gradient, from one call or from a call for each piece."""
    leaves, pieces, state = {name: leaf(array) for name, array in values.items()}, [], None
    for piece in zip(*(x.split(lengths or [x.shape[1]], 1) for x in leaves.values()), strict=True):
        y, state = ops.selective_scan(**dict(zip(leaves, piece, strict=True)), state=state if carry else None, **more)
        pieces.append(y)
    y = ops.cat(pieces, 1)
    y.backward(ow.tensor(np.cos(values["x"])))
    return {"y": y.numpy()} | {name: x.grad.numpy() for name, x in leaves.items()}


def assert_same(found, wanted):
    for name, array in wanted.items():
        assert np.abs(found[name] - array).max() < 2e-5 * np.abs(array).max(), name


@FORMS
def test_pieces_and_single_tokens_give_what_one_pass_does(third):
    values = drawn(150, third)
    whole = with_gradients(values)
    assert_close(whole["y"], expected(values)[0])
    assert_same(with_gradients(values, [1, 1, 70, 0, 1, 1, 76]), whole)


def test_mamba_3_with_a_whole_step_and_no_turn_is_mamba_2():
    values = drawn(70, third=True)
    plain = with_gradients({name: values[name] for name in ("x", "dt", "A", "B", "C")})
    values["trapezoid"][:], values["angles"][:] = 1, 0
    assert_same(with_gradients(values), plain)


@FORMS
def test_examples_in_a_row_are_as_if_alone(third):
    values, lengths = drawn(150, third), [3, 1, 60, 70, 16]
    examples = ow.tensor(np.repeat(range(5), lengths)[None])
    together = with_gradients(values, examples=examples)
    assert_same(together, with_gradients(values, lengths, carry=False))
    values["x"][:, 64:134] *= 1e6  # which would show even through rounding
    changed = with_gradients(values, examples=examples)
    for name in together.keys() - ({"dt", "angles"} if third else set()):  # a phase's gradient is a running sum
        assert np.array_equal(*(np.delete(x[name], np.s_[64:134], 1) for x in (together, changed))), name


@FORMS
@pytest.mark.parametrize("rate", [300, 1e30])
def test_strong_decay(third, rate):
    values = drawn(150, third, rate)
    found = with_gradients(values)
    assert_close(found["y"], expected(values)[0])
    assert all(np.isfinite(array).all() for array in found.values())
    assert found["A"].any() == (rate == 300)


def test_a_phase_keeps_its_precision_over_thousands_of_tokens():
    """The first token is remembered to the end, 15,000 radians later, where a float32 has steps of 0.001."""
    values = drawn(5000, third=True, rate=0)
    values["x"][:, 1:], values["dt"][:], values["angles"][:] = 0, 0.9, [3.3, -1.7, 1e-3]
    y, _ = ops.selective_scan(**{name: ow.tensor(array) for name, array in values.items()})
    wanted = expected(values)[0]
    assert np.abs(y.numpy() - wanted).max() < 3e-5 * np.abs(wanted).max()


def test_the_backward_pass_keeps_no_state_for_each_token():
    tokens, depth = 512, 32
    x, b, c = (ops.zeros(1, tokens, 1, depth, requires_grad=True) for _ in range(3))
    before = allocated()
    ow.reset_peak_memory()
    ops.selective_scan(x, ops.ones(1, tokens, 1), -ops.ones(1), b, c)[0].sum().backward()
    assert ow.memory_stats().peak - before < 4 * tokens * depth * depth / 2


@pytest.mark.sweep
@FORMS
def test_past_mesas_cap_on_loops(third):
    values = drawn(70_000, third, rate=0.01)
    whole = with_gradients(values)
    assert np.abs(whole["y"] - expected(values)[0]).max() < 2e-5 * np.abs(whole["y"]).max()
    assert all(np.isfinite(array).all() for array in whole.values())


@pytest.mark.sweep
@pytest.mark.parametrize("index", range(4))
def test_each_tile_on_a_head_of_a_real_size(index):
    """Neither size fills its tile, and the values take more than one workgroup."""
    spec = {"x": [1, 70, 2, 68], "B": [1, 70, 1, 124], "C": [1, 70, 1, 124], "state": [1, 2, 68, 124]}
    spec |= {"gates": {"shape": [1, 70, 2, 3], "range": [-0.06, 0]}}
    subject = Subject("opwright", built_in_schema().op_by_name["state_scan"], sparing=True)
    with forcing("scan_boundaries", "Staged", index), forcing("scan_chunks", "Staged", index) as found:
        subject.check_values(spec)
        subject.check_gradients(spec, subject.gradient_inputs(spec))
        assert found() > index
