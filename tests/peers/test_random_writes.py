"""Seeded random programs of views, writes in place and ops, beside PyTorch.

Where PyTorch gives gradients, ours are the same. Where it finds that a saved tensor was written, we say so too, or give
the gradients that it gives when it saves copies.
"""

import contextlib
import random

import numpy as np
import pytest
from support import assert_close, normal

import opwright as ow
from opwright.errors import AutogradError

pytestmark = pytest.mark.peer

SHAPES = [(3, 4), (3, 4), (4, 4), (2, 3, 4), (4,)]
SAVING = ["x * x", "x.sin()", "x.exp().clamp(max=9)", "x.sigmoid()", "x.tanh()", "x.relu()", "x.softmax(-1)"]
WRITES = [
    *("x.add_(y)", "x.sub_(y, alpha=2)", "x.mul_(y.detach().cos())", "x.mul_(y * 0.5)", "x.div_(y.cos() + 2)"),
    *("x.copy_(y * 1)", "x.copy_(y.sigmoid())", "x.copy_(y.detach() * 2)", "x.addcmul_(y * 1, y.cos(), value=0.5)"),
    *("x.relu_()", "x.sigmoid_()", "x.tanh_()", "x.sin_()", "x.neg_()", "x.clamp_(-0.45, 0.55)", "x.zero_()"),
    *("x.fill_(y.sum() * 0.1)", "x.masked_fill_(y > 0.25, 0.5)", "F.silu(x, inplace=True)", "x.cumsum_(-1)"),
]


def a_view(rng, x, row_major):
    """PyTorch gives some results other strides than ours, so only the first values are surely row-major."""
    if not x.ndim:
        return "x[None]"
    d, e = rng.randrange(x.ndim), rng.randrange(x.ndim)
    n, before = x.shape[d], ":, " * d
    options = [
        f"x.transpose({d}, {e})",
        f"x[{before}{rng.randrange(n)}]",
        f"x[{before}{rng.randrange(n)}::{rng.randint(1, 2)}]",
        f"x[{before}:{rng.randint(1, n)}]",
        f"x.unsqueeze({d})" if x.ndim < 3 else "x[...]",
        f"x[{before}:1].expand({list(x.shape)})",
    ]
    return rng.choice(
        options + ["x.diagonal(0, 0, -1)"] * (x.ndim > 1) + ["x.view(-1)"] * (x.is_contiguous() and row_major)
    )


def a_write(rng, x, y):
    """PyTorch's kernels race where a source overlaps its target, so the source is always new."""
    fits = y.ndim <= x.ndim and all(b in (1, a) for a, b in zip(x.shape[::-1], y.shape[::-1], strict=False))
    places = rng.choices(range(y.numel()), k=x.numel())
    source = "y = y + 0; " if fits else f"y = y.flatten()[{places}].view({list(x.shape)}); "
    options = [f"r = {write}" for write in WRITES] + ["x += y; r = x"]
    if x.ndim and x.shape[0] > 1:
        source += "y = y.expand(x.shape); "
        options += ["x[0] = y[-1]; r = x", "x[1:] += y[1:]; r = x", "x[1:] *= 0.5; r = x", "x[0] = x[1]; r = x"] * 2
        options += ["x[0] = x[0].sigmoid(); r = x", "x[[1, 0]] = y[:2]; r = x", "x[y > 0.25] = 0.75; r = x"]
    return source + rng.choice(options)


def a_program(seed, torch):
    """Its steps, each with the places of x and y among the earlier values."""
    rng = random.Random(seed)
    starts = [normal(*rng.choice(SHAPES), seed=seed + index) for index in range(3)]
    free = rng.random() < 0.4  # to do what a checkpointed function may not
    steps, values = [], first_values(torch, starts)[1]
    while len(steps) < 12:
        i, j = rng.choice([len(values) - 1, rng.randrange(len(values))]), rng.randrange(len(values))
        x, y = values[i], values[j]
        expanded = any(n > 1 and not step for n, step in zip(x.shape, x.stride(), strict=True))
        kinds = [f"r = {a_view(rng, x, i < 4)}"] * 8 + [f"r = {rng.choice(SAVING)}", "r = x * 0.5 + 0.25"] * 2
        kinds += [] if expanded else [a_write(rng, x, y)] * 10 + ["r = x.detach()", "r = x.transpose_(0, -1)"] * free
        steps.append((rng.choice(kinds), i, j))
        with torch.no_grad():
            compiled(torch, steps[-1:])(values)
    return (starts, steps, [-1, *rng.choices(range(len(values)), k=3)]), free


def first_values(library, starts):
    leaves = [library.tensor(x, requires_grad=True) for x in starts]
    return leaves, fresh(library, leaves)


def fresh(library, leaves):
    return [leaves[0] * 1, leaves[1] + 0, library.zeros(leaves[2].shape), leaves[2] * 2]


def compiled(library, steps):
    """A function that appends each step's result to a list of values."""
    lines = [f"    x, y = values[{i}], values[{j}]; {step}; values.append(r)" for step, i, j in steps]
    names = {"F": library.nn.functional}
    exec("\n".join(["def run(values):", *lines]), names)
    return names["run"]


def total(library, values, outputs):
    terms = [values[i] * (library.arange(values[i].numel()) + 1.0).cos().view(values[i].shape) for i in outputs]
    return sum(term.sum() for term in terms)


def outcome(library, starts, steps, outputs, way="eager"):
    leaves, run = first_values(library, starts)[0], compiled(library, steps)

    def part(*values):
        values = list(values)
        run(values)
        return total(library, values, outputs), *(value * 1 for value in values)

    def step():
        for one in leaves:
            one.grad = None
        given = fresh(library, leaves)
        loss, *values = ow.nn.utils.checkpoint(part, *given) if way == "checkpoint" else part(*given)
        loss = loss + sum(x.sum() for x in given) + 0 * leaves[0].sum()
        loss.backward(retain_graph=True)
        loss.backward()
        return [value.detach() for value in values]

    if way == "captured":
        step = ow.capture(step)
        step()
    values = step()
    assert way != "captured" or len(step.recordings) == 1
    return [*values, *(0 * one.detach() if one.grad is None else one.grad for one in leaves)]


@pytest.mark.parametrize("seed", range(60))
def test_values_and_gradients(seed):
    import torch

    program, free = a_program(seed, torch)
    print(*program[1], program[2], free, sep="\n")
    try:
        expected, may_raise = outcome(torch, *program), False
    except RuntimeError as error:
        assert "modified by an inplace operation" in str(error)  # noqa: PT017
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda x: x):
            expected, may_raise = outcome(torch, *program), True
    for way in ("eager", "captured", "checkpoint")[: 3 - free]:
        with contextlib.suppress(AutogradError) if may_raise else contextlib.nullcontext():
            for actual, wanted in zip(outcome(ow, *program, way), expected, strict=True):
                assert_close(actual, wanted, 1e-4 * max(1, np.abs(wanted.numpy()).max()))
