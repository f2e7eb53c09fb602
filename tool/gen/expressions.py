"""The expression language: a small subset of Python, parsed against a whitelist and written out again as Python."""

from __future__ import annotations

import ast
import itertools
import math
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

from opwright.gen.problems import Where

MAX_LENGTH = 2000
MAX_DEPTH = 40
ATOM = 12

_BINARY: dict[type, tuple[str, int]] = {
    ast.Add: ("+", 7),
    ast.Sub: ("-", 7),
    ast.Mult: ("*", 8),
    ast.Div: ("/", 8),
    ast.FloorDiv: ("//", 8),
    ast.Mod: ("%", 8),
    ast.MatMult: ("@", 8),
    ast.Pow: ("**", 10),
}
_COMPARISONS: dict[type, str] = {
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Is: "is",
    ast.IsNot: "is not",
    ast.In: "in",
    ast.NotIn: "not in",
}
_OPPOSITES: dict[type, type[ast.cmpop]] = {ast.Eq: ast.NotEq, ast.Is: ast.IsNot, ast.In: ast.NotIn}
_OPPOSITES |= {negative: positive for positive, negative in _OPPOSITES.items()}
_ALLOWED = (
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Call, ast.keyword, ast.Name, ast.Constant),
    *(ast.Attribute, ast.Subscript, ast.Slice, ast.List, ast.Tuple, ast.Starred, ast.ListComp, ast.comprehension),
    *(ast.Load, ast.Store, ast.And, ast.Or, ast.Not, ast.USub, *_BINARY, *_COMPARISONS),
)
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,59}\Z")
# Controls, and the characters that end a line, hide, or change the direction of text in an editor.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\xa0\xad\u061c\u200b-\u200f\u2028-\u202f\u2060-\u206f\ud800-\udfff\ufeff]")


class ExpressionError(ValueError):
    """The text is not an expression of the language."""


@dataclass(frozen=True)
class Expr:
    text: str
    tree: ast.expr
    where: Where

    @property
    def name(self) -> str | None:
        """The name, if the expression is nothing else."""
        return self.tree.id if isinstance(self.tree, ast.Name) else None

    @property
    def reads(self) -> list[str]:
        """The values that it reads itself, in order of appearance."""
        return list(dict.fromkeys(free_names(self.tree)))


def parse(text: str) -> ast.expr:
    if len(text) > MAX_LENGTH:
        raise ExpressionError(f"an expression has at most {MAX_LENGTH} characters")
    try:
        with warnings.catch_warnings(action="error"):
            tree = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, Warning) as error:
        raise ExpressionError(f"cannot parse {text[:80]!r}: {getattr(error, 'msg', error)}") from None
    except (RecursionError, MemoryError):
        raise ExpressionError(f"an expression nests at most {MAX_DEPTH} levels") from None
    _check(tree, 0)
    return tree


def _check(node: ast.AST, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ExpressionError(f"an expression nests at most {MAX_DEPTH} levels")
    if not isinstance(node, _ALLOWED):
        raise ExpressionError(f"{type(node).__name__} is not part of the expression language")
    match node:
        case ast.Constant(value=value):
            if type(value) not in (int, float, str, bool, type(None)) or value in (math.inf, -math.inf):
                raise ExpressionError(f"the constant {value!r} is not part of the expression language")
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.keyword(arg=name) if not _NAME.match(name or ""):
            raise ExpressionError(f"{name or '**'!r} is not a name: names are ASCII and start with a letter")
        case ast.Call(func=callee) if callee_name(callee) is None:
            raise ExpressionError("only a function, an op or module.function can be called")
        case ast.Call(keywords=keywords) if len({keyword.arg for keyword in keywords}) != len(keywords):
            raise ExpressionError("a call repeats a keyword argument")
        case ast.ListComp(generators=loops):
            if len(loops) != 1 or loops[0].is_async or not isinstance(loops[0].target, ast.Name):
                raise ExpressionError("a comprehension has one `for`, over one name")
        case ast.Compare(ops=operators, comparators=operands):
            for operator, operand in zip(operators, operands, strict=True):
                if isinstance(operator, ast.Is | ast.IsNot) and not is_none(operand):
                    raise ExpressionError("`is` compares with None only; use ==")
        case ast.Subscript(slice=ast.Tuple()):
            raise ExpressionError("a subscript takes one index or one slice")
    for child in ast.iter_child_nodes(node):
        _check(child, depth + 1)


def is_none(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


def callee_name(node: ast.expr) -> str | None:
    """`name`, `module.name` or `builtin.module.name`, if the node is one of those."""
    match node:
        case ast.Name(id=name):
            return name
        case ast.Attribute(value=ast.Name(id=module), attr=name):
            return f"{module}.{name}"
        case ast.Attribute(value=ast.Attribute(value=ast.Name(id="builtin"), attr=module), attr=name):
            return f"builtin.{module}.{name}"
    return None


def free_names(node: ast.AST) -> Iterator[str]:
    """The values that an expression reads, in order of appearance. Callees are not values."""
    match node:
        case ast.Name(id=name):
            yield name
        case ast.Call(args=arguments, keywords=keywords):
            for child in (*arguments, *keywords):
                yield from free_names(child)
        case ast.ListComp(elt=item, generators=[ast.comprehension(target=ast.Name(id=own)) as loop]):
            yield from free_names(loop.iter)
            yield from (name for part in (item, *loop.ifs) for name in free_names(part) if name != own)
        case _:
            for part in ast.iter_child_nodes(node):
                yield from free_names(part)


def calls(node: ast.AST) -> Iterator[str]:
    return (callee_name(part.func) or "" for part in ast.walk(node) if isinstance(part, ast.Call))


def negate(node: ast.expr) -> ast.expr:
    match node:
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return operand
        case ast.Compare(left=left, ops=[operator], comparators=right) if type(operator) in _OPPOSITES:
            return ast.Compare(left, [_OPPOSITES[type(operator)]()], right)
        case ast.BoolOp(op=connective, values=values):
            negated = [negate(value) for value in values]
            if not any(isinstance(value, ast.UnaryOp) for value in negated):
                return ast.BoolOp(ast.Or() if isinstance(connective, ast.And) else ast.And(), negated)
    return ast.UnaryOp(ast.Not(), node)


def escape(text: str) -> str:
    """Text as it must stand between double quotes to stay text."""
    plain = text.replace("\\", "\\\\").replace('"', '\\"')
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), plain)


def literal(value: object) -> str:
    if isinstance(value, str):
        return f'"{escape(value)}"'
    if isinstance(value, list | tuple):
        return as_tuple([literal(item) for item in value])
    return repr(value)


def as_tuple(items: list[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


class Writer:
    """Writes a tree as Python, the same on every version. Lists become tuples. Subclasses resolve names."""

    def __init__(self) -> None:
        self.loop_names: list[str] = []
        self.guards: list[ast.expr] = []
        """What holds wherever Python reaches the node that is being written, as `not a` does for `b` in `a or b`."""

    def resolve(self, node: ast.expr) -> str | None:
        """Return the code, an atom, for a node that has a meaning of its own here."""
        return None

    def write(self, node: ast.expr, level: int = 1) -> str:
        """`level` is the weakest operator that may stand without brackets."""
        resolved = self.resolve(node)
        code, own = self._plain(node) if resolved is None else (resolved, ATOM)
        return code if own >= level else f"({code})"

    def write_guarded(self, node: ast.expr, guards: list[ast.expr], level: int = 1) -> str:
        parts = (g.values if isinstance(g, ast.BoolOp) and isinstance(g.op, ast.And) else [g] for g in guards)
        outer, self.guards = self.guards, [*self.guards, *itertools.chain(*parts)]
        code = self.write(node, level)
        self.guards = outer
        return code

    def arguments(self, node: ast.Call) -> list[str]:
        return [*map(self.write, node.args), *(f"{word.arg}={self.write(word.value)}" for word in node.keywords)]

    def generator(self, node: ast.ListComp) -> str:
        loop = node.generators[0]
        assert isinstance(loop.target, ast.Name)
        source = self.write(loop.iter, 2)
        self.loop_names.append(loop.target.id)
        filters = "".join(f" if {self.write(test, 2)}" for test in loop.ifs)
        item = self.write(node.elt)
        return f"{item} for {self.loop_names.pop()} in {source}{filters}"

    def _plain(self, node: ast.expr) -> tuple[str, int]:
        write = self.write
        match node:
            case ast.Name(id=name):
                return name, ATOM
            case ast.Constant(value=value):
                return literal(value), ATOM
            case ast.IfExp(test=test, body=body, orelse=otherwise):
                condition, first = write(test, 2), self.write_guarded(body, [test], 2)
                return f"{first} if {condition} else {self.write_guarded(otherwise, [negate(test)])}", 1
            case ast.BoolOp(op=connective, values=values):
                word, own = (" or ", 2) if isinstance(connective, ast.Or) else (" and ", 3)
                passed = [negate(value) for value in values] if word == " or " else values
                return word.join(self.write_guarded(value, passed[:i], 4) for i, value in enumerate(values)), own
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return f"not {write(operand, 6)}", 4
            case ast.UnaryOp(operand=operand):
                return f"-{write(operand, 10)}", 9
            case ast.Compare(left=left, ops=operators, comparators=operands):
                rest = (f" {_COMPARISONS[type(op)]} {write(x, 6)}" for op, x in zip(operators, operands, strict=True))
                return write(left, 6) + "".join(rest), 5
            case ast.BinOp(left=left, op=operator, right=right):
                sign, own = _BINARY[type(operator)]
                sides = (own + 1, own - 1) if sign == "**" else (own, own + 1)
                return f"{write(left, sides[0])} {sign} {write(right, sides[1])}", own
            case ast.Call(func=callee):
                return f"{callee_name(callee)}({', '.join(self.arguments(node))})", ATOM
            case ast.Attribute(value=value, attr=name):
                return f"{write(value, ATOM + isinstance(value, ast.Constant))}.{name}", ATOM
            case ast.Subscript(value=value, slice=index):
                return f"{write(value, ATOM)}[{write(index)}]", ATOM
            case ast.Slice(lower=low, upper=high, step=step):
                bounds = ["" if part is None else write(part, 2) for part in (low, high, step)]
                return ":".join(bounds if step else bounds[:2]), ATOM
            case ast.Starred(value=value):
                return f"*{write(value, 6)}", ATOM
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return as_tuple([write(item) for item in items]), ATOM
            case ast.ListComp():
                return f"tuple([{self.generator(node)}])", ATOM  # quicker than from a generator
        raise AssertionError(f"parse() lets no {type(node).__name__} through")
