"""PyTorch's initialisers. Each fills a tensor in place, outside the graph, and returns it."""

from __future__ import annotations

import math
from typing import TypeVar

from opwright import _missing
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.autograd import autocast, no_grad
from opwright.runtime.calls import check
from opwright.runtime.dynamic import Generator
from opwright.runtime.state import refuse_in_capture

__all__ = [
    "calculate_gain",
    "constant_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

T = TypeVar("T", bound=Tensor)
_LINEAR = ("linear", "sigmoid", *(f"conv{kind}{axes}d" for kind in ("", "_transpose") for axes in (1, 2, 3)))
_GAINS = {**dict.fromkeys(_LINEAR, 1.0), "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}
_BELOW_ONE = 1 - 2**-24
_FARTHEST_TAIL = 4  # deviations. Beyond them, float32 has under a thousand values of erf
_POLAR_STEPS = 64  # each multiplies a small singular value by 1.5


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor for a weight's deviation that makes up for an activation. `param` is a leaky ReLU's slope."""
    if check.choice("calculate_gain", "nonlinearity", nonlinearity, [*_GAINS, "leaky_relu"]) in _GAINS:
        return _GAINS[nonlinearity]
    return math.sqrt(2 / (1 + check.real("calculate_gain", "param", 0.01 if param is None else param) ** 2))


def _check(caller: str, tensor: Tensor, generator: Generator | None, min_rank: int = 0) -> None:
    check.tensor(caller, "tensor", tensor, check.FLOAT, min_rank=min_rank)
    check.generator(caller, "generator", generator)


@no_grad()
def constant_(tensor: T, val: float) -> T:
    check.tensor("constant_", "tensor", tensor, check.ANY)
    tensor.fill_(val)
    return tensor


def ones_(tensor: T) -> T:
    return constant_(tensor, 1)


def zeros_(tensor: T) -> T:
    return constant_(tensor, 0)


@no_grad()
def eye_(tensor: T) -> T:
    check.tensor("eye_", "tensor", tensor, check.ANY, rank=2)
    tensor.copy_(ops.eye(*tensor.shape))
    return tensor


@no_grad()
def uniform_(tensor: T, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> T:
    _check("uniform_", tensor, generator)
    tensor.uniform_(a, b, generator=generator)
    return tensor


@no_grad()
def normal_(tensor: T, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None) -> T:
    _check("normal_", tensor, generator)
    tensor.normal_(mean, std, generator=generator)
    return tensor


@no_grad()
def trunc_normal_(
    tensor: T, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0, generator: Generator | None = None
) -> T:
    """The normal distribution, given that a value lies from `a` to `b`. Those are values, not counts of deviations."""
    _check("trunc_normal_", tensor, generator)
    if not (std > 0 and a <= b and a - _FARTHEST_TAIL * std <= mean <= b + _FARTHEST_TAIL * std):
        message = f"std must be positive, and a <= b must come within {_FARTHEST_TAIL} deviations of the mean"
        raise check.failure("trunc_normal_", message, mean=mean, std=std, a=a, b=b)
    low, high = (math.erf((bound - mean) / (std * math.sqrt(2))) for bound in (a, b))
    # A draw of exactly -1 or 1 would become infinite, and then the bound, however far away that is.
    drawn = (ops.rand(tensor.shape, generator=generator) * (high - low) + low).clamp(-_BELOW_ONE, _BELOW_ONE)
    tensor.copy_((ops.erfinv(drawn) * (std * math.sqrt(2)) + mean).clamp(a, b))
    return tensor


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    """By PyTorch's name, since programs that write their own `reset_parameters` call it."""
    check.tensor("nn.init", "tensor", tensor, check.ANY, min_rank=2)
    rows, columns, *window = tensor.shape
    return columns * math.prod(window), rows * math.prod(window)


def _xavier(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / (sum(_calculate_fan_in_and_fan_out(tensor)) or 1))


def _kaiming(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    fans = dict(zip(("fan_in", "fan_out"), _calculate_fan_in_and_fan_out(tensor), strict=True))
    return calculate_gain(nonlinearity, a) / math.sqrt(fans[check.choice("nn.init", "mode", mode, [*fans])] or 1)


def xavier_uniform_(tensor: T, gain: float = 1.0, generator: Generator | None = None) -> T:
    """With a deviation of `gain * sqrt(2 / (fan_in + fan_out))`."""
    bound = math.sqrt(3) * _xavier(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: T, gain: float = 1.0, generator: Generator | None = None) -> T:
    return normal_(tensor, 0.0, _xavier(tensor, gain), generator)


def kaiming_uniform_(
    tensor: T, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu", generator: Generator | None = None
) -> T:
    """With a deviation of `calculate_gain(nonlinearity, a) / sqrt(fan)`."""
    bound = math.sqrt(3) * _kaiming(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: T, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu", generator: Generator | None = None
) -> T:
    return normal_(tensor, 0.0, _kaiming(tensor, a, mode, nonlinearity), generator)


@no_grad()
@autocast(False)
def orthogonal_(tensor: T, gain: float = 1, generator: Generator | None = None) -> T:
    """Uniform among matrices with orthonormal rows, or columns if those are fewer. Later dimensions count as one."""
    _check("orthogonal_", tensor, generator, min_rank=2)
    refuse_in_capture("orthogonal_, which iterates until it has converged,", "initialise outside")
    if not tensor.numel():
        return tensor
    rows, columns = len(tensor), tensor.numel() // len(tensor)
    while (wide := _polar_factor(ops.randn(sorted((rows, columns)), generator=generator))) is None:
        pass
    tensor.copy_((wide.mT if rows > columns else wide).reshape(tensor.shape) * gain)
    return tensor


def _polar_factor(wide: Tensor) -> Tensor | None:
    """The nearest matrix with orthonormal rows, by Newton-Schulz steps. None if this one is singular."""
    x, identity, near = wide / (wide * wide).sum().sqrt(), ops.eye(len(wide)), False
    for _ in range(_POLAR_STEPS):
        excess = x @ x.mT - identity
        x = x + ops.matmul(excess, x, alpha=-0.5)
        if near:
            return x
        near = (excess * excess).sum().item() < 0.02**2  # each step squares the error, so two leave only rounding
    return None


_missing.explain(globals())
