"""`autograd.Function`, `autograd.grad` and hooks: their refusals, and how they meet capture and checkpointing."""

import pytest
from support import allocated, leaf

import opwright as ow
from opwright import autograd, nn
from opwright.errors import ArgumentError, ArgumentTypeError, AutogradError, CaptureError

pytestmark = pytest.mark.smoke
FACTOR = 2.0


class Cube(autograd.Function):
    @staticmethod
    def forward(ctx, x):
        result = x * x * x
        ctx.save_for_backward(x, result)
        return result

    @staticmethod
    def backward(ctx, grad):
        x, result = ctx.saved_tensors
        return grad * 3 * result / x


def with_backward(backward):
    forward = staticmethod(lambda ctx, x, *rest: x * 1)
    return type("Mine", (autograd.Function,), {"forward": forward, "backward": staticmethod(backward)})


def test_a_function_frees_what_it_saved_and_notices_writes():
    x = leaf([1, 2])
    before = allocated()
    y = Cube.apply(x).sum()
    y.backward()
    assert x.grad.tolist() == [3, 12]
    x.grad = None
    del y
    assert allocated() == before
    y = Cube.apply(x)
    with ow.no_grad():
        y.mul_(2)
    with pytest.raises(AutogradError, match=r"Cube: 'saved_tensors\[1\]' was modified in place"):
        y.sum().backward()


@pytest.mark.parametrize(
    ("backward", "error", "message"),
    [
        (lambda ctx, g: g, AutogradError, r"each of 2 arguments \(got 1\)"),
        (lambda ctx, g: (g, None, g), AutogradError, r"each of 2 arguments \(got 3\)"),
        (lambda ctx, g: (g, g), AutogradError, "argument 1 is not a tensor"),
        (lambda ctx, g: (1.0, None), ArgumentTypeError, r"tensors or None \(got float\)"),
        (lambda ctx, g: (g[:1], None), AutogradError, r"shape \(2,\), and its gradient \(1,\)"),
        (lambda ctx, g: (g.sum(), None), AutogradError, r"shape \(2,\), and its gradient \(\)"),
        (lambda ctx, g: ctx.save_for_backward(3), ArgumentTypeError, "attributes of ctx"),
    ],
)
def test_a_wrong_backward_is_named(backward, error, message):
    with pytest.raises(error, match=f"Mine: .*{message}"):
        with_backward(backward).apply(leaf([1, 2]), 5).sum().backward()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: autograd.grad(x.sum(), x, create_graph=True), AutogradError, "no gradients of gradients"),
        (lambda x: x.sum().backward(create_graph=True), AutogradError, "no gradients of gradients"),
        (lambda x: autograd.grad(x.sum(), [x, leaf([1])]), AutogradError, "do not depend on input 1"),
        (lambda x: autograd.grad(x.sum(), x.detach()), AutogradError, "input 0 does not require"),
        (lambda x: autograd.grad(x * 2, x), AutogradError, "pass a gradient"),
        (lambda x: autograd.grad(x * 2, x, [x, x]), ArgumentError, "each of the 1 tensors"),
        (lambda x: autograd.grad(x.sum(), []), ArgumentError, "inputs is empty"),
        (lambda x: autograd.grad(x.sum(), [1.0]), ArgumentTypeError, "inputs must be a tensor"),
        (lambda x: x.detach().register_hook(print), AutogradError, "does not require"),
        (lambda x: x.detach().retain_grad(), AutogradError, "does not require"),
        (lambda x: (x.register_hook(len), x.sum().backward()), ArgumentTypeError, "'len' must return a tensor"),
        (lambda x: (x.register_hook(ow.ops.sum), x.sum().backward()), AutogradError, "'sum' must keep the gradient"),
        (lambda x: Cube()(x), AutogradError, r"call Cube\.apply"),
        (lambda x: Cube.apply(x=x), ArgumentTypeError, "pass 'x' by position"),
    ],
)
def test_a_wrong_call_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call(leaf([1, 2]))


def test_a_gradient_that_a_hook_or_a_backward_kept_is_never_added_to():
    seen, a, b = [], leaf([1, 2]), leaf([1, 2])
    keeping = with_backward(lambda ctx, g: seen.append(g * 1) or seen[-1])
    a.register_hook(seen.append)
    for _ in range(2):
        (a * 3 + keeping.apply(b) * 3).sum().backward()
    assert [g.tolist() for g in seen] == [[3, 3]] * 4
    assert a.grad.tolist() == b.grad.tolist() == [6, 6]


def test_grad_runs_only_what_leads_to_its_inputs():
    x, w = leaf([[1, 2]]), leaf([[3, 4]])
    hidden = Cube.apply(x)
    loss = ow.ops.linear(hidden, w).sum()
    with ow.profile() as both:
        autograd.grad(loss, [hidden, w], retain_graph=True)
    with ow.profile() as one:
        (slope,) = autograd.grad(loss, hidden)
    assert len(one.events) < len(both.events)
    hidden.backward(slope)
    assert (x.grad.tolist(), w.grad) == ([[9, 48]], None)


def test_grad_gives_a_hooked_gradient_whatever_else_is_asked_for():
    x = leaf([1])
    hidden = x * 3
    hidden.register_hook(lambda g: g + 1)
    assert [g.item() for g in autograd.grad(hidden.sum(), [hidden, x])] == [2, 6]


def test_grad_goes_through_a_graph_deeper_than_the_stack():
    x = y = leaf([[1, 2]])
    for _ in range(1500):
        y = y.transpose(0, 1)
    assert autograd.grad(y.sum(), x)[0].tolist() == [[1, 1]]


def test_grad_hooks_and_functions_go_through_checkpoints():
    x, w, seen = leaf([1, 2]), leaf([3, 4]), []
    w.register_hook(lambda g: seen.append(g.tolist()))
    hidden = x * 1
    loss = (nn.utils.checkpoint(lambda h: Cube.apply(h) * w, hidden) + w).sum()
    assert autograd.grad(loss, hidden, retain_graph=True)[0].tolist() == [9, 48]
    assert [g.tolist() for g in autograd.grad(loss, [x, w])] == [[9, 48], [2, 9]]
    assert (x.grad, w.grad, seen) == (None, None, [[2, 9]])


def test_a_replay_repeats_functions_hooks_and_grad():
    w = leaf([1, 2])

    @ow.capture
    def step(x):
        hidden = Cube.apply(w * x)
        hidden.register_hook(lambda g: g * x)
        hidden.retain_grad()
        return *autograd.grad(hidden.sum(), w), hidden.grad

    for k in (1.0, 2.0, 3.0):
        assert [g.tolist() for g in step(ow.tensor([k, 1.0]))] == [[3 * k**4, 12], [k, 1]]
    assert (step.recordings, w.grad) == (["the first call"], None)


def test_a_replay_follows_what_a_backward_or_a_hook_reads(monkeypatch):
    w, k, j = leaf([1, 1]), 1.0, 1.0
    scaled = with_backward(lambda ctx, g: g * FACTOR * k)

    @ow.capture
    def step():
        w.grad = None
        scaled.apply(w).sum().backward()
        return w.grad[0]

    def twice():
        return {step().item(), step().item()}

    assert twice() == {2}
    monkeypatch.setitem(globals(), "FACTOR", 3.0)
    assert twice() == {3}
    k = 2.0
    assert twice() == {6}
    with w.register_hook(lambda g: g + j):
        assert twice() == {7}
        assert step.recordings[-1] == "a tensor's hooks changed"
        j = 2.0
        assert twice() == {8}
    assert twice() == {6}


def test_capture_refuses_what_a_replay_would_not_repeat():
    w, seen = leaf([1, 2]), []
    outside, handle = w * 2, w.register_hook(abs)

    def retaining():
        hidden = w * 2
        hidden.retain_grad()
        hidden.sum().backward()
        return hidden

    def keeping():
        hidden = w * 2
        hidden.register_hook(seen.append)
        hidden.sum().backward()

    for function, message in [
        (lambda: w.register_hook(abs) and None, "changing the hooks"),
        (handle.remove, "changing the hooks"),
        (outside.retain_grad, "changing the hooks"),
        (retaining, "retained grad"),
        (keeping, "stored a tensor"),
    ]:
        with pytest.raises(CaptureError, match=message):
            ow.capture(function)()
