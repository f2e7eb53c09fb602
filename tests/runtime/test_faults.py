"""Faults must neither end the process nor hang it. What could do that runs in a process of its own."""

import gc
import os
import sys
import threading

import numpy as np
import pytest
from support import allocated, leaf, python, run

import opwright as ow
from opwright import ops, optim
from opwright.runtime.device import current

pytestmark = pytest.mark.both_runtimes


@pytest.fixture
def room():
    """Lets the device hold only 8 MiB more than it does."""
    ow.set_memory_limit(allocated() + (8 << 20))
    yield
    ow.set_memory_limit(None)


@pytest.mark.usefixtures("room")
def test_out_of_memory_frees_what_it_can_then_raises_and_goes_on():
    ops.zeros(6 << 18)  # the pool keeps this for reuse
    cycle = [ops.zeros(5 << 18)]
    cycle.append(cycle)
    del cycle
    kept = ops.ones(7 << 18)
    with pytest.raises(MemoryError, match=r"7.00 MiB requested, [\d.]+ .iB live, [\d.]+ .iB reserved; the limit is"):
        kept + 1
    assert kept.sum().item() == 7 << 18


@pytest.mark.usefixtures("room")
def test_a_recording_gives_up_its_memory_when_other_work_needs_it():
    step = ow.capture(lambda x: x.expand(5 << 18).clone()[-1].clone())
    assert [step(ow.tensor([value])).item() for value in (1.0, 2.0)] == [1, 2]
    assert ops.ones(6 << 18)[-1].item() == 1
    assert (step(ow.tensor([3.0])).item(), len(step.recordings)) == (3, 1)


def test_a_device_that_refuses_a_buffer_is_asked_again_after_the_pool_is_emptied(monkeypatch):
    create, refusals = current().backend.create_buffer, [ow.errors.OutOfMemoryError("full")]

    def once_full(size):
        if refusals:
            raise refusals.pop()
        return create(size)

    ow.empty_cache()
    ops.zeros(1 << 20)
    before = ow.memory_stats().reserved
    monkeypatch.setattr(current().backend, "create_buffer", once_full)
    assert ops.ones(1 << 18).sum().item() == 1 << 18
    assert ow.memory_stats().reserved < before


def test_a_software_adapter_has_a_limit_and_the_environment_sets_one():
    assert (current().pool.limit < np.inf) == current().facts.software
    code = "from opwright.runtime.device import current; print(current().pool.limit)"
    assert python(code, OPWRIGHT_MEMORY_LIMIT="1.5GiB") == f"{3 << 29}\n"


def test_threads_call_ops_at_once():
    results = {}

    def work(number):
        weight = leaf(np.zeros(100 + number))
        optimizer = optim.SGD([weight], lr=1)

        def step():
            optimizer.zero_grad()
            (weight * -number).sum().backward()
            optimizer.step()

        call = ow.capture(step) if number % 2 else step
        for turn in range(100):
            call()
            if turn % 25 == number:
                ow.empty_cache()
        results[number] = set(weight.tolist())

    interval, threads = sys.getswitchinterval(), [threading.Thread(target=work, args=(n,)) for n in range(6)]
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert results == {number: {100.0 * number} for number in range(6)}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_forked_child_is_told_to_spawn_and_exits_normally():
    code = """
import os, signal, sys, opwright as ow
x = ow.tensor([1.0, 2.0])
step = ow.capture(lambda: x * 2)
step().numpy()
for use in (None, lambda: x + x, x.numpy, step, lambda: ow.tensor(1)):
    if not (child := os.fork()):
        signal.alarm(60)
        try:
            use and use()
        except RuntimeError as error:
            sys.exit(3 if "spawn" in str(error) else 4)
        sys.exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
print(step().sum().item())
"""
    assert python(code).split() == ["0", "3", "3", "3", "3", "6.0"]


def test_a_lost_device_gives_one_clear_error():
    code = """
import opwright as ow
from opwright.runtime.device import current
x = ow.tensor([1.0, 2.0])
(x + x).numpy()
current().backend._device.destroy()
for use in (lambda: (x + x).numpy(), lambda: x.exp(), lambda: ow.tensor([1] * 9999), ow.synchronize, ow.empty_cache):
    try:
        use()
    except ow.errors.DeviceError as error:
        print(str(error)[:19])
"""
    assert python(code).splitlines() == ["the device was lost"] * 5


@pytest.mark.parametrize(
    ("queued", "first", "disabled"),
    [
        ("None", "x.item()", ""),
        ("(x + x).shape", "x.exp()", ""),
        ("None", "ow.tensor([2.0] * 9999)", ""),
        ("x + x", "x.item()", "immediates"),
        ("ow.profile().__enter__(), x + x", "x.item()", ""),
    ],
    ids=["first read", "new kernel", "new tensor", "uniforms", "timestamps"],
)
def test_any_call_may_be_the_first_to_meet_a_loss(queued, first, disabled):
    code = f"""
import opwright as ow
from opwright.runtime.device import current
x = ow.tensor([1.0])
kept = {queued}
current().backend._device.destroy()
try:
    {first}
except ow.errors.DeviceError as error:
    print(str(error)[:19])
"""
    assert python(code, OPWRIGHT_DISABLE=disabled).strip() == "the device was lost"


def test_ops_run_while_python_exits():
    code = """
import atexit, opwright as ow
def show(tensor=ow.tensor, print=print):
    print((tensor(2.0) * 3).item())
class Last:
    def __del__(self, show=show):
        show()
last = Last()
atexit.register(show)
show()
"""
    assert python(code).split() == ["6.0"] * 3


@pytest.mark.skipif(sys.platform == "win32", reason="there is no timer signal")
def test_ctrl_c_at_any_point_loses_no_launch_and_repeats_none():
    code = """
import random, signal, sys, opwright as ow
swallowed = []  # by finalizers
sys.unraisablehook = lambda event: swallowed.append(event.exc_type)
signal.signal(signal.SIGALRM, signal.default_int_handler)
count, weight = ow.ops.zeros(1), ow.tensor([2.0], requires_grad=True)
step = ow.capture(lambda x: (x * 3 + 1) * 2)

def work():
    global started, finished
    for turn in range(40):
        started += 1
        count.add_(1)
        finished += 1
    (weight * weight).sum().backward()
    assert step(ow.tensor([float(started)])).item() == 6 * started + 2

started = finished = 0
work()
random.seed(0)
for _ in range(500):
    count.zero_()
    started = finished = 0
    swallowed.clear()
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 5e-3))
        while KeyboardInterrupt not in swallowed:
            work()
    except KeyboardInterrupt:
        pass
    assert finished <= count.item() <= started, (finished, count.item(), started)
    assert ow.is_grad_enabled()
print("usable")
"""
    assert python(code) == "usable\n"


def test_ctrl_c_in_the_hook_of_a_recording_leaves_no_lock_held_and_no_mode_changed():
    """Capture's profile hook passes each event on to an earlier one, which here plays the Ctrl-C."""
    code = """
import gc, itertools, sys, opwright as ow
from opwright.runtime.dynamic import drawing_from

def draw():
    with ow.no_grad(), drawing_from(ow.Generator()):
        pass
    ow.manual_seed(1)
    return ow.ops.rand(4)

def interrupt(*_):
    if sys.getprofile() is not interrupt and next(events) == turn:
        raise KeyboardInterrupt

expected = draw().tolist()
for turn in itertools.count():
    step, events = ow.capture(draw), itertools.count()
    try:
        sys.setprofile(interrupt)
        step()
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
    assert gc.isenabled() and ow.is_grad_enabled() and draw().tolist() == step().tolist() == expected, turn
    if next(events) <= turn:
        break
print(turn)
"""
    assert int(python(code)) > 100


@pytest.mark.skipif(sys.platform == "win32", reason="there is no timer signal")
def test_a_signal_handler_may_read_at_any_point():
    code = """
import random, signal, opwright as ow
count, seen, steps = ow.ops.zeros(1), [], 0
count.add_(0).item()

def look(*_):
    seen.append(count.item() - steps)
    if len(seen) < 500:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-4, 3e-3))

signal.signal(signal.SIGALRM, look)
look()
while len(seen) < 500:
    count.add_(1)
    steps += 1
    assert steps % 40 or count.item() == steps
print(set(seen) <= {0, 1}, count.item() == steps)
"""
    assert python(code) == "True True\n"


def test_a_read_may_come_before_each_line_of_a_wait():
    """A timer seldom lands on any one line, so a trace function plays the signal handler."""
    count, seen = ops.zeros(1), []

    def trace(frame, event, _):
        nonlocal lines
        if event == "line" and frame.f_code.co_name in ("_wait_for_submits", "_wait_for", "_map", "_finish"):
            lines -= 1
            if lines == 0:
                seen.append(count.item())
        return trace

    count.add_(0).item()
    for step in range(1, 60):
        lines, before = step, sys.gettrace()
        count.add_(1)
        sys.settrace(trace)
        try:
            assert count.item() == step
        finally:
            sys.settrace(before)
    assert len(seen) > 10


@pytest.mark.skipif(sys.platform == "win32", reason="there is no timer signal")
def test_a_program_exits_in_order_after_ctrl_c_in_a_long_read():
    code = """
import signal, sys, opwright as ow
x = ow.ops.ones(512, 512)
(x @ x).numpy()
signal.signal(signal.SIGALRM, signal.default_int_handler)
sys.unraisablehook = lambda _: signal.setitimer(signal.ITIMER_REAL, 0.01)  # a finalizer swallowed it
y = x @ x @ x @ x
try:
    signal.setitimer(signal.ITIMER_REAL, 0.01)
    while True:
        y.numpy()
except KeyboardInterrupt:
    sys.exit(7)
"""
    assert run(sys.executable, "-c", code).returncode == 7


def test_memory_stays_flat_over_5000_steps_of_changing_shapes():
    weight, rng, marks = leaf(np.ones(8)), np.random.default_rng(0), []
    for step in range(5000):
        weight.grad = None
        (ops.ones(int(rng.integers(1, 400)), 8) * weight).sum().backward()
        if step in (2499, 4999):
            marks.append((allocated(), ow.memory_stats().reserved, len(gc.get_objects())))
    (live, reserved, objects), later = marks
    assert later[0] == live
    assert later[1] - reserved < 1 << 16
    assert later[2] - objects < 500
