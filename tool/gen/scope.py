"""Resolves the names in an op's expressions while its function body is written."""

from __future__ import annotations

import ast
import contextlib
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from opwright.gen import vocabulary
from opwright.gen.expressions import ATOM, MAX_LENGTH, Expr, Writer, callee_name, calls, free_names, is_none, literal
from opwright.gen.model import Attribute, Formula, Op, Schema
from opwright.gen.planners import Kind, Planner, PlannerError, Planners
from opwright.gen.problems import Problems, Where, suggest
from opwright.gen.project import Project
from opwright.gen.vocabulary import CONSTANTS, FUNCTIONS, IMPURE

_DIVISIONS = (ast.Div, ast.FloorDiv, ast.Mod)


@dataclass(frozen=True)
class World:
    """What an expression can call."""

    project: Project
    schema: Schema
    built_in_ops: Mapping[str, Op]
    """opwright's public ops, for a pack."""

    @cached_property
    def planners(self) -> Planners:
        return Planners(self.project.package, self.project.plans_source)

    def plans_alias(self, module: str) -> str:
        """What generated code calls a module of planners."""
        lent = not module.startswith(f"{self.project.package}.plans.")
        return f"{'builtin_' * lent}{module.rpartition('.')[2]}_plans"

    @cached_property
    def callable_names(self) -> list[str]:
        return [*FUNCTIONS, *self.schema.formulas, *self.schema.op_by_name, *self.built_in_ops]


class Scope(Writer):
    """The lines of one function. A name that has a definition is computed just before its first use."""

    def __init__(self, world: World, owner: Op | Formula, problems: Problems, ready: Iterable[str]) -> None:
        super().__init__()
        self.world, self._owner, self.problems = world, owner, problems
        self.lines: list[str] = []
        self.ready = set(ready)
        self.definitions: dict[str, Callable[[], str]] = {}
        self.modules: set[str] = set()
        """The composite modules that the lines call."""
        self._lets: dict[str, Expr] = {}
        self._indent = ""
        self._defining: list[str] = []
        self._where = owner.name.where
        self.dynamic = {one.name for one in owner.attributes if one.dynamic} if isinstance(owner, Op) else set()
        self.planner = self._find_planner(owner.plan) if isinstance(owner, Op) and owner.plan else None
        self.kinds: tuple[Kind, ...] = self.planner.kinds if self.planner else ()
        """What the plan can be, where the next line runs."""
        self.every_kind = True
        """Whether each of them must have a field that is read."""

    def _find_planner(self, plan: Expr) -> Planner | None:
        try:
            return self.world.planners.find(plan)
        except PlannerError as error:
            self.problems.add(plan.where, str(error))
            return None

    def plan_field(self, name: str) -> str | None:
        """The field that stands in for a push constant or constant that a launch leaves out."""
        fields = (field for field in (name, name.lower()) if any(field in kind.fields for kind in self.kinds))
        return next(fields, None)

    def _check_field(self, name: str) -> None:
        lacking = [kind.name for kind in self.kinds if name not in kind.fields]
        if lacking and len(lacking) == len(self.kinds):
            hint = suggest(name, {field for kind in self.kinds for field in kind.fields})
            self.report(f"the plan is {' or '.join(lacking)} here, which has no field '{name}'{hint}")
        elif lacking and self.every_kind:
            self.report(f"the plan can be {lacking[0]} here, which has no field '{name}'")

    def _plan(self, node: ast.Call) -> str:
        arguments = self.arguments(node)
        if self.planner is None:
            return "None"
        *names, _ = (parameter.arg for parameter in self.planner.parameters.args)
        given = [*names[: len(node.args)], *(str(word.arg) for word in node.keywords)]
        required = names[: len(names) + 1 - len(self.planner.parameters.defaults)]
        for word in set(given) - set(names):
            self.problems.unknown(self._where, f"parameter of {self.planner.name}", word, names)
        starred = any(isinstance(argument, ast.Starred) for argument in node.args)
        if not starred and (len(node.args) > len(names) or len(set(given)) < len(given) or set(required) - set(given)):
            self.report(f"the planner '{self.planner.name}' takes ({', '.join(names)})")
        device = f"{'device=' * (starred or len(node.args) < len(names))}rt.device()"
        call = f"{self.world.plans_alias(self.planner.module)}.{self.planner.name}({', '.join([*arguments, device])})"
        return f"rt.pick({literal(self.op.name)}, {call})"

    @property
    def op(self) -> Op:
        assert isinstance(self._owner, Op)
        return self._owner

    def add(self, line: str) -> None:
        self.lines.append(self._indent + line)

    @contextlib.contextmanager
    def block(self, header: str) -> Iterator[None]:
        """An indented block. What is computed inside is forgotten after it."""
        self.add(header)
        indent, ready, count = self._indent, set(self.ready), len(self.lines)
        self._indent += "    "
        yield
        if len(self.lines) == count:
            self.add("pass")
        self._indent, self.ready = indent, ready

    def define(self, lets: Mapping[Any, Expr]) -> None:
        self._lets |= lets
        for name, expr in lets.items():
            self.definitions[name] = lambda expr=expr: self.code(expr)  # type: ignore[misc]

    @contextlib.contextmanager
    def defining(self, lets: Mapping[Any, Expr]) -> Iterator[None]:
        outer = dict(self.definitions), dict(self._lets)
        self.define(lets)
        yield
        self.definitions, self._lets = outer

    def code(self, expr: Expr, level: int = 1, tree: ast.expr | None = None) -> str:
        """Write an expression, or `tree` in its place, after the lines that it needs."""
        outer, self._where = (self._where, self.loop_names), expr.where
        self.loop_names = []
        code = self.write(tree or expr.tree, level)
        self._where, self.loop_names = outer
        return code

    def forwarded(self, expr: Expr) -> str:
        """Like `code`, where the whole expression may be a dynamic attribute."""
        return self.value(expr.name) if expr.name in self.dynamic and expr.name else self.code(expr)

    def value(self, name: str, where: Where | None = None) -> str:
        if name in self.ready:
            return name
        if name in CONSTANTS:
            return CONSTANTS[name]
        if name in self._defining:
            self.report(f"'{name}' is defined in terms of itself")
        elif name not in self.definitions:
            self.problems.unknown(where or self._where, "name", name, [*self.known_names(), *CONSTANTS])
        elif len(self._defining) > 40:
            self.report("definitions nest deeper than 40 levels")
        else:
            self._defining.append(name)
            inline = self.guarded and self._may_fail(name)
            guarded, self.guarded = self.guarded, inline
            code = self.code(self._lets[name], self.level) if inline else self.definitions[name]()
            self.guarded = guarded
            self._defining.pop()
            if inline and len(code) <= MAX_LENGTH:
                return code
            self.add(f"{name} = {code}")
            self.ready.add(name)
        return name

    def _may_fail(self, name: str) -> bool:
        """Whether a let might raise if it were computed ahead of the test that guards its use."""
        if name not in self._lets:
            return False
        used = reads(self._lets[name], self._lets) | {name}
        trees = [expr.tree for other, expr in self._lets.items() if other in used and other not in self.ready]
        if any(called not in FUNCTIONS or called in IMPURE for tree in trees for called in calls(tree)):
            return False  # it makes a tensor or a key, which must happen once
        optional = {n for n, x in self.op.arguments.items() if x.optional} if isinstance(self._owner, Op) else set()
        tests = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Compare)]
        optional -= {t.left.id for t in tests if isinstance(t.left, ast.Name) and is_none(t.comparators[0])}
        return any(
            isinstance(node, ast.Subscript)
            or (isinstance(node, ast.Name) and node.id in optional | {"ceil_div"})
            or (
                isinstance(node, ast.BinOp)
                and isinstance(node.op, _DIVISIONS)
                and not isinstance(node.right, ast.Constant)
            )
            for tree in trees
            for node in ast.walk(tree)
        )

    def import_lines(self) -> list[str]:
        """Composites import the generated ops, so they are imported at first use."""
        names = ", ".join(sorted(self.modules))
        return [f"from {self.world.project.package}.composites import {names}"] if names else []

    def known_names(self) -> set[str]:
        return self.ready | self.definitions.keys()

    def report(self, message: str) -> None:
        self.problems.add(self._where, message)

    def needs(self, name: str) -> str:
        """The code for `needs(name)`."""
        self.definitions[f"needs_{name}"] = lambda: f"rt.needs_grad({self.value(name)})"
        return self.value(f"needs_{name}")

    def accumulated(self, name: str) -> str:
        """The code for `accumulated(name)`."""
        self.report("accumulated() belongs in a gradient")
        return name

    def resolve(self, node: ast.expr) -> str | None:
        match node:
            case ast.Name(id=name) if name not in self.loop_names:
                if name in self.dynamic:
                    self.report(f"'{name}' is dynamic, so it can only be pushed, or passed to an op, unchanged")
                return self.value(name)
            case ast.Attribute(value=ast.Name(id="device"), attr=name):
                if name not in vocabulary.DEVICE_ATTRIBUTES:
                    self.problems.unknown(self._where, "device attribute", name, vocabulary.DEVICE_ATTRIBUTES)
                return f"rt.device().{name}"
            case ast.Attribute(value=ast.Name(id="plan"), attr=name) if "plan" in self.known_names():
                self._check_field(name)
            case ast.Attribute(value=ast.Attribute(value=ast.Name(id="plan"))):
                pass  # a part of a field, whose type only mypy knows
            case ast.Attribute(attr=name):
                known = vocabulary.TENSOR_ATTRIBUTES + vocabulary.DTYPE_ATTRIBUTES
                if name not in known:
                    self.problems.unknown(self._where, "attribute", name, known)
            case ast.ListComp(generators=[ast.comprehension(target=ast.Name(id=name))]) if name in vocabulary.RESERVED:
                self.report(f"'{name}' is a name that generated code uses; choose another")
            case ast.Compare(left=ast.Name(id=name), comparators=others) if isinstance(self._owner, Op):
                choices = getattr(self.op.arguments.get(name), "choices", ())
                for word in (
                    part.value for other in others for part in ast.walk(other) if isinstance(part, ast.Constant)
                ):
                    if choices and isinstance(word, str) and word not in choices:
                        self.problems.unknown(self._where, "choice", word, choices)
            case ast.Call() if isinstance(self._owner, Op) and self._owner.plan and node is self._owner.plan.tree:
                return self._plan(node)
            case ast.Call(func=callee):
                return self._call(callee_name(callee) or "", node)
        return None

    def _call(self, name: str, node: ast.Call) -> str:
        if name in FUNCTIONS:
            return self._function(name, node)
        if formula := self.world.schema.formulas.get(name):
            starred = any(isinstance(argument, ast.Starred) for argument in node.args)
            if node.keywords or not (starred or len(node.args) == len(formula.parameters)):
                self.report(f"{name} takes ({', '.join(formula.parameters)}), by position")
            return f"{'formulas.' * isinstance(self._owner, Op)}{name}({', '.join(self.arguments(node))})"
        module, _, last = name.rpartition(".")
        if module not in ("", "ops", "builtin"):
            return f"{self._composite(name)}({', '.join(self.arguments(node))})"
        own = None if module == "builtin" else self.world.schema.op_by_name.get(last)
        target = own or self.world.built_in_ops.get(last)
        if target is not None:
            return f"{'ops' if own else 'builtin'}.{last}({', '.join(self._op_arguments(target, node))})"
        if last not in self.world.schema.broken:
            self.problems.unknown(self._where, "op or function", last, self.world.callable_names)
        return f"{last}({', '.join(self.arguments(node))})"

    def _composite(self, name: str) -> str:
        module = name.partition(".")[0]
        if not (self.world.project.output.parent / "composites" / f"{module}.py").is_file():
            self.report(f"'{name}' names a Python function, but the package has no composites/{module}.py")
        if module in self.known_names() or module in vocabulary.RESERVED:
            self.report(f"the module '{module}' has the name of a value")
        self.modules.add(module)
        return name

    def _op_arguments(self, target: Op, node: ast.Call) -> list[str]:
        if not any(isinstance(argument, ast.Starred) for argument in node.args):
            try:
                _signature(target).bind(*node.args, **{str(word.arg): word for word in node.keywords})
            except TypeError as error:
                self.report(f"in the call of '{target.name}': {error}")
            except ValueError:
                pass  # the target's signature is wrong, and is reported there
        arguments = []
        named = [(target.positional[i] if i < len(target.positional) else "", "", x) for i, x in enumerate(node.args)]
        for name, prefix, value in named + [(word.arg or "", f"{word.arg}=", word.value) for word in node.keywords]:
            parameter = target.arguments.get(name)
            dynamic = isinstance(parameter, Attribute) and parameter.dynamic
            arguments.append(
                prefix + (self.value(value.id) if dynamic and isinstance(value, ast.Name) else self.write(value))
            )
        return arguments

    def _function(self, name: str, node: ast.Call) -> str:
        function = FUNCTIONS[name]
        starred = any(isinstance(argument, ast.Starred) for argument in node.args)
        if (starred and not function.python) or not (
            starred or function.accepts(len(node.args), [str(word.arg) for word in node.keywords])
        ):
            self.report(f"{name} takes ({function.parameters})")
            return name
        match name, node.args:
            case "needs" | "accumulated", [ast.Name(id=argument)]:
                return self.needs(argument) if name == "needs" else self.accumulated(argument)
            case "numel", [tensor]:
                return f"{self.write(tensor, ATOM)}.numel()"
            case "contiguous_layout", [tensor]:
                return f"{self.write(tensor, ATOM)}.is_contiguous()"
            case "scratch", _:
                return f"rt.empty(Tensor, {', '.join(self.arguments(node))})"
            case "table", [ast.Call(func=ast.Attribute() as builder, keywords=[]) as call]:
                parts = ["Tensor", self._composite(callee_name(builder) or ""), *self.arguments(call)]
                return f"fn.table({', '.join(parts)})"
        if not function.python:
            self.report(f"{name} takes {'a call of module.function' if name == 'table' else 'the name of an input'}")
        shadowed = (
            function.python in (*self.known_names(), *self.world.schema.formulas)
            or function.python in self.world.schema.op_by_name
        )
        match node.args:
            case [ast.ListComp() as items] if name in ("all", "any", "max", "min", "prod", "total"):
                inside = self.generator(items)
            case _:
                inside = ", ".join(self.arguments(node))
        return f"{'builtins.' * shadowed}{function.python}({inside})"

    def failure(self, message: str, kind: str, seen: Iterable[str]) -> str:
        """The statement that raises for a broken rule."""
        # A let that was written inline has no variable, so what it reads is shown instead.
        inlined = {name: sorted(reads(expr, self._lets)) for name, expr in self._lets.items() if name not in self.ready}
        shown = (part for name in seen for part in inlined.get(name, [name]))
        names = [name for name in dict.fromkeys(shown) if name in self.ready]
        parts = [literal(self.op.name), literal(message), *([literal(kind)] if kind != "value" else [])]
        return f"raise check.failure({', '.join([*parts, *(f'{name}={name}' for name in names)])})"


def _signature(op: Op) -> inspect.Signature:
    kinds = inspect.Parameter
    parameters = []
    for name, argument in op.arguments.items():
        kind = kinds.POSITIONAL_OR_KEYWORD if name in op.positional else kinds.KEYWORD_ONLY
        parameters.append(kinds(name, kind, default=None if argument.has_default else kinds.empty))
        if isinstance(argument, Attribute) and argument.variadic:
            parameters.append(kinds(f"more_{name}", kinds.VAR_POSITIONAL))
    return inspect.Signature(parameters)


def reads(expr: Expr, lets: Mapping[Any, Expr]) -> set[str]:
    """Every name that an expression reads, directly or through `lets`."""
    seen: set[str] = set()
    waiting = list(free_names(expr.tree))
    while waiting:
        name = waiting.pop()
        if name not in seen:
            seen.add(name)
            waiting += free_names(lets[name].tree) if name in lets else ()
    return seen
