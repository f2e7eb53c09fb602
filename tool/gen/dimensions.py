"""What an op's input shapes say: the names that they bind, and the rules that the other extents must meet."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from opwright.gen.expressions import Expr, Writer, as_tuple
from opwright.gen.model import Dim, Input, Op, Rule


class Dimensions:
    def __init__(self, op: Op) -> None:
        self.many: dict[str, bool] = {}
        """Each name that is bound, and whether it stands for any number of extents."""
        self.code: dict[str, str] = {}
        self.early: list[Rule] = []
        self.late: list[Rule] = []
        """These read expressions, which may be defined only once the op's own rules hold."""
        unfinished: dict[str, str] = {}  # where only optional inputs have a name, the first that is given binds it
        for one in sorted(op.inputs, key=lambda one: one.optional):
            compared = []
            for extent, dim in _extents(one):
                name = dim.expr.name
                if name is None or name in (*op.arguments, *op.lets, *self.many):
                    compared.append((extent, dim))
                else:
                    self.many[name], unfinished[name] = dim.many, ""
                if name in unfinished and one.optional:
                    unfinished[name] += f"{extent} if {one.name} is not None else "
                    self.code[name] = unfinished[name] + ("()" if dim.many else "0")
                elif name in unfinished:
                    self.code[name] = unfinished.pop(name) + extent
            if compared:
                rules = self.early if all(dim.expr.name in self.many for _, dim in compared) else self.late
                rules.append(_rule(one, compared))


def _extents(one: Input) -> Iterator[tuple[str, Dim]]:
    """Each item of an input's shape, with the code that reads it."""
    shape = one.shape or ()
    for index, dim in enumerate(shape):
        after = index - len(shape) + 1
        if dim.many:
            place = f"[{index or ''}:{after or ''}]" if len(shape) > 1 else ""
        else:
            place = f"[{after - 1 if any(other.many for other in shape[:index]) else index}]"
        yield f"{one.name}.shape{place}", dim


def _rule(one: Input, compared: list[tuple[str, Dim]]) -> Rule:
    pattern = ["*" * dim.many + Writer().write(dim.expr.tree) for dim in one.shape or ()]
    test = " and ".join(f"{extent} == ({Writer().write(dim.expr.tree)})" for extent, dim in compared)
    if len(compared) == len(pattern) > 1:
        test = f"{one.name}.shape == {as_tuple(pattern)}"
    test = f"{one.name} is None or " * one.optional + test
    # Only an item that computes something can hold a mistake.
    suspect = max((dim.expr for _, dim in compared), key=lambda expr: bool(expr.reads) and not expr.name)
    require = Expr(test, ast.parse(test, mode="eval").body, suspect.where)
    return Rule(require, f"{one.name} must have the shape [{', '.join(pattern)}]", "value")
