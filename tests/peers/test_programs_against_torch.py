"""The same programs under opwright and PyTorch. Each gets the library and two leaves, and returns what to compare."""

from collections import namedtuple

import numpy as np
import pytest
from support import normal
from twins import assert_same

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


@program
def batches(lib, x, w):
    data, x, Pair = lib.utils.data, x.detach(), namedtuple("Pair", "array text")

    class Stream(data.IterableDataset):
        def __iter__(self):
            return iter(x.flatten())

    rows = data.TensorDataset(x.flatten(), x.flatten()[:, None] > 0)
    items = [{"x": x * i, "pair": Pair(normal(2, seed=i), str(i)), "flags": [i > 1, True]} for i in range(5)]
    loaders = [
        *(data.DataLoader(one, 4, drop_last=drop) for one in (rows, items) for drop in (False, True)),
        data.DataLoader(data.Subset(rows, [1, -1, 0]), 2, sampler=[2, 1, 1]),
        data.DataLoader(items, batch_sampler=[[4], [0, 2]]),
        data.DataLoader(rows, 3, collate_fn=len),
    ]
    return [(len(loader), list(loader)) for loader in loaders], list(data.DataLoader(Stream(), 3))


@program
def schedules(lib, x, w):
    kinds, results = lib.optim.lr_scheduler, []
    metrics = [*(-x.flatten().detach().abs()).tolist(), float("nan"), *w.tolist()] * 4
    for kind in (lib.optim.SGD, lib.optim.Adam):
        for make in [
            lambda o: kinds.StepLR(o, 3, 0.5),
            lambda o: kinds.OneCycleLR(o, [0.1, 0.3], len(metrics)),
            lambda o: kinds.OneCycleLR(o, 0.1, None, 4, len(metrics) // 4, 0.2, "linear", three_phase=True),
            lambda o: kinds.OneCycleLR(o, 0.1, 300, cycle_momentum=False, div_factor=5, final_div_factor=2),
            lambda o: kinds.ReduceLROnPlateau(o, patience=1, factor=0.5, threshold=0.2),
            lambda o: kinds.ReduceLROnPlateau(o, "max", 0.3, 2, 0.4, "abs", 2, [0.01, 0.0], 0.002),
        ]:
            optimizer = kind([{"params": [x]}, {"params": [w], "lr": 0.2}], lr=0.5)
            schedule = make(optimizer)
            for metric in metrics:
                optimizer.step()
                schedule.step(*[metric] * isinstance(schedule, kinds.ReduceLROnPlateau))
                momenta = [group.get("betas") or group["momentum"] for group in optimizer.param_groups]
                results.append((schedule.get_last_lr(), momenta))
    return results


@pytest.mark.parametrize("run", PROGRAMS)
@pytest.mark.parametrize("seed", range(3))
def test_a_program_gives_what_pytorch_does(run, seed):
    import torch

    rows, width = np.random.default_rng(seed).integers(1, 6, 2)
    arrays = normal(rows, 2 * width, seed=seed), normal(2 * width, seed=seed + 9)
    assert_same(*(run(lib, *(lib.tensor(array, requires_grad=True) for array in arrays)) for lib in (ow, torch)))
