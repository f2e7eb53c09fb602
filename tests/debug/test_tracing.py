import math
import threading

import pytest
from support import assert_close, leaf, normal

import opwright as ow
from opwright import debug, nn, ops, optim

both_ways = pytest.mark.parametrize("wrap", [lambda fn: fn, ow.capture], ids=["eager", "captured"])


@both_ways
def test_a_trace_has_each_op_with_its_module_and_statistics(wrap):
    model = nn.Sequential(nn.Linear(3, 4), nn.RMSNorm(4, 0.5))
    step = wrap(lambda x: model(x).sum().backward())
    step(ow.tensor(normal(5, 3)))
    with debug.trace(model) as trace:
        for seed in (1, 2, 3):
            step(x := ow.tensor(normal(5, 3, seed=seed)))
    last = trace.ops[-len(trace.ops) // 3 :]
    assert [(op.name, op.module) for op in last[:3]] == [("linear", "0"), ("rms_norm", "1"), ("sum", "")]
    assert (last[0].inputs["weight"], last[0].outputs, last[1].attributes["eps"]) == ((4, 3), ((5, 4),), 0.5)
    assert {(op.backward_of, op.module) for op in last[4:]} == {("sum", ""), ("rms_norm", "1"), ("linear", "0")}
    found, y = last[0].statistics[0], model[0](x).numpy()
    assert_close([found.min, found.max, found.mean, found.nans], [y.min(), y.max(), y.mean(), 0])
    assert str(trace).splitlines()[0].startswith("0: linear(input=[5, 3], weight=[4, 3], bias=[4]) -> [5, 4] min ")


def test_a_trace_waits_for_nothing_and_leaves_other_threads_alone(monkeypatch):
    x = ow.tensor([1, math.inf, math.nan])
    with debug.trace() as trace, monkeypatch.context() as patch:
        patch.setattr(ow.Tensor, "numpy", None)
        x.mul_(2)
        thread = threading.Thread(target=x.neg)
        thread.start()
        thread.join()
    assert [(op.name, op.statistics) for op in trace.ops] == [("mul_", (debug.Statistics(2, 2, 2, 1, 1),))]


def test_nothing_more_is_launched_once_the_tools_are_off():
    layer, x = nn.Linear(3, 4), ow.tensor(normal(5, 3))
    step = ow.capture(layer)
    with debug.trace(), debug.detect_anomaly(), debug.probe(layer, ""):
        step(x)
    with ow.profile() as profile:
        layer(x), step(x)
    assert [event.op for event in profile.events] == ["linear", "clone", "linear"]


@both_ways
@pytest.mark.parametrize(
    ("value", "message"),
    [(-1.0, "^sqrt gave 1 NaN and 0 Inf"), (0.0, r"^the gradient of sqrt \(in sqrt_backward\) gave 0 NaN and 1 Inf")],
)
def test_the_first_anomaly_names_the_users_line(wrap, value, message):
    weight = leaf([1.0, 1.0])

    @wrap
    def step(x):
        roots = (x * weight).sqrt()
        roots.exp().sum().backward()

    with debug.detect_anomaly():
        for _ in range(2):
            step(ow.tensor([1.0, 2.0]))
        with pytest.raises(FloatingPointError, match=message) as error:
            step(ow.tensor([1.0, value]))
    assert f"{__file__}:" in str(error.value)
    assert str(error.value).endswith(": roots = (x * weight).sqrt()")


def test_an_infinity_that_was_asked_for_is_no_anomaly_until_it_makes_a_nan():
    with debug.detect_anomaly():
        scores = ops.ones(2, 2).masked_fill(ow.tensor([[False, True], [True, True]]), -math.inf) * 2
        assert scores[0].softmax(0).tolist() == [1, 0]
        with pytest.raises(ow.errors.AnomalyError, match="softmax gave 2 NaN"):
            scores.softmax(1)


def test_what_an_op_writes_in_place_is_checked():
    weight = leaf([1.0])
    weight.grad = ow.tensor([1e30])  # only its second moment overflows
    with debug.detect_anomaly(), pytest.raises(ow.errors.AnomalyError, match="adamw_step gave 0 NaN and 1 Inf"):
        optim.AdamW([weight]).step()


def test_the_train_command_names_the_module_that_diverged(tmp_path, command):
    job = ("train", "--steps", 3, "--batch-size", 2, "--seq-len", 16, "--lr", 1e30)
    status, output = command(*job, "--detect-anomaly", "--out", tmp_path)
    assert (status, " Inf in model." in output) == (2, True), output
