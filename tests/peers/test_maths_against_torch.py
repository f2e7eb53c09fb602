"""The maths ops as programs spell them: forms of call, methods, operators, ties, zeros, 0-d and empty tensors."""

import numpy as np
import pytest
from twins import agree

pytestmark = [pytest.mark.peer, pytest.mark.filterwarnings("ignore:.*degrees of freedom")]

INF, NAN = np.inf, np.nan
ARRAYS = {
    "ties": np.float32([[1, 3, 3, -3], [0, 0, 0, 0], [2, -1, 2, 0]]),
    "zeros": np.float32([[0, 2, 3, 4], [2, 0, -3, 0], [2, 3, 0, 5], [2, -1, 4, 0]]),
    "whole": np.array([[7, -7, 0, 3], [-1, 8, -9, 2], [5, 5, -4, 1]]),
    "divisors": np.array([2, -3, 4, -1]),
    "mask": np.array([[True, False, True, True], [False] * 4, [True] * 4]),
    "halves": np.float32([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 1234.567, -0.125, 8388609]),
    "special": np.float32([NAN, INF, -INF, 0, 1.5]),
    "long": np.float32(np.random.default_rng(0).uniform(0.999, 1.001, size=(2, 20_000))),
}

# Each line's inputs are x, y and z: one of ARRAYS, or a shape as `agree` takes it.
SPELLINGS = [
    ("abc", "torch.max(x), x.min(), torch.max(x, 1), x.min(dim=-1), x.max(0, True), torch.min(x, dim=1, keepdim=True)"),
    ("ab,b", "torch.max(x, y), x.min(y), torch.min(input=x, other=y), x.max(1)[1], x.max(-1).values"),
    ("ab,ab", "torch.max(x.detach(), y.detach(), out=torch.zeros(x.shape))"),
    ("ties", "x.max(), x.min(), x.max(1), x.min(0)"),
    ("whole,mask", "x.max(), x.min(1), y.max(), y.max(1), y.min(0)"),
    ("special", "x.detach().max(), x.detach().min(0), x.detach().sort(), x.argsort(descending=True)"),
    (",a0", "x.max(), x.min(0), x.max(-1, True), y.max(0)"),
    ("abc", "x.std(), x.std(False), x.var(False), torch.var(x, True), x.std(unbiased=False), x.std(1, False, True)"),
    ("abc", "x.std((0, -1), keepdim=True), torch.std(x, dim=1, correction=2), x.var(-1, False)"),
    (
        "abc",
        "torch.var_mean(x, False), torch.std_mean(x, dim=-1, keepdim=True), torch.var_mean(x, [0, 2], correction=0)",
    ),
    ("ties", "x.std(1)"),
    (",a0", "x.detach().std(), x.std(False), y.std(0)"),
    ("abc", "x.prod(), x.prod(1), torch.prod(x, dim=-1, keepdim=True), x.cumprod(1), torch.cumprod(x, dim=-1)"),
    ("zeros", "x.prod(), x.prod(0), x.prod(1), x.cumprod(0), x.cumprod(1)"),
    ("whole,mask", "x.prod(), x.prod(1), x.cumprod(0), y.prod(1), y.cumprod(1), x.prod(0, dtype=torch.float32)"),
    (",a0", "x.prod(), x.cumprod(0), y.prod(), y.prod(1), y.cumprod(1)"),
    ("long", "x.prod(1), x.cumprod(1)[:, ::5000], x.T.cumprod(0)[-1]"),
    ("mask,ties", "x.all(), x.any(), x.all(1), torch.any(x, dim=-1, keepdim=True), x.all((0, 1)), y.all(0), y.any(1)"),
    (",a0", "x.all(), x.any(0), y.all(), y.any(), y.all(1), y.any(0), torch.count_nonzero(y, 1), x.all(())"),
    ("whole,special", "x.count_nonzero(), torch.count_nonzero(x, dim=-1), y.count_nonzero(), y.isinf()"),
    ("abc", "x.norm(), x.norm(1), x.norm(p='fro'), torch.norm(x, dim=-1), x.norm(2, 1, True), x.norm(dim=(0, 2))"),
    ("abc", "x.norm(3, dim=0), x.norm(0.5, -1), torch.norm(x, INF), x.norm(-INF, 1), x.norm(0), x.norm(None, 1)"),
    ("ties", "x.norm(dim=1), x.norm(1, 1), x.norm(INF, 1), x.norm(3, 1), x.norm(0, 1)"),
    (",a0", "x.norm(), y.norm(), y.norm(1, 1), y.norm(dim=0), x.half().norm(dtype=torch.float32)"),
    ("abc", "x.sort(), torch.sort(x, 0, True), x.sort(dim=-2, descending=True), x.argsort(), torch.argsort(x, dim=0)"),
    ("ties,mask", "x.sort(stable=True), x.sort(descending=True, stable=True), y.sort(), y.argsort(stable=True, dim=0)"),
    (",a0", "x.sort(), y.sort(), y.argsort(0)"),
    ("ab,bc,c", "x.mm(y), torch.addmm(z, x, y), z.addmm(x, y, beta=0.5, alpha=-2), y.mv(z), z.dot(z), z.outer(x[0])"),
    ("ab,bc,", "torch.addmm(z, mat1=x, mat2=y), torch.addmm(torch.full((1, 1), NAN), x, y, beta=0)"),
    ("abc,acd,a1d", "torch.baddbmm(z, x, y), z.baddbmm(batch1=x, batch2=y, beta=0, alpha=0.3), z[0, 0].baddbmm(x, y)"),
    ("a0,0b,b", "x.mm(y), z.addmm(x, y), x[0].dot(x[1]), x[0].outer(z)"),
    ("whole,divisors", "x[0].dot(y), torch.outer(x[0], y), torch.einsum('ij,j->i', x, y), torch.einsum('ij->', x)"),
    (
        "ab,b,a1",
        "torch.lerp(x, y, 0.3), x.lerp(y, z), x.lerp(end=y, weight=1), x.detach().clone().lerp_(y.detach(), 0.9)",
    ),
    ("halves", "x.round(), x.floor(), x.ceil(), x.trunc(), x.sign(), x.round(decimals=2), torch.round(x, decimals=-1)"),
    ("whole", "x.round(), x.floor(), x.ceil(), x.sign(), x.square(), (x * x + 1).reciprocal(), (x * x + 1).log2()"),
    ("mask", "x.log1p(), x.erf(), x.nan_to_num(), x.isinf()"),
    (",a0", "[one for t in (x, y) for one in (t.floor(), t.square(), t.expm1(), t.erf(), t.atan(), t % 2)]"),
    ("special", "x.nan_to_num(), torch.nan_to_num(x, 1.0, 2.0), x.nan_to_num(neginf=-5), x.nan_to_num(nan=NAN)"),
    ("special", "x.half().nan_to_num(), x.bfloat16().nan_to_num()"),
    ("whole,divisors", "x % y, x // y, x % 3, x // -2, 17 % y, 17 // y, x % 2.5, x // 2.5, x.fmod(y), x.remainder(-4)"),
    (
        "whole,divisors",
        "x.div(y, rounding_mode='trunc'), torch.div(x, 2, rounding_mode='floor'), x.div(y, rounding_mode=None)",
    ),
    ("ab,b", "x % y, x.fmod(y), 2 % y.detach(), x.detach() // y.detach(), x.div(y, rounding_mode='floor')"),
    ("whole,divisors", "[getattr(x.clone(), f'__i{name}__')(y) for name in ('mod', 'floordiv', 'xor', 'and', 'or')]"),
    ("whole,divisors", "x.clone().div_(y, rounding_mode='floor'), x.clone().fmod_(y), x.clone().floor_divide_(2)"),
    ("whole,mask", "x ^ 5, 5 ^ x, x & y, x | -2, ~x, y ^ y[0], True ^ y, ~y, torch.logical_xor(x, y), y.bitwise_not()"),
    ("ab,b", "(x * 1).__imod__(y), (x * 1).square_(), (x * 1).lerp_(y, 0.2), (x * 1).cumprod_(1), (x * 1).tan_()"),
    ("ab,b", "(x * 1).reciprocal_(), (x * 1).floor_() * x, (x * 1).div_(y, rounding_mode='trunc') * x, (x * 1).erf_()"),
    ("ab,bb", "(x * 1).addmm_(x, y), torch.einsum('ij,jk->ki', x, y).mul_(2), (x * 1).max(1).values.add_(1)"),
    ("ab,b", "torch.atan2(x, y), x.arctan2(y), torch.logaddexp(x, y), x.logaddexp(50 * y)"),
    ("ties", "torch.atan2(x, x[0] * x)"),
    ("special", "(lambda t: (t.atan2(t[:, None]), t.logaddexp(t[:, None]), t.isclose(t[:, None])))(x.detach())"),
    ("ab,special", "torch.equal(x, x), x.equal(x + 1), x.equal(x[0]), y.equal(y), x[:0].equal(x[:0])"),
    ("ab,special", "torch.allclose(x, x * 1.000001), x.allclose(x + 1e-3), x.allclose(x + 1e-3, atol=1e-2)"),
    ("special", "x.allclose(x), x.allclose(x, equal_nan=True), torch.isclose(x, x + 1, 0.5)"),
    ("abc,dc", "torch.cdist(x, y), torch.cdist(x, y, p=INF), torch.cdist(x, y, 2, 'use_mm_for_euclid_dist')"),
    ("ties", "torch.cdist(x, x), torch.cdist(x, x, compute_mode='use_mm_for_euclid_dist')"),
    ("ab,bc", "torch.einsum('ij,jk->ik', [x, y]), torch.einsum(' i j , j k ', x, y), torch.einsum('ij', (x,))"),
]

EQUATIONS = {
    "ij->ji": "ab",
    "ij->": "ab",
    "ba": "ab",
    "aB": "ab",
    "ii": "aa",
    "ii->i": "aa",
    "iji->j": "aba",
    "iii,i->i": "aaa,a",
    "->": "",
    ",i->i": ",a",
    "i,i": "a,a",
    "i,j": "a,b",
    "ij,ij->ij": "ab,ab",
    "ij,ij->i": "ab,ab",
    "ij,kl->ik": "ab,cd",
    "bhqd,bhkd->bhqk": "abcd,abed",
    "bqhd,bkhd->bhqk": "acbd,aebd",
    "nchpwq->nhwpqc": "abc2d2",
    "bchw,ochw->ob": "abcd,ebcd",
    "...ij,...jk->...ik": "a1bc,dce",
    "...ij,jk": "abc,cd",
    "i...,i...": "abc,ac",
    "i...j->j...i": "abcd",
    "...i->i": "abc",
    "...ii->...i": "abb",
    "ij,jk->ik": "a1,bc",
    "bi,bj->bij": "1a,bc",
    "ij,jk->ki": "a0,0b",
    "ij,jk->ijk": "0a,ab",
    "bn,anm,bm->ba": "ab,cbd,ad",
    "ij,kl,jk,l->i": "ab,cd,bc,d",
    "bi,bi,bi->b": "ab,ab,ab",
}


def inputs(names):
    return [ARRAYS.get(name, name) for name in names.split(",")]


@pytest.mark.parametrize(("names", "text"), SPELLINGS)
def test_spellings(names, text):
    def program(torch, *tensors):
        return eval(text, {"torch": torch, "INF": INF, "NAN": NAN, **dict(zip("xyz", tensors, strict=False))})

    agree(program, *inputs(names))


@pytest.mark.parametrize(("equation", "shapes"), EQUATIONS.items())
def test_einsum(equation, shapes):
    agree(lambda torch, *tensors: torch.einsum(equation, *tensors), *inputs(shapes))
