"""Seeded random graphs of ops and views, with shared inputs and aliased outputs, beside PyTorch."""

import random

import numpy as np
import pytest
from support import assert_close, leaf, normal

import opwright as ow

pytestmark = pytest.mark.peer


def random_step(rng, x, others):
    """An expression over x and an earlier value y, which may share x's memory; and y's place."""
    d, e = rng.randrange(x.ndim), rng.randrange(x.ndim)
    n, before = x.shape[d], ":, " * d
    views = [
        f"x.transpose({d}, {e})",
        f"x.permute({rng.sample(range(x.ndim), x.ndim)})",
        f"x[{before}{rng.randrange(n)}::{rng.randint(1, 2)}]",
        f"x.chunk(2, {d})[-1]",
        f"x.reshape({rng.sample(list(x.shape), x.ndim)})",
        f"x[{before}:1].expand({list(x.shape)})",
        f"x[{before}{rng.choices(range(-n, n), k=3)}]",
        "x.contiguous()",
        "x.flatten(0, 1)" if x.ndim > 2 else "x.unsqueeze(1)",
    ]
    unary = [
        *("x.tanh()", "x.sin()", "F.silu(x)", "F.gelu(x)", "F.softplus(x)", "1 - x * 0.5", "x * x.cos()"),
        *(f"x.{name}({d}, keepdim=True)" for name in ("sum", "mean", "logsumexp")),
        *(f"x.{name}({d})" for name in ("softmax", "log_softmax", "cumsum")),
        f"x.var({d}, keepdim=True, correction=0)",
        f"F.layer_norm(x, [{x.shape[-1]}], eps=0.5)",
        f"F.rms_norm(x, [{x.shape[-1]}], eps=0.5)",
        f"F.normalize(x + 9, dim={d})",
        "F.pad(x, [1, 0])",
        "(x @ x.mT).tanh()",
    ]
    place = rng.randrange(len(others))
    y, binary = others[place], []
    if all(a == b or 1 in (a, b) for a, b in zip(x.shape[::-1], y.shape[::-1], strict=False)):
        binary += ["x + y", "x - y", "x * y.tanh()", "x / (y * y + 1)"] * 2
    if x.shape == y.shape:
        binary += [f"T.cat([x, y, x], {d})", f"T.stack([x, y], {d}).mean({d})"]
    if y.ndim == 2 and y.shape[1] == x.shape[-1]:
        binary += ["F.linear(x, y.tanh())"] * 4
    return rng.choice(rng.choice([views, unary, binary or views])), place


@pytest.mark.parametrize("seed", range(80))
def test_values_and_gradients(seed):
    import torch

    rng = random.Random(seed)
    a, b, c = (rng.choice([2, 3, 4, 8]) for _ in range(3))
    starts = [normal(*shape, seed=index) for index, shape in enumerate([(a, b, c), (b, c), (c, c)])]
    ours, theirs = [leaf(x) for x in starts], [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in starts]
    sides = [(ours, {"F": ow.ops, "T": ow.ops}), (theirs, {"F": torch.nn.functional, "T": torch})]
    for _ in range(16):
        source = rng.choice([-1, -1, rng.randrange(len(ours))])
        step, other = random_step(rng, theirs[source], theirs)
        print(f"x = v[{source}]; y = v[{other}]; {step}")
        for values, names in sides:
            values.append(eval(step, {**names, "x": values[source], "y": values[other]}))
        assert_close(ours[-1], theirs[-1].detach(), 1e-4)
    outputs = [-1, *rng.choices(range(len(ours)), k=4)]
    weights = [normal(*ours[index].shape, seed=9 + n) for n, index in enumerate(outputs)]
    for values, make in ((ours, ow.tensor), (theirs, torch.tensor)):
        loss = sum((values[index] * make(weight)).sum() for index, weight in zip(outputs, weights, strict=True))
        loss.backward(retain_graph=True)
        loss.backward()  # on top of the first pass's gradients
    for actual, expected in zip(ours[:3], theirs, strict=False):
        assert (actual.grad is None) == (expected.grad is None)
        if actual.grad is not None:
            assert_close(actual.grad, expected.grad, 1e-4 * max(1, np.abs(expected.grad.numpy()).max()))
