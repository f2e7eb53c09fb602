"""`x += y` and its like.

On data, and on a parameter under `no_grad`, they write in place. In a graph, where in-place ops are refused,
the result is computed into new memory and the same Python object then stands for it. That equals a write
in place only if no other tensor shares the old memory, so that is checked.
"""

from __future__ import annotations

from collections.abc import Callable

from opwright.errors import AutogradError
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.autograd import needs_grad
from opwright.runtime.autograd.hooks import follow_update
from opwright.runtime.calls import check
from opwright.runtime.tensor import is_aliased

_Op = Callable[[Tensor, Tensor | float], Tensor]
_FIELDS = ("_storage", "_aliases", "_offset", "strides", "_dense", "_requires_grad", "_record", "_slot")


def add(target: Tensor, other: Tensor | float) -> Tensor:
    return _update("+=", target, other, ops.add, ops.add_)


def sub(target: Tensor, other: Tensor | float) -> Tensor:
    return _update("-=", target, other, ops.sub, ops.sub_)


def mul(target: Tensor, other: Tensor | float) -> Tensor:
    return _update("*=", target, other, ops.mul, ops.mul_)


def div(target: Tensor, other: Tensor | float) -> Tensor:
    return _update("/=", target, other, ops.div, ops.div_)


def pow(target: Tensor, other: Tensor | float) -> Tensor:
    return _update("**=", target, other, ops.pow, lambda base, exponent: ops.pow(base, exponent, out=base))


def _update(sign: str, target: Tensor, other: Tensor | float, compute: _Op, write: _Op) -> Tensor:
    if (target.requires_grad and target.is_leaf) or not needs_grad(
        target, other if isinstance(other, Tensor) else None
    ):
        return write(target, other)
    if is_aliased(target):
        remedy = f"write x = x {sign[:-1]} y"
        raise AutogradError(f"{sign}: in a graph, the tensor cannot share memory with another; {remedy}")
    before = target.detach()
    _take(before, target)
    result = compute(before, before if other is target else other)
    if result.shape != target.shape or not target.dtype.is_floating_point:
        raise check.failure(sign, "the tensor cannot hold the result", target=target, result=result)
    result = result.to(target.dtype)
    result._storage.version = before._storage.version + 1  # a record that saved the old values must notice
    _take(target, result)
    follow_update(before, target)
    return target


def _take(target: Tensor, source: Tensor) -> None:
    for field in _FIELDS:
        setattr(target, field, getattr(source, field, 0))
