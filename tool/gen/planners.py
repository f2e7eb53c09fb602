"""Reads a planner's parameters and kinds of candidate from its source, which is never run."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from opwright.gen.expressions import Expr, callee_name
from opwright.gen.problems import suggest
from opwright.gen.project import BUILT_IN

_CORE = f"{BUILT_IN}.plans.core"
_MAX_DEPTH = 40


class PlannerError(ValueError):
    """A name is not that of a planner, or its source does not say what it returns."""


@dataclass(frozen=True)
class Kind:
    """A class of candidate."""

    module: str
    name: str
    variant: str
    fields: frozenset[str]
    """With its properties and class variables, and those that it inherits."""
    bases: frozenset[tuple[str, str]]
    """The module and name of each class that it derives from."""
    requires: str
    """The fact about the device without which no candidate is of this kind, if any."""


@dataclass(frozen=True)
class Planner:
    module: str
    name: str
    parameters: tuple[str, ...]
    """Without `device`."""
    required: int
    kinds: tuple[Kind, ...]


class Planners:
    """The planners that a package can name. `source` gives a module's text, or None if there is no such module."""

    def __init__(self, package: str, source: Callable[[str], bytes | None]) -> None:
        self._package, self._source = package, source
        self._modules: dict[str, dict[str, ast.stmt | tuple[str, str]]] = {}

    def find(self, plan: Expr) -> Planner:
        """`module.function` is the package's if it has that module, and otherwise opwright's, like `builtin.` names."""
        name = callee_name(plan.tree.func) if isinstance(plan.tree, ast.Call) else None
        if name is None or "." not in name:
            raise PlannerError("a plan is a call of a planner, as module.function(...)")
        *path, function = name.split(".")
        packages = [BUILT_IN] if path[0] == "builtin" else [self._package, BUILT_IN]
        module = next(filter(self._names, (f"{package}.plans.{path[-1]}" for package in packages)), None)
        if module is None:
            raise PlannerError(f"'{name}' names a planner, but the package has no plans/{path[-1]}.py")
        _, node = self._lookup(module, function)
        if not isinstance(node, ast.FunctionDef):
            known = [other for other, node in self._names(module).items() if isinstance(node, ast.FunctionDef)]
            raise PlannerError(f"{module} has no planner '{function}'{suggest(function, known)}")
        if [parameter.arg for parameter in node.args.args[-1:]] != ["device"] or node.args.kwonlyargs:
            raise PlannerError(f"the last parameter of the planner '{name}' must be `device`, and not keyword-only")
        kinds = dict.fromkeys(self._kinds(self._lookup(module, function)[0], node.returns, 0))
        names = tuple(parameter.arg for parameter in node.args.args[:-1])
        return Planner(module, function, names, len(node.args.args) - max(len(node.args.defaults), 1), tuple(kinds))

    def _names(self, module: str) -> dict[str, ast.stmt | tuple[str, str]]:
        """What defines each of a module's names: a statement, or the module and name that it is imported from."""
        if module not in self._modules:
            try:
                body = ast.parse(self._source(module) or b"").body
            except (SyntaxError, ValueError) as error:
                raise PlannerError(f"cannot read {module}: {error}") from None
            names = self._modules[module] = {}
            for node in body:
                if isinstance(node, ast.ImportFrom):
                    package = _parent(module).rsplit(".", node.level - 1)[0] if node.level else None
                    origin = ".".join(filter(None, (package, node.module)))
                    names |= {alias.asname or alias.name: (origin, alias.name) for alias in node.names}
                elif name := _defined(node):
                    names[name] = node
        return self._modules[module]

    def _lookup(self, module: str, name: str) -> tuple[str, ast.stmt | None]:
        """Follow imports to a name's definition. Returns its module too."""
        for _ in range(_MAX_DEPTH):
            found = self._names(module).get(name)
            if not isinstance(found, tuple):
                return module, found
            module, name = found
        return module, None

    def _resolve(self, module: str, node: ast.expr | None) -> tuple[str, ast.stmt | None]:
        match node:
            case ast.Name(id=name):
                return self._lookup(module, name)
            case ast.Attribute(value=ast.Name(id=alias), attr=name):
                if isinstance(origin := self._names(module).get(alias), tuple):
                    return self._lookup(".".join(origin), name)
        return module, None

    def _kinds(self, module: str, annotation: ast.expr | None, depth: int) -> Iterator[Kind]:
        home, definition = self._resolve(module, annotation)
        match definition or annotation if depth < _MAX_DEPTH else None:
            case ast.Subscript(slice=ast.Tuple(elts=[inner, ast.Constant()]) | inner):
                yield from self._kinds(module, inner, depth + 1)
            case ast.BinOp(left=left, op=ast.BitOr(), right=right):
                yield from self._kinds(module, left, depth + 1)
                yield from self._kinds(module, right, depth + 1)
            case ast.Assign(value=alias) | ast.AnnAssign(value=alias):
                yield from self._kinds(home, alias, depth + 1)
            case ast.ClassDef() as node:
                yield self._kind(home, node)
            case _:
                written = f", which `{ast.unparse(annotation)}` does not" if annotation else ""
                raise PlannerError(f"a planner's return annotation names its kinds, as `list[Tiled | Serial]`{written}")

    def _kind(self, module: str, node: ast.ClassDef) -> Kind:
        classes = [(module, node)]
        for home, current in classes:
            bases = (self._resolve(home, base) for base in current.bases)
            classes += [
                (at, base) for at, base in bases if isinstance(base, ast.ClassDef) and (at, base) not in classes
            ]
        names = frozenset((home, base.name) for home, base in classes[1:])
        if (_CORE, "Candidate") not in names:
            raise PlannerError(f"the kind '{node.name}' must derive from opwright.plans.Candidate")
        members = [member for _, one in classes for member in one.body]
        variant = _text(node.body, "variant") or re.sub(r"(?<!^)(?=[A-Z])", "_", node.name).lower()
        fields = frozenset(filter(None, map(_defined, members)))
        return Kind(module, node.name, variant, fields, names, _text(members, "requires"))


def _parent(module: str) -> str:
    return module if module.endswith(".plans") else module.rpartition(".")[0]


def _defined(node: ast.stmt) -> str:
    match node:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return name
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return name
    return ""


def _text(members: list[ast.stmt], name: str) -> str:
    """The first string that the members assign to a name."""
    values = (getattr(member, "value", None) for member in members if _defined(member) == name)
    return next((str(value.value) for value in values if isinstance(value, ast.Constant)), "")
