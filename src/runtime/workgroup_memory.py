"""How much workgroup memory a WGSL module takes. wgpu does not check the limit, past which a driver may do anything."""

from __future__ import annotations

import ast
import contextlib
import operator
import re
from collections.abc import Callable

_OPERATORS: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.Mod: operator.mod,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
}
_CALLS: dict[str, Callable[..., int]] = {"u32": int, "i32": int, "min": min, "max": max}
_SCALARS = ("f32", "i32", "u32", "bool", "atomic")


def _round_up(size: int, step: int) -> int:
    return -(-size // step) * step


class _Declarations:
    """A module's types and constants."""

    def __init__(self, code: str) -> None:
        self._aliases = dict(re.findall(r"\balias\s+(\w+)\s*=\s*([^;]+);", code))
        self._constants = dict(re.findall(r"\bconst\s+(\w+)[^=;]*=\s*([^;]+);", code))
        self._structs = dict(re.findall(r"\bstruct\s+(\w+)\s*\{([^}]*)\}", code))

    def layout(self, kind: str) -> tuple[int, int]:
        """A type's size and alignment, in bytes."""
        name, _, rest = (part.strip() for part in kind.strip().removesuffix(">").partition("<"))
        if name in self._aliases:
            return self.layout(self._aliases[name])
        if name in _SCALARS:
            return 4, 4
        if shape := re.fullmatch(r"(?:vec|mat([234])x)([234])[fiu]?", name):
            alignment = 8 if shape[2] == "2" else 16
            return int(shape[1]) * alignment if shape[1] else 4 * int(shape[2]), alignment
        if name == "array" and (parts := re.fullmatch(r"(\w+\s*(?:<.*>)?)\s*,(.+?),?", rest, re.DOTALL)):
            size, alignment = self.layout(parts[1])
            return _round_up(size, alignment) * self._number(parts[2]), alignment
        end, widest = 0, 4
        for member in re.split(r"(?:^|,)\s*\w+\s*:", self._structs[name].strip().removesuffix(","))[1:]:
            size, alignment = self.layout(member)
            end, widest = _round_up(end, alignment) + size, max(widest, alignment)
        return _round_up(end, widest), widest

    def _number(self, text: str) -> int:
        plain = re.sub(r"\b(\d+|0x[0-9a-fA-F]+)[iu]\b", r"\1", text)
        return self._value(ast.parse(f"({plain})", mode="eval").body)

    def _value(self, node: ast.expr) -> int:
        match node:
            case ast.Constant(int(value)):
                return value
            case ast.Name(name):
                return self._number(self._constants[name])
            case ast.BinOp(left, op, right):
                return _OPERATORS[type(op)](self._value(left), self._value(right))
            case ast.Call(ast.Name(name), arguments):
                return _CALLS[name](*map(self._value, arguments))
        raise LookupError(node)


def _used_names(code: str) -> set[str]:
    """Every name in the entry point and the functions that it reaches."""
    bodies = {}
    for start in re.finditer(r"\bfn\s+(\w+)", code):
        depth = 0
        for brace in re.compile(r"[{}]").finditer(code, start.end()):
            depth += 1 if brace[0] == "{" else -1
            if not depth:
                bodies[start[1]] = code[start.end() : brace.start()]
                break
    used, waiting = set(), ["entry_point"]
    while waiting:
        names = set(re.findall(r"(?<![.\w])\w+", bodies.pop(waiting.pop(), "")))
        used |= names
        waiting += names & bodies.keys()
    return used


def workgroup_bytes(source: str) -> int:
    """As WebGPU counts it. A variable whose size is wrongly written, or too intricate to work out, counts as 0."""
    code = re.sub(r"//.*|(?s:/\*.*?\*/)", "", source)
    variables = re.findall(r"\bvar\s*<\s*workgroup\s*>\s*(\w+)\s*:([^;]+);", code)
    if not variables:
        return 0
    declarations, used, total = _Declarations(code), _used_names(code), 0
    for name, kind in variables:
        with contextlib.suppress(LookupError, SyntaxError, TypeError, ValueError, ArithmeticError, RecursionError):
            total += _round_up(declarations.layout(kind)[0], 16) if name in used else 0
    return total
