"""Creation, rearranging and indexing, in the ways that programs spell them."""

import textwrap

import numpy as np
import pytest
from twins import agree

pytestmark = pytest.mark.peer

ON_ANY_RANK = [
    "x.repeat(2, 1, 3, 1), x.repeat((1, 1, 1)), x.repeat(repeats=[0, 2, 1]), x.repeat(1, 2, 2, 2, 1, 1, 1, 2)",
    "x.tile(2), x.tile(2, 3), torch.tile(x, dims=(2, 1, 1, 2))",
    "x.repeat_interleave(3), torch.repeat_interleave(x, repeats=2, dim=None), x.repeat_interleave(0)",
    "x.flip(-1), torch.flip(x, dims=[0]), x.flip([]), x.roll(2), torch.roll(x, shifts=-9)",
    "x.movedim(0, -1), torch.moveaxis(x, source=(-1,), destination=(0,)), x.broadcast_to((2, *x.shape))",
    "x.nonzero(), torch.nonzero(x > 0), (x > 9).nonzero(as_tuple=True), torch.where(x > 0)",
    "x[x > 0], x[x > 9], x.masked_select(x < 0), torch.masked_select(x, mask=torch.tensor(True))",
    "x[True], x[False], x[torch.tensor(True)], x[..., torch.tensor(False)], x[None, True]",
    "x.masked_scatter(x > 0, torch.cat([x.flatten(), x.flatten()]) * 2)",
    "torch.hstack([x, x]), torch.vstack((x, x)), torch.empty_like(x).shape == x.shape",
    "torch.broadcast_tensors(x, torch.ones(2, 1, 1, 1)), torch.broadcast_tensors(x)",
]
ON_MATRICES = [
    "x.tril(), x.triu(), torch.tril(x, -2), torch.triu(x, diagonal=1), x.tril(2**40), x.triu(-(2**40))",
    "(x > 0).triu(1), x.clone().tril_(1), x.mT.triu(), x.index_put((x > 0,), torch.tensor(2.0))",
    "x.diagonal(), x.diagonal(-1, -1, -2), torch.diagonal(x, offset=9, dim1=1, dim2=0)",
    "x.flip(0, -1), x.roll((1, -2, 1), (0, -1, 0)), torch.roll(x, shifts=1, dims=-1)",
    "x.unbind(), torch.unbind(x, dim=-1), x.select(0, -1), torch.select(x, dim=0, index=1)",
    "x.narrow(0, 1, 1), torch.narrow(x, dim=0, start=-2, length=2), x.narrow(-1, 0, 0)",
    "x.unflatten(0, (1, -1)), torch.unflatten(x, dim=-1, sizes=[x.shape[-1], 1])",
    "x.unfold(0, 2, 1), x.unfold(dimension=0, size=1, step=2), x.unfold(0, 2, 2**30)",
    "x.repeat_interleave(2, -1), [x.repeat_interleave(torch.tensor(n), dim=0) for n in ([2], 1)]",
    "x.repeat_interleave(torch.arange(len(x)), 0, output_size=len(x) * (len(x) - 1) // 2)",
]
OTHERS = [
    ("x.t(), x[0].t(), x[0, 0].t(), x.diag(), x.diag(-1), torch.diag(x[0], diagonal=2), x[0, :0].diag(1)", "ab"),
    ("torch.meshgrid(x[0], x[:, 0], x[0, 0], indexing='ij'), torch.meshgrid([*x[:2], x[:, 0]], indexing='xy')", "ab"),
    ("torch.meshgrid(x, indexing='xy'), torch.meshgrid(x, x[:0], indexing='ij')", "a"),
    ("torch.eye(3), torch.eye(2, 4, dtype=torch.bool), torch.eye(n=4, m=1, dtype=torch.long, device='cpu')", ""),
    ("torch.linspace(0, 1, 7), torch.linspace(start=1e-4, end=0.02, steps=1000), torch.linspace(1, 2, 0)", ""),
    ("[torch.linspace(-3.5, end, 7, dtype=torch.long) for end in (97, -3, 1000.5)], torch.linspace(0, 3, 2)", ""),
    ("F.one_hot(torch.tensor(2)), F.one_hot(i, num_classes=9), F.one_hot(i[:0], 3), F.one_hot(i.T)", ""),
    ("torch.repeat_interleave(j + 1), torch.repeat_interleave(j[:0]), x.repeat_interleave(j + 1)", "2"),
    ("[F.pad(x, (2, 3), mode) for mode in MODES], [F.pad(x, (0, 4, 3, 1), mode=mode) for mode in MODES]", "a45"),
    ("[F.pad(x, (1, 2, 0, 1, 2, 2), mode) for mode in MODES], F.pad(x, (-2, 4, 3, -2), 'reflect', 0)", "a345"),
    ("F.pad(x, (-3, 9), 'replicate'), F.pad(x[:0], (1, 1), 'reflect'), F.pad(x, (5, 5), 'circular')", "ab5"),
    ("x.take_along_dim(i.T[None], 2), x.take_along_dim(i), x.take_along_dim(indices=i[:1, None], dim=-2)", "a45"),
    ("x.scatter(1, i, x[:, :1] * 2), x.scatter(-1, i[:2], 1), torch.scatter(x, dim=1, index=i, value=-1.5)", "35"),
    ("(x > 0).scatter(1, x.argsort(1), x < 1), i.scatter(0, i[:1] - 1, 7), x.scatter(1, i[:, :0], x[:, :0])", "35"),
    ("x.scatter(0, torch.tensor(0), x * 2), x.index_fill(0, j[:1] - 1, 3), x.index_add(0, j[:1] - 1, x)", ""),
    ("x.index_add(0, i[:, 0], x[:3]), torch.index_add(x, -1, j + 1, x[:, :2], alpha=2)", "45"),
    ("x.index_add(0, j[:0], x[:0]), x.index_copy(0, j[:0], x[:0]), x.index_fill(0, j[:0], 1)", "45"),
    ("x.index_copy(-1, j + 1, x[:, :2] * 2), torch.index_copy(x, dim=0, index=torch.tensor(1), source=x[:1])", "45"),
    ("x.index_fill(-1, j, 2), x.index_fill(0, i[:, 0], x[0, 0]), i.index_fill(dim=0, index=j, value=2.5)", "45"),
    ("x.index_put((i, j), x[0, :2], accumulate=True), torch.index_put(x, [j], x[2] * 2)", "45"),
    ("x.index_put((x > 0,), torch.tensor(2.0), True), i.index_put((j * 0,), torch.tensor(3), accumulate=True)", "45"),
    ("[x[at : at + 2] for at in j + 1], x[: j[0]]", "5"),
]
IN_PLACE = [
    "y.scatter_(1, i, x[:3, :1] * 2)",
    "y.scatter_(dim=-1, index=i, value=1)",
    "y.T.scatter_(0, i.T, x[:1, :3])",
    "y.index_copy_(0, j + 1, x[:2] * 2)",
    "y[1:].index_fill_(1, j, -1)",
    "y.index_add_(1, i[:, 0], x[:, :3], alpha=0.5)",
    "y.index_put_((j, j), x[0, :2])",
    "y.index_put_((i[:, 0],), x[0], accumulate=True)",
    "y.masked_scatter_(x[0] > 0, x * 2)",
]
KEYS = [
    "j",
    "j[0]",
    "j[0], :, j",
    ":, j[0], :, j",
    "j, j[1], :, j[0]",
    "j[:0]",
    ":, j",
    "..., [0, -1]",
    "[[0], [2]], [1, 3]",
    "(0, 1), (1, 2)",
    "range(4), range(1, 5)",
    "np.array([2, 0]), 1:, None, j",
    "1:, ::2, j",
    "0, :, j, 1",
    "m",
    "m[:, 0]",
    ":, m[0]",
    "m, 1:",
    "m, :, j[:1]",
    "m & False",
    "..., x[0, 0] > 0",
    "[True, False, True, False], j",
    "np.eye(4, 5, dtype=bool), None",
    "x > 0",
]


def run(code, shape, **settings):
    def program(torch, x):
        names = {"torch": torch, "F": torch.nn.functional, "np": np, "MODES": ("reflect", "replicate", "circular")}
        names |= {"x": x, "i": torch.tensor([[3], [1], [3]]), "j": torch.tensor([1, -1])}
        names["m"] = torch.tensor(np.arange(20).reshape(4, 5) % 3 == 0)
        exec(textwrap.dedent(code), names)
        return names["result"]

    agree(program, shape, **settings)


@pytest.mark.parametrize("shape", ["abc", "", "a0"])
@pytest.mark.parametrize("calls", ON_ANY_RANK)
def test_on_any_rank(calls, shape):
    run(f"result = {calls}", shape)


@pytest.mark.parametrize("shape", ["ab", "a38", "a0"])
@pytest.mark.parametrize("calls", ON_MATRICES)
def test_on_matrices(calls, shape):
    run(f"result = {calls}", shape)


@pytest.mark.parametrize(("calls", "shape"), OTHERS)
def test_other_calls(calls, shape):
    run(f"result = {calls}", shape)


@pytest.mark.parametrize("start", ["x * 1", "x.detach().clone()"])
@pytest.mark.parametrize("call", IN_PLACE)
def test_in_place_forms(call, start):
    run(f"y = {start}; result = {call}, y", "45")


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("graph", [True, False])
def test_subscripts(key, graph):
    code = f"""
        x = x if {graph} else x.detach()
        result = [x[{key}], *(x * 2 for _ in range(4)), torch.zeros(x.shape[::-1]).permute(3, 2, 1, 0)]
        result[1][{key}] = -1
        result[2][{key}] = x[0, 0, 0, 0]
        result[3][{key}] = result[0] ** 2
        result[4][{key}] += result[0]
        result[5][{key}] = result[0][:1] if len(result[0]) else 1
    """
    run(code, "4536")
