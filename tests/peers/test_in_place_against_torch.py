"""In-place forms, aliases and `Tensor.data` as programs spell them."""

import numpy as np
import pytest
from twins import agree

import opwright as ow

pytestmark = pytest.mark.peer

CALLS = [
    *(f"x.{name}_()" for name in ("abs", "neg", "exp", "sin", "cos", "tanh", "sigmoid", "relu")),
    *(f"x.abs_().add_(1).{name}_()" for name in ("log", "sqrt", "rsqrt")),
    *(f"x.{name}_(y)" for name in ("subtract", "multiply", "divide", "true_divide", "eq", "less", "greater_equal")),
    *(
        f"x.{name}(y)"
        for name in ("multiply", "divide", "not_equal", "less_equal", "greater", "clamp_min", "clamp_max")
    ),
    *(f"F.{name}(x, inplace=True)" for name in ("relu", "silu", "mish", "elu", "leaky_relu", "hardswish")),
    *("F.leaky_relu(x, 0.2, True)", "F.elu_(x, alpha=0.5)", "F.dropout(x, 0.5, False, True)", "T.relu_(x)"),
    *(
        "x.clip_(-0.5, max=0.25)",
        "x.clamp_min_(0)",
        "x.clamp_max_(y)",
        "T.clip(x, min=0)",
        "x.pow_(2)",
        "x.cumsum_(-1)",
    ),
    *("x.masked_fill_(y > 0, y.sum())", "x.fill_(y.mean())", "x.copy_(y)", "x.zero_()", "x.add_(y, alpha=-2)"),
    *("x.addcmul_(y, y, value=0.1)", "x.addcdiv_(y, y * y + 1, value=-0.5)", "T.addcmul(x, y, x)"),
    *("x.unsqueeze_(-1).squeeze_()", "x.transpose_(0, -1)", "x.unsqueeze_(0).mul_(y)", "x.swapaxes(0, -1)"),
    *("T.concat([x[None], x[None]], dim=-1)", "T.negative(x).absolute()", "x.where(y > 0, y)", "x.detach_() * y"),
    *("x.data * y", "x.half().add_(y.half()).float()"),
]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("shapes", [("ab", "b"), ("", ""), ("a0", "1")], ids=["matrix", "0-d", "empty"])
def test_call(call, shapes):
    def program(library, x, y):
        x = x * 1
        return eval(call, {"T": library, "F": library.nn.functional, "x": x, "y": y}), x

    agree(program, *shapes, tolerance=1e-2 if "half" in call else 1e-4)


@pytest.mark.parametrize(
    "call", ["x.exp()", "x.sqrt()", "x.tanh()", "x.relu()", "x.expm1()", "x.softmax(0)", "F.l1_loss(x, y)"]
)
def test_an_input_may_be_written_where_torch_saves_something_else(call):
    def program(library, x, y):
        x = x * x + 1
        x[0] = eval(call, {"F": library.nn.functional, "x": x[0], "y": y})
        return x.mul_(2)

    agree(program, "ab", "b")


def test_scatter_add_in_place_through_a_view():
    def program(library, x, y):
        x = x * 1
        x[1:].scatter_add_(1, library.tensor(np.array([[0, 2, 0]])), y)
        return x

    agree(program, "34", "13")


def test_steps_by_hand_through_data():
    def program(library, x):
        p = library.nn.Parameter(x.detach().clone())
        average, squares = p.data.clone(), library.zeros_like(p)
        for _ in range(3):
            (p.sin() * p).sum().backward()
            squares.mul_(0.9).addcmul_(p.grad, p.grad, value=0.1)
            p.data.addcdiv_(p.grad.data, squares.sqrt().add_(1e-3), value=-0.1)
            p.data -= 0.1 * p.grad
            p.data = p.data.clamp(-1, 1)
            average.data.copy_(0.5 * average + 0.5 * p.data)
            p.grad.data.zero_()
        return p.detach(), average

    agree(program, "ab")


@pytest.mark.parametrize(
    "call", ["uniform_(-1, 3)", "normal_(mean=2, std=0.5)", "exponential_(4)", "bernoulli_()", "bernoulli_(p=0.2)"]
)
def test_a_random_fill_has_the_same_quantiles(call):
    import torch

    found = []
    for library in (ow, torch):
        library.manual_seed(0)
        values = eval(f"x.{call}", {"x": library.zeros(200, 200).t()}).numpy()
        found.append([values.mean(), *np.quantile(values, [0.1, 0.3, 0.6, 0.9])])
    np.testing.assert_allclose(*found, atol=0.05)
