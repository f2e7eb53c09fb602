"""The same programs under opwright and PyTorch. Each gets the library and two leaves, and returns what to compare."""

import numpy as np
import pytest
from support import normal

import opwright as ow

pytestmark = pytest.mark.peer
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


@program
def straight_through_and_reversal(lib, x, w):
    class Step(lib.autograd.Function):
        @staticmethod
        def forward(ctx, x, limit):
            ctx.save_for_backward(x, None)
            ctx.limit = limit
            return (x > 0).to(x.dtype)

        @staticmethod
        def backward(ctx, grad):
            x, _ = ctx.saved_tensors
            return grad * (x.abs() < ctx.limit), None

    class Reverse(lib.autograd.Function):
        forward = staticmethod(lambda x: x)
        setup_context = staticmethod(lambda ctx, inputs, output: None)
        backward = staticmethod(lambda ctx, grad: -grad)

    y = Step.apply(x, 0.8) * Reverse.apply(w) + w * w
    y.sum().backward()
    with lib.no_grad():
        return y, x.grad, w.grad, w.is_leaf, Step.apply(x, 1).requires_grad


@program
def several_outputs(lib, x, w):
    seen = []

    class Parts(lib.autograd.Function):
        @staticmethod
        def forward(ctx, x, w, zeros):
            ctx.set_materialize_grads(zeros)
            constant = x * 5
            ctx.mark_non_differentiable(constant)
            seen.append(ctx.needs_input_grad)
            return x + w, 7, x * 2, constant

        @staticmethod
        def backward(ctx, *grads):
            seen.append(grads)
            return grads[0], grads[0], None, None

    for zeros, other in [(True, w), (False, w.detach())]:
        total, seven, double, constant = Parts.apply(x, other, zeros)
        (total * constant).sum().backward()
    return seen, seven, double.requires_grad, constant.requires_grad, x.grad, w.grad


@program
def a_backward_that_differentiates(lib, x, w):
    class Again(lib.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.tanh()

        @staticmethod
        def backward(ctx, grad):
            with lib.enable_grad():
                x = ctx.saved_tensors[0].detach().requires_grad_()
                return lib.autograd.grad(x.tanh(), x, grad)

    (Again.apply(x * w) * w).sum().backward()
    return x.grad, w.grad


@program
def hooks_see_whole_gradients_in_order(lib, x, w):
    seen = []
    hidden = x * w
    hidden.retain_grad()
    for tensor in (hidden, w):
        tensor.register_hook(lambda g: g.clamp(-0.5, 0.5))
        tensor.register_hook(seen.append)
        handle = tensor.register_hook(lambda g: g * 3)
    loss = (hidden @ hidden.mT).sum() + (hidden * w).sum()
    loss.backward(retain_graph=True)
    handle.remove()
    handle.remove()
    loss.backward()
    return seen, hidden.grad, x.grad, w.grad


@program
def hooks_on_one_output_and_across_an_update(lib, x, w):
    seen = []
    first, second = (x * w).chunk(2, 1)
    second.register_hook(lambda g: g * 2)
    hidden = first + second
    hidden.register_hook(seen.append)
    hidden.retain_grad()
    hidden *= 3
    hidden.sin().sum().backward()
    return seen, hidden.grad, x.grad, w.grad


@program
def chosen_gradients(lib, x, w):
    grad, unused = lib.autograd.grad, x * 9
    hidden = (x * w).tanh()
    hidden.register_hook(lambda g: g + 1)
    w.register_hook(lambda g: g * 2)
    first, second = (hidden * x).sum(), hidden * hidden
    results = [
        grad([first, second], [x, w, x], [None, x.detach()], retain_graph=True),
        grad(first, hidden, retain_graph=True),  # with x too, PyTorch would give it from before its hook
        grad(first, [x, hidden], retain_graph=True)[0],
        grad(first, [unused, first], retain_graph=True, allow_unused=True),
        grad(first, iter([unused, w]), retain_graph=True, materialize_grads=True),
        grad(w, w, w.detach()),
        (x.grad, w.grad),
    ]
    lib.autograd.backward([first, second], [None, x.detach()])
    return results, x.grad, w.grad


def assert_same(ours, theirs):
    if isinstance(ours, tuple | list):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif isinstance(ours, ow.Tensor):
        np.testing.assert_allclose(ours.numpy(), theirs.detach().numpy(), rtol=1e-4, atol=1e-5, strict=True)
    else:
        assert ours == theirs


@pytest.mark.parametrize("run", PROGRAMS)
@pytest.mark.parametrize("seed", range(3))
def test_a_program_gives_what_pytorch_does(run, seed):
    import torch

    rows, width = np.random.default_rng(seed).integers(1, 6, 2)
    arrays = normal(rows, 2 * width, seed=seed), normal(2 * width, seed=seed + 9)
    assert_same(*(run(lib, *(lib.tensor(array, requires_grad=True) for array in arrays)) for lib in (ow, torch)))
