import numpy as np
import pytest
from support import TINY_LLAMA, allocated, assert_close, leaf, normal, token_batch

import opwright as ow
from opwright import models, nn, ops, optim
from opwright.runtime.device import current
from opwright.runtime.observe import observing

pytestmark = pytest.mark.both_runtimes


def runs_python(call):
    """Whether a call goes through the wrappers, other than to copy its inputs in."""
    names = []
    with observing(lambda name, *_: names.append(name)):
        call()
    return bool(set(names) - {"clone"})


def training(wrap, accumulate=1):
    ow.manual_seed(0)
    model = models.from_config({**TINY_LLAMA, "tie_word_embeddings": True})
    optimizer = optim.AdamW(model.parameters(), lr=1e-2, max_grad_norm=0.5)
    schedule = optim.lr_scheduler.WarmupCosineLR(optimizer, 2, 8)

    def learn(ids, targets):
        loss = model.loss(ids, targets) + 0.01 * ops.randn(())
        loss.backward()
        return loss

    def update():
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()

    learn, update = wrap(learn), wrap(update)

    def step(number):
        losses = [learn(*map(ow.tensor, token_batch(number + part))) for part in range(accumulate)]
        optimizer.param_groups[0]["weight_decay"] = 0.1 * number
        update()
        return losses

    return model, step


@pytest.mark.parametrize("accumulate", [1, 3])
@pytest.mark.limits
def test_training_equals_eager_to_the_bit(accumulate):
    def outcome(wrap):
        model, step = training(wrap, accumulate)
        losses = [loss for number in range(6) for loss in step(number)]
        return [x.numpy() for x in (*losses, *model.parameters())]

    for captured, eager in zip(outcome(ow.capture), outcome(lambda fn: fn), strict=True):
        np.testing.assert_array_equal(captured, eager)


def test_steady_state_runs_no_wrapper_and_allocates_nothing(monkeypatch):
    _, step = training(ow.capture, accumulate=2)
    for number in range(4):
        step(number)
    for creator in ("create_buffer", "create_bind_group"):
        monkeypatch.setattr(current().backend, creator, None)
    assert not runs_python(lambda: [step(number) and None for number in range(4, 8)])


@pytest.mark.smoke
def test_a_replay_follows_its_inputs_and_earlier_results_stay_valid():
    fn = ow.capture(lambda pair, *, factor: {"sum": pair[0] * factor + pair[1], "same": [pair[0], "label"]})
    data = ow.tensor(normal(6, 4))
    results = [fn((data[i], data[:4, i]), factor=2) for i in range(3)]
    for i, result in enumerate(results):
        assert_close(result["sum"], normal(6, 4)[i] * 2 + normal(6, 4)[:4, i])
        assert_close(result["same"][0], normal(6, 4)[i])
        assert result["same"][1] == "label"


def test_shapes_dtypes_arguments_and_modes_each_select_a_recording():
    layer = nn.Module()
    fn = ow.capture(lambda x, k: x * k * (2 if layer.training else 1))
    x, longer, whole = ops.ones(2), ops.ones(3), ops.ones(2, dtype=ow.int32)
    calls = [
        lambda: fn(x, 1),
        lambda: fn(longer, 1),
        lambda: fn(whole, 1),
        lambda: fn(whole, 1.0),
        ow.no_grad()(lambda: fn(x, 1)),
    ]
    assert [runs_python(call) for call in calls * 2] == [True] * 5 + [False] * 5
    layer.eval()
    assert fn(x, 1).tolist() == [1, 1]
    layer.train()
    assert not runs_python(calls[0])
    assert fn(x, 1).tolist() == [2, 2]


def test_positions_change_between_replays():
    x, place = ow.tensor(normal(1, 8)), [0]
    offset = ow.Dynamic(lambda: place[0])
    fn = ow.capture(lambda positions: ops.rope(x, 1, 8, position_offset=offset, positions=positions))
    for place[0] in (0, 5, 900):
        assert_close(fn(ow.tensor([place[0] + 1])), ops.rope(x, 1, 8, position_offset=2 * place[0] + 1))
    place[0] = -1
    with pytest.raises(ValueError, match="position_offset"):
        fn(ow.tensor([0]))


def test_writes_in_place_reach_arguments_and_closed_over_tensors():
    count, x = ops.zeros(()), ops.zeros(2, 2)
    fn = ow.capture(lambda column: column.add_(count.add_(1)).sum())
    assert [fn(x[:, 1]).item() for _ in range(3)] == [2, 6, 12]
    assert x.tolist() == [[0, 6], [0, 6]]
    saved = (leaf([1]) * count).sum()
    fn(x[:, 1])
    with pytest.raises(RuntimeError, match="modified in place"):
        saved.backward()


def test_gradients_that_the_caller_keeps_or_sets_are_respected():
    weight = leaf([1, 1])
    fn = ow.capture(lambda x: (weight * x).sum().backward())
    kept = []
    for value in (1.0, 2.0, 3.0):
        weight.grad = None
        fn(ops.full((2,), value))
        kept.append(weight.grad)
    for start in (10.0, 20.0, 30.0):
        weight.grad = ops.full((2,), start)
        fn(ops.ones(2))
        kept.append(weight.grad)
    assert [grad.tolist()[0] for grad in kept] == [1, 2, 3, 11, 21, 31]


def test_a_changed_python_value_is_noticed():
    scale, settings, layer = 2.0, {"shift": 0.0}, nn.Linear(1, 1, bias=False)
    holder = [[ops.zeros(1)]]
    layer.weight = nn.Parameter(ops.ones(1, 1))
    fn = ow.capture(lambda x: layer(x) * scale + settings["shift"] + holder[0][0])
    seen = [fn(ops.ones(1)).item()]
    scale = 3.0
    seen.append(fn(ops.ones(1)).item())
    settings["shift"] = 1.0
    seen.append(fn(ops.ones(1)).item())
    old_weight, layer.weight = layer.weight, nn.Parameter(ops.full((1, 1), 2.0))
    seen.append(fn(ops.ones(1)).item())
    holder[0][0] = ops.ones(1)
    seen.append(fn(ops.ones(1)).item())
    assert (seen, old_weight.item()) == ([2, 3, 4, 7, 8], 1)


def test_freezing_a_parameter_takes_effect():
    a, b = leaf([1]), leaf([1])
    fn = ow.capture(lambda: (a * b).backward())
    for _ in range(3):
        fn()
    b.requires_grad_(False)
    fn()
    assert (a.grad.item(), b.grad.item()) == (4, 3)


class Descent(optim.Optimizer):
    def step(self):
        with ow.no_grad():
            for group in self.param_groups:
                for parameter in group["params"]:
                    parameter.add_(parameter.grad, alpha=-group["lr"])


def set_rate(optimizer, number):
    optimizer.param_groups[0]["lr"] = 0.1 * (number % 2)


def halve_rate(optimizer, number):
    optimizer.param_groups[0]["lr"] *= 0.5


def reset_state(optimizer, number):
    if number == 3:
        optimizer.state = {p: {**state, "step": 0} for p, state in optimizer.state.items()}


@pytest.mark.parametrize("make", [lambda p: optim.AdamW([p], lr=0.1), lambda p: Descent([p], {"lr": 0.1})])
@pytest.mark.parametrize(
    ("edit", "inside"), [(set_rate, True), (halve_rate, True), (set_rate, False), (reset_state, False), (None, True)]
)
def test_edits_of_an_optimizer_take_effect(make, edit, inside):
    def outcome(wrap):
        weight = leaf([1, -2])
        optimizer = make(weight)
        schedule = None if edit else optim.lr_scheduler.LinearLR(optimizer)

        @wrap
        def step(parity):
            if inside:
                edit(optimizer, parity) if edit else schedule.step()
            optimizer.zero_grad()
            (weight * weight).sum().backward()
            optimizer.step()

        for number in range(7):
            if not inside:
                edit(optimizer, number)
            step(number % 2 * inside)
        return weight.tolist()

    assert outcome(ow.capture) == outcome(lambda fn: fn)


def test_views_of_a_parameter_are_told_apart():
    weight, fn = leaf([[1], [2], [3]]), ow.capture(lambda row: row * 10)
    assert [fn(weight[i]).item() for i in range(3)] == [10, 20, 30]


def test_attributes_of_arguments_and_classes_are_watched():
    class Holder:
        scale = 1

        @ow.capture
        def apply(self, x):
            return x * self.scale

    holder, seen = Holder(), []
    for owner, scale in ((Holder, 1), (Holder, 2), (holder, 3)):
        owner.scale = scale
        seen.append(holder.apply(ops.ones(())).item())
    assert seen == [1, 2, 3]


def test_switching_modes_inside_is_replayed_and_an_argument_comes_back_as_itself():
    layer, x = nn.Module(), ops.ones(1)

    @ow.capture
    def fn(x):
        x.mul_(3 if layer.eval().training else 2)
        layer.train()
        return x

    assert fn(x) is fn(x) is x
    assert x.item() == 4


STORE = [[]]


@pytest.mark.parametrize(
    ("fn", "reason"),
    [
        (lambda x: x.sum().item(), "reading a value back"),
        (lambda x: x if x.sum() else -x, "reading a value back"),
        (lambda x: ow.synchronize(), "waiting for the device"),
        (lambda x: x + ow.tensor([1.0, 2.0]), "copying host data"),
        (lambda x: STORE[0].append(x + 1), "stored a tensor"),
        (lambda x: STORE[0].append(x), "stored a tensor"),
        (lambda x: STORE[0].append(y := x + 1) or y, "stored a tensor"),
    ],
)
def test_what_cannot_be_replayed_is_refused_with_the_reason(fn, reason):
    with pytest.raises(RuntimeError, match=f"capture: .*{reason}"):
        ow.capture(fn)(ops.ones(2))
    assert (ops.ones(2) + 1).tolist() == [2, 2]


def test_graphs_do_not_cross_the_boundary_silently():
    weight = leaf([2])
    with pytest.raises(RuntimeError, match="call backward inside"):
        ow.capture(lambda: weight * 2)().backward()
    with pytest.raises(RuntimeError, match="built outside"):
        ow.capture(lambda y: y.backward())(weight * 2)


def test_arguments_that_cannot_be_copied_in_are_refused():
    x = ops.ones(2)
    with pytest.raises(RuntimeError, match="ndarray cannot select"):
        ow.capture(lambda a: x)(np.ones(2))
    with pytest.raises(RuntimeError, match="shares memory"):
        ow.capture(lambda a, b: a.add_(1) + b)(x, x)


def test_captured_functions_nest_and_free_their_memory():
    before = allocated()
    inner = ow.capture(lambda x: x * 2 + 1)
    outer = ow.capture(lambda x, inner=inner: inner(inner(x)))
    assert [outer(ops.full((1,), value)).item() for value in (1.0, 2.0)] == [7, 11]
    del inner, outer
    assert ow.memory_stats().allocated <= before
