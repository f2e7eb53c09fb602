"""Writes a notebook's reference functions as a module, with the imports, constants and helpers that they use."""

from __future__ import annotations

import ast
import builtins
import linecache
import re
import sys
import textwrap
import types
from collections.abc import Iterator, Mapping
from typing import Any

from opwright.errors import ArgumentError


def module_text(references: Mapping[str, Any]) -> str:
    module = _Module()
    for name, function in references.items():
        module.bind(name, function, name)
    parts = ['"""Each op in float64 NumPy."""', "from __future__ import annotations", "\n".join(sorted(module.imports))]
    return "\n\n\n".join(["\n\n".join(filter(None, parts)), *module.statements]) + "\n"


class _Module:
    def __init__(self) -> None:
        self.imports: list[str] = []
        self.statements: list[str] = []
        self._values: dict[str, Any] = {}

    def bind(self, name: str, value: Any, op: str) -> None:
        """Have `name` stand for the value, after all that it needs."""
        if name in self._values:
            if self._values[name] is not value:
                raise _refusal(op, f"'{name}' stands for two different things among the references; rename one")
            return
        self._values[name] = value
        if isinstance(value, types.ModuleType):
            self.imports.append(f"import {value.__name__}" + f" as {name}" * (name != value.__name__))
        elif home := _library_of(value):
            self.imports.append(f"from {home} import {value.__name__}" + f" as {name}" * (name != value.__name__))
        elif isinstance(value, types.FunctionType):
            self._function(name, value, op)
        elif _is_literal(value):
            self.statements.append(f"{name} = {value!r}")
        else:
            kind = type(value).__name__
            raise _refusal(op, f"'{name}' is of the type {kind}, which has no source; make it inside a function")

    def _function(self, name: str, function: types.FunctionType, op: str) -> None:
        try:
            text = "".join(linecache.getlines(function.__code__.co_filename, function.__globals__))
            node = _definition(ast.parse(text), function.__code__)
        except SyntaxError:
            node = None
        if node is None:
            raise _refusal(op, f"Python has no source for '{name}'; define it in a file or a notebook")
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        visible = {**function.__globals__, **{free: cell.cell_contents for free, cell in cells}}
        defaults = [default for default in (*node.args.defaults, *node.args.kw_defaults) if default]
        in_defaults = [part.id for default in defaults for part in ast.walk(default) if isinstance(part, ast.Name)]
        spelled = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
        for used in dict.fromkeys([*in_defaults, *function.__code__.co_freevars, *_names(function.__code__)]):
            if used in visible and used in spelled:
                self.bind(used, visible[used], op)
            elif used in in_defaults and not hasattr(builtins, used):
                raise _refusal(op, f"a default of '{name}' reads '{used}', which is gone; write its value there")
        if isinstance(node, ast.Lambda):
            code = f"def {name}({ast.unparse(node.args)}):\n    return {ast.unparse(node.body)}"
        else:
            code = textwrap.dedent(ast.get_source_segment(text, node, padded=True) or "")
            code = re.sub(r"def\s+\w+", f"def {name}", code, count=1)
        self.statements.append(code)


def _refusal(op: str, cause: str) -> ArgumentError:
    return ArgumentError(f"save: cannot write the reference of {op}: {cause}. Nothing was saved")


def _definition(tree: ast.AST, code: types.CodeType) -> ast.FunctionDef | ast.Lambda | None:
    """What a code object was compiled from. Of several lambdas on its line, the smallest that spans its code."""
    spans = [(line, start) for line, _, start, end in code.co_positions() if line and end and start is not None]
    found: list[ast.FunctionDef | ast.Lambda] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            found += [node] * (line == code.co_firstlineno)
        elif isinstance(node, ast.Lambda) and code.co_name == "<lambda>" and node.lineno == code.co_firstlineno:
            first, last = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
            found += [node] * all(first <= span < last for span in spans)
    return found[-1] if found and (spans or len(found) == 1) else None


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _library_of(value: Any) -> str:
    """The module of NumPy, SciPy or Python that has this function or class, if one does."""
    name = getattr(value, "__name__", "")
    for home in (getattr(value, "__module__", None) or "", "numpy", "scipy.special"):
        known = home.partition(".")[0] in ("numpy", "scipy", "opwright", *sys.stdlib_module_names)
        if known and getattr(sys.modules.get(home), name, ...) is value:
            return home
    return ""


def _is_literal(value: Any) -> bool:
    try:
        return type(ast.literal_eval(repr(value))) is type(value)
    except (ValueError, SyntaxError):
        return False
