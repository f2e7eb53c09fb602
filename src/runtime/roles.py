"""The ops that the runtime itself needs. A schema entry claims each, and generated code registers it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Op = Callable[..., Any]


class Roles:
    fill: Op
    """(shape, value, dtype=) -> a new tensor"""
    clone: Op
    """(tensor) -> a dense copy"""
    copy: Op
    """(destination, source), in place"""
    cast: Op
    """(tensor, dtype) -> a tensor of that dtype"""
    combine: Op
    """(a, b) -> their sum"""
    accumulate: Op
    """(total, term), in place"""
    reduce: Op
    """(tensor, shape) -> the tensor summed to a shape that broadcasts to its own"""
    product: Op
    """(result, a, b, hooks): a @ b through a pack's functions, into the result"""


roles = Roles()


def register_role(role: str, op: Op) -> None:
    setattr(roles, role, op)
