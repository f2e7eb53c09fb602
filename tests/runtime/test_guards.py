"""A replay gives what the function would, or raises."""

import cProfile
import dataclasses
import functools
import itertools
import logging
import os
import random
import sys
import threading
import time
import weakref
from collections import defaultdict, namedtuple
from contextvars import ContextVar
from types import SimpleNamespace as Bag

import numpy as np
import pytest
from support import TINY_LLAMA, allocated, leaf, token_batch

import opwright as ow
from opwright import models, nn, ops, optim
from opwright.errors import CaptureError
from opwright.runtime.capture import cache

SCALE = 1.0
ARGS = Bag(k=1.0)


def helper(x):
    return x * ARGS.k


def decorated(fn):
    def wrapper(*args, **kwargs):
        return fn(*args, **kwargs)

    return wrapper


class Scaled(nn.Module):
    def __init__(self, **attributes):
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return x * self.config.k


class Optional(nn.Module):
    def forward(self, x):
        return x * getattr(self, "k", 1.0)


@dataclasses.dataclass(slots=True)
class Slotted:
    k: float = 1.0


class Indirect:
    def __init__(self):
        self._inner, self._values = Bag(k=1.0), {"k": 1.0}

    @property
    def inner(self):
        return self._inner

    def fetch(self):
        return self._inner

    def __getattr__(self, name):
        return self._values[name]


class AttributeDict(dict):
    __getattr__ = dict.__getitem__


def on(owner, name="k"):
    return functools.partial(setattr, owner, name)


def at(container, key="k"):
    return functools.partial(container.__setitem__, key)


def readers():
    """Each is a function that multiplies by 1, and a way to make that another number."""
    bag, items = Bag(k=1.0, name="k", step=0), {"k": 1.0}
    nested, table, row = Bag(loss=bag), {"loss": items}, [0.0] * 300 + [1.0]
    lazy, array, slotted, indirect = defaultdict(lambda: 1.0), np.ones(3), Slotted(), Indirect()
    empty, pair, local, variable = (
        Bag(),
        namedtuple("Pair", "a b")(bag, 0),
        threading.local(),
        ContextVar("k", default=1.0),
    )
    module, optional, attributes, stack, scale = Scaled(config=bag), Optional(), AttributeDict(k=1.0), [], 1.0
    layers, listed = nn.Sequential(Scaled(config=bag)), Scaled(ks=[1.0])
    local.k = 1.0

    def rebind(value):
        nonlocal scale
        scale = value

    def default(x, k=1.0, *, j=1.0):
        return x * k * j

    def looping(x):
        for one in [nested]:
            x = x * one.loss.k
        return x

    def reassigning(x, cfg):
        cfg = cfg.loss
        return x * cfg.k

    def importing(x):
        from test_guards import ARGS as imported

        return x * imported.k

    def pushing(x):
        stack.append(bag.k)
        return x * stack.pop()

    def collecting(x):
        parts = []
        parts.append(bag.k)
        return x * sum(parts)

    def branching(x):
        if bag.k > 1:
            x.mul_(3)
        return x * 1

    def matching(x):
        match bag:
            case Bag(k=k):
                return x * k

    class Base:
        k = 1.0

    class Derived(Base):
        def scale(self, x):
            return x * super().k

    def yielding():
        yield bag.k

    return {
        "attributes": (lambda x: x * nested.loss.k, on(bag)),
        "an object on the way": (lambda x: x * nested.loss.k, lambda k: on(nested, "loss")(Bag(k=k))),
        "items": (lambda x: x * table["loss"]["k"], at(items)),
        "get": (lambda x: x * table.get("loss").get("j", 1.0), at(items, "j")),
        "defaultdict": (lambda x: x * lazy["k"], at(lazy)),
        "a late item": (lambda x: x * row[300], at(row, 300)),
        "a computed index": (lambda x: x * row[len(row) - 1], at(row, 300)),
        "a slice": (lambda x: x * sum(row[299:]), at(row, 300)),
        "a key in a variable": (lambda x: x * items[bag.name], at(items)),
        "keywords": (lambda x: default(x, **items), at(items)),
        "a forward": (module, on(bag)),
        "a forward inside ours": (layers, on(bag)),
        "a module in a loop": (lambda x: [x * one.config.k for one in layers][0], on(bag)),  # noqa: RUF015
        "a module's list": (lambda x: x * listed.ks[0], at(listed.ks, 0)),
        "a module's vars": (optional, at(vars(optional))),
        "a module's absent attribute": (optional, on(optional)),
        "an absent attribute": (lambda x: x * getattr(empty, "k", 1.0), on(empty)),
        "a computed attribute": (lambda x: x * getattr(bag, "K".lower()), on(bag)),
        "a global": (lambda x: x * SCALE, at(globals(), "SCALE")),
        "a helper": (lambda x: helper(x), on(ARGS)),
        "a decorator": (decorated(ow.no_grad()(lambda x: x * bag.k)), on(bag)),
        "a cell behind a decorator": (decorated(lambda x: x * scale), rebind),
        "a cell in an inner function": (lambda x: (lambda: x * scale)(), rebind),
        "a default": (default, lambda k: on(default, "__defaults__")((k,))),
        "a keyword's default": (default, at(default.__kwdefaults__, "j")),
        "a partial": (functools.partial(reassigning, cfg=nested), on(bag)),
        "a loop": (looping, on(bag)),
        "a choice": (lambda x: x * (bag if x.ndim == 0 else empty).k, on(bag)),
        "a pattern": (matching, on(bag)),
        "super": (Derived().scale, on(Base)),
        "a wrapper made inside": (lambda x: x * Bag(inner=bag).inner.k, on(bag)),
        "a generator": (lambda x: x * sum(yielding()), on(bag)),
        "an import": (importing, on(ARGS)),
        "a stack": (pushing, on(bag)),
        "a local list": (collecting, on(bag)),
        "a branch": (branching, on(bag)),
        "slots": (lambda x: x * slotted.k, on(slotted)),
        "asdict": (lambda x: default(x, **dataclasses.asdict(slotted)), on(slotted)),
        "vars": (lambda x: x * vars(bag)["k"], on(bag)),
        "a named tuple": (lambda x: x * pair.a.k, on(bag)),
        "a property": (lambda x: x * indirect.inner.k, on(indirect._inner)),
        "a result": (lambda x: x * indirect.fetch().k, on(indirect._inner)),
        "__getattr__": (lambda x: x * indirect.k, at(indirect._values)),
        "a dict with attributes": (lambda x: x * attributes.k, at(attributes)),
        "an array's item": (lambda x: x * float(array[1]), at(array, 1)),
        "an array": (lambda x: x * float(array.max()), at(array, 1)),
        "a thread's own": (lambda x: x * local.k, on(local)),
        "a context variable": (lambda x: x * variable.get(), variable.set),
        "the environment": (lambda x: x * float(os.environ.get("K", 1)), lambda k: at(os.environ, "K")(str(k))),
        "a captured function": (lambda x, inner=ow.capture(lambda x: x * scale): inner(x), rebind),  # noqa: B008
    }


def results(fn, calls=3):
    return [fn(ops.ones(())).item() for _ in range(calls)]


@pytest.fixture(autouse=True)
def restore_globals():
    yield
    globals()["SCALE"] = ARGS.k = 1.0
    os.environ.pop("K", None)


@pytest.mark.parametrize("name", readers())
def test_a_changed_value_is_followed(name):
    fn, change = readers()[name]
    captured = ow.capture(fn)
    assert results(captured, 4) == [1] * 4
    made = len(captured.recordings)
    change(3.0)
    assert results(captured) == [3] * 3
    assert (made, len(captured.recordings)) == ((2, 3) if name == "defaultdict" else (1, 2))


def test_recordings_say_why_they_were_made():
    cfg = Bag(loss={"k": 1})
    fn = ow.capture(lambda x, j: x * cfg.loss["k"] * j)
    for cfg.loss["k"], j in ((1, 1), (2, 1), (1, 1), (1, 2), (2, 1)):
        assert fn(ops.ones(()), j).item() == cfg.loss["k"] * j
    assert fn.recordings == ["the first call", "cfg.loss['k'] changed", "argument 2 changed"]


def test_a_deleted_attribute_and_a_changed_class_are_followed(monkeypatch):
    module = Optional()
    module.k = 2.0
    fn = ow.capture(module)
    seen = results(fn, 2)
    del module.k
    seen += results(fn, 2)
    monkeypatch.setattr(Optional, "k", 3.0, raising=False)
    seen += results(fn, 2)
    monkeypatch.setattr(Optional, "forward", lambda self, x: x * 4)
    assert seen + results(fn, 2) == [2, 2, 1, 1, 3, 3, 4, 4]


@dataclasses.dataclass(frozen=True)
class Frozen:
    k: float


def test_zeros_of_either_sign_differ_and_nan_is_itself():
    bag, group = Bag(), optim.SGD([leaf([1])]).param_groups[0]
    fns = [
        ow.capture(lambda x, k: x / k),
        ow.capture(lambda x, k: x / bag.k),
        ow.capture(lambda x, k: x / group["k"]),
        ow.capture(lambda x, k: x / k.k),
    ]
    for text in ("0.0", "-0.0", "nan", "nan"):
        bag.k = group["k"] = k = float(text)
        found = [fn(ops.ones(()), given).item() for fn, given in zip(fns, (k, None, None, Frozen(k)), strict=True)]
        np.testing.assert_array_equal(found, [np.copysign(np.inf, k) if k == 0 else k] * 4)
    assert [len(fn.recordings) for fn in fns] == [3] * 4


def test_a_view_that_is_replaced_while_its_base_lives():
    base = ow.tensor([1.0, 2.0, 3.0])
    holder, module = Bag(inner=[[None]]), Scaled(config=Bag())
    fn = ow.capture(lambda x: module(x) * holder.inner[0][0])
    for index in range(3):
        holder.inner[0][0], module.config.k = base[index], base[index]
        assert results(fn, 2) == [(index + 1) ** 2] * 2


def test_the_random_state_that_a_function_reads_is_followed():
    def fn(x):
        noise = ops.rand(())
        return noise + ow.get_rng_state()[1]

    def outcome(fn):
        ow.manual_seed(0)
        return results(fn)

    assert outcome(ow.capture(fn)) == outcome(fn)


def test_a_defaultdict_is_an_argument_like_any_dict():
    fn = ow.capture(lambda x, cfg: x * cfg["k"])
    assert [fn(ops.ones(()), defaultdict(float, k=k)).item() for k in (1, 2, 2)] == [1, 2, 2]


def test_a_whole_model_follows_edits_and_ignores_what_it_does_not_read():
    model = models.from_config({**TINY_LLAMA, "num_hidden_layers": 3})
    ids, other = ow.tensor(token_batch(0)[0]), nn.Module()
    forward = ow.no_grad()(model)
    fn, layers, kept = ow.capture(forward), model.model.layers, model.state_dict()
    for model.steps in range(5):
        other.count, model.last, layers[0].input_layernorm.eps = model.steps, fn(ids), float("1e-6")
    assert len(fn.recordings) == 1
    for edit in (
        lambda: setattr(layers[2].input_layernorm, "eps", 0.5),
        lambda: setattr(layers[1].self_attn, "scale", 3.0),
        lambda: layers.append(layers[0]),
        lambda: layers.__setitem__(1, layers[2]),
        lambda: model.to(ow.bfloat16),
    ):
        before = fn(ids).numpy()
        edit()
        assert not np.array_equal(fn(ids).numpy(), before)
        np.testing.assert_array_equal(fn(ids).numpy(), forward(ids).numpy())
    assert fn.recordings[1] == "RMSNorm.eps changed"
    assert len(fn.recordings) == 6
    del kept


def test_guards_keep_no_replaced_layer_and_few_other_objects_alive():
    model, holder = nn.Sequential(nn.Linear(1, 1)), Bag(w=ops.ones(1))
    fn = ow.capture(lambda x: model(x) * holder.w)
    fn(ops.ones(1))
    layer, model[0] = weakref.ref(model[0]), nn.Linear(1, 1)
    assert layer() is None
    sizes = []
    for _ in range(8):
        holder.w = ops.ones(1)
        fn(ops.ones(1))
        sizes.append(allocated())
    assert sizes[-1] == sizes[3]


@pytest.mark.parametrize(
    "draw",
    [
        lambda: np.random.beta(1, 1),
        lambda rng=np.random.default_rng(0): rng.random(),  # noqa: B008
        lambda: np.random.default_rng().random(),
        lambda: random.uniform(0, 1),
        lambda rng=random.Random(0): rng.choice([1, 2]),  # noqa: B008
        lambda: os.urandom(1)[0],
    ],
)
def test_host_randomness_is_refused(draw):
    with pytest.raises(CaptureError, match="random numbers on the host"):
        ow.capture(lambda x: x * draw())(ops.ones(()))


def test_a_generator_that_is_seeded_inside_is_no_randomness():
    def fn(x):
        return x * random.Random(0).random() * np.random.default_rng(0).random()

    assert results(ow.capture(fn)) == results(fn)


class Counting(optim.Optimizer):
    def step(self):
        with ow.no_grad():
            for group in self.param_groups:
                for p in group["params"]:
                    state = self.state.setdefault(p, {"step": 0})
                    state["step"] += 1
                    p.sub_(p.grad * (group["lr"] / state["step"]))


def changers():
    module, bag, queue, numbers, weight = Scaled(n=0), Bag(n=0), list(range(9)), itertools.count(), leaf([1])
    optimizer, count = Counting([weight], {"lr": 0.1}), 0

    def learn(x):
        optimizer.zero_grad()
        (weight * x).sum().backward()
        optimizer.step()

    def attribute(x):
        module.n = module.n + 1
        return x * module.n

    def every_third(x):
        bag.n += 1
        return x * 2 if bag.n % 3 == 0 else x

    def variable(x):
        nonlocal count
        count += 1
        return x * count

    return {
        "self.state": learn,
        "Scaled.n": attribute,
        "bag.n": every_third,
        "count": variable,
        "queue": lambda x: x * queue.pop(),
        "numbers": lambda x: x * next(numbers),
    }


@pytest.mark.parametrize("name", changers())
def test_state_that_the_function_changes_and_uses_is_refused_by_name(name):
    fn = ow.capture(changers()[name])
    with pytest.raises(CaptureError, match=f"changes .*({name}).* and then uses it"):
        [fn(ops.ones(())) for _ in range(3)]


def test_a_change_to_an_argument_that_is_a_copy_is_refused():
    def fn(x, state):
        state["step"] += 1
        return x * state["step"]

    with pytest.raises(CaptureError, match="among its arguments"):
        ow.capture(fn)(ops.ones(()), {"step": 0})


def test_ordinary_side_effects_cost_no_recording(caplog, capsys):
    log, totals, args, module, calls = [], defaultdict(int), Bag(step=0, k=2.0), Scaled(n=0, history=[]), 0
    optimizers, logger = [optim.SGD([leaf([1])])], logging.getLogger("training")

    def scale(x, settings, parts):
        parts["seen"] = parts.get("seen", 0) + 1
        return x * settings.k * parts["seen"]

    @ow.capture
    def fn(x):
        nonlocal calls
        calls += 1
        module.n += 1
        totals["calls"] = totals.get("calls", 0) + 1
        log.append({"step": args.step, "call": len(log)})
        module.history.append(calls)
        module.history += ["again"]
        print(f"call {calls:3d} of step {args.step}")
        logger.warning("call %d", module.n)
        for optimizer in optimizers:
            optimizer.step()
        x = nn.Sequential(nn.Dropout(0.0))(scale(x, args, {}))
        if calls % 100 == 1:
            print("still running")
        return x

    for args.step in range(20):
        assert fn(ops.ones(())).item() == 2
    assert (fn.recordings, calls) == (["the first call"], 1)
    assert capsys.readouterr().out == "call   1 of step 0\nstill running\n"
    assert "changes 'calls'" in caplog.text


def test_state_that_is_set_up_at_the_first_call_settles():
    bag = Bag(scale=None)

    @ow.capture
    def fn(x):
        if bag.scale is None:
            bag.scale = 2.0
            return x * 5
        return x * bag.scale

    assert results(fn, 4) == [5, 2, 2, 2]
    bag.scale = None
    assert results(fn) == [5, 2, 2]
    assert fn.recordings[:2] == ["the first call", "the function changed bag.scale, which it uses"]


def test_a_clock_is_caught_before_any_replay():
    fn = ow.capture(lambda x: x * (time.perf_counter_ns() % 10**7))
    fn(ops.ones(()))
    with pytest.raises(CaptureError, match=r"differs from its recording at mul.*time.perf_counter_ns"):
        fn(ops.ones(()))


def test_what_no_guard_sees_is_caught_by_runs_at_widening_intervals(tmp_path):
    path, runs = tmp_path / "k", []
    path.write_text("1")

    @ow.capture
    def fn(x):
        runs.append(number)
        return x * float(path.read_text())

    for number in range(20):  # noqa: B007
        fn(ops.ones(()))
    assert (runs, len(fn.recordings)) == ([0, 1, 3, 6, 11], 1)
    path.write_text("2")
    with pytest.raises(CaptureError, match="changes unseen"):
        fn(ops.ones(()))
    assert results(fn) == [2] * 3


def test_checks_leave_training_the_same_to_the_bit(monkeypatch):
    monkeypatch.setattr(cache, "_FIRST_CHECK", 1)

    def outcome(wrap):
        ow.manual_seed(0)
        model = models.from_config({**TINY_LLAMA, "attention_dropout": 0.1})
        model.gradient_checkpointing_enable()
        optimizer = optim.AdamW(model.parameters(), lr=1e-2)
        schedule, runs = optim.lr_scheduler.LinearLR(optimizer), []

        @wrap
        def step(ids, targets):
            runs.append(None)
            optimizer.zero_grad()
            loss = model.loss(ids, targets)
            loss.backward()
            optimizer.step()
            schedule.step()
            return loss

        return [step(*map(ow.tensor, token_batch(number))).item() for number in range(7)], len(runs)

    assert outcome(ow.capture) == (outcome(lambda fn: fn)[0], 3)


def test_an_optimizer_tensor_that_is_replaced_while_it_lives():
    weight = leaf([1])
    optimizer = optim.SGD([weight], lr=1.0, momentum=0.5)
    weight.grad, step = ops.ones(1), ow.capture(optimizer.step)
    step()
    old, optimizer.state[weight]["momentum_buffer"] = optimizer.state[weight]["momentum_buffer"], ops.full((1,), 8.0)
    step()
    assert (weight.item(), old.item()) == (-5, 1)


@pytest.mark.parametrize("tool", ["setprofile", "settrace", "cProfile"])
def test_guards_work_beside_a_profiler_or_a_debugger(tool):
    fn, seen, before = ow.capture(lambda x: helper(x)), set(), (sys.getprofile(), sys.gettrace())

    def later():
        pass

    profile = cProfile.Profile()
    profile.enable() if tool == "cProfile" else getattr(sys, tool)(lambda frame, *_: seen.add(frame.f_code))
    try:
        found = [fn(ops.ones(())).item() for ARGS.k in (1.0, 2.0)]
        later()
    finally:
        profile.disable()
        sys.setprofile(before[0])
        sys.settrace(before[1])
    assert found == [1, 2]
    if tool == "cProfile":
        assert later.__code__ in {entry.code for entry in profile.getstats()}
    else:
        assert {helper.__code__, later.__code__} <= seen
