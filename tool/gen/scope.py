"""Resolves the names in an op's expressions while a template renders its function."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from opwright.gen import vocabulary
from opwright.gen.expressions import ATOM, Expr, Writer, callee_name, calls, free_names, is_none, literal, negate
from opwright.gen.model import Attribute, Formula, Op, Rule, Schema
from opwright.gen.planners import Kind, Planner
from opwright.gen.problems import Problems, Where, suggest
from opwright.gen.project import Project
from opwright.gen.vocabulary import CONSTANTS, FUNCTIONS, IMPURE


@dataclass(frozen=True)
class World:
    """What an expression can call, and what writing one leaves to be rendered."""

    project: Project
    schema: Schema
    built_in_ops: Mapping[str, Op]
    """opwright's public ops, for a pack."""
    planners: Mapping[str, Planner]
    """By the name of the op."""
    pending: list[str] = field(default_factory=list)
    """The statements that must come before the line that is being rendered."""
    imports: dict[str, str] = field(default_factory=dict)
    """Each module of planners that has been named, by its name in generated code."""

    def spell(self, one: Planner | Kind) -> str:
        lent = not one.module.startswith(f"{self.project.package}.plans.")
        alias = f"{'builtin_' * lent}{one.module.rpartition('.')[2]}_plans"
        self.imports[alias] = one.module
        return f"{alias}.{one.name}"

    @cached_property
    def callable_names(self) -> list[str]:
        return [*FUNCTIONS, *self.schema.formulas, *self.schema.function_by_name, *self.built_in_ops]


class Scope(Writer):
    """The names of one function. A name that has a definition is computed just before its first use."""

    def __init__(self, world: World, owner: Op | Formula, problems: Problems, ready: Iterable[str]) -> None:
        super().__init__()
        self.world, self._owner, self.problems = world, owner, problems
        self.ready = set(ready)
        self.definitions: dict[str, Callable[[], str]] = {}
        self._lets: dict[str, Expr] = {}
        self._known_if: list[tuple[str, set[str]]] = []
        """Each let that has been computed only under some conditions."""
        self._imported: set[str] = set()
        self._defining: list[str] = []
        self._where = owner.name.where
        self.dynamic = {one.name for one in owner.attributes if one.dynamic} if isinstance(owner, Op) else set()
        self.kinds = list(world.planners[owner.name].kinds) if owner.name in world.planners else []
        """What the plan can be, where the next line runs."""
        self.every_kind = True
        """Whether each of them must have a field that is read."""
        if isinstance(owner, Formula):
            self.define(owner.lets)

    @property
    def op(self) -> Op:
        assert isinstance(self._owner, Op)
        return self._owner

    @contextlib.contextmanager
    def forgetting(self) -> Iterator[None]:
        """What is defined or computed inside is forgotten afterwards."""
        names = ("ready", "definitions", "kinds", "_lets", "_known_if", "_imported")
        outer = {name: getattr(self, name).copy() for name in names}
        yield
        vars(self).update(outer)

    def block(self, caller: Callable[[], str]) -> str:
        """Render an indented block, which may not run."""
        with self.forgetting():
            return caller()

    def define(self, lets: Mapping[Any, Expr]) -> None:
        self._lets |= lets
        self._known_if = []  # a variant may replace a let
        self.definitions |= {name: functools.partial(self.code, expr) for name, expr in lets.items()}

    def compute(self, *names: str) -> str:
        """Have these computed here, although the line does not read them."""
        self.values(names)
        return ""

    def values(self, names: Iterable[str]) -> list[str]:
        return [self.value(name) for name in names]

    def broken(self, rule: Rule) -> str:
        return self.code(rule.require, tree=negate(rule.require.tree))

    def seen(self, rule: Rule) -> list[str]:
        """The values for a broken rule's message. For a let that may not have been computed, what it reads."""
        unsure = {name: sorted(reads(expr, self._lets)) for name, expr in self._lets.items() if name not in self.ready}
        names = dict.fromkeys(part for name in rule.require.reads for part in unsure.get(name, [name]))
        return [f"{name}={name}" for name in names if name in self.ready]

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
        conditions = {ast.dump(test) for test in self.guards}
        if name in self.ready or any(known == name and under <= conditions for known, under in self._known_if):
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
            self._assign(name)
        return name

    def _assign(self, name: str) -> None:
        """Compute a name. If that could raise, it is done under the tests that guard this use."""
        outer, self.guards = self.guards, []
        guards = [test for test in outer if set(self.loop_names).isdisjoint(free_names(test))]
        guards = guards if guards and self._may_fail(name) else []
        header = guards and f"if {self.write(ast.BoolOp(ast.And(), guards) if guards[1:] else guards[0])}:"
        self.guards = guards
        self._defining.append(name)
        statement = f"{name} = {self.definitions[name]()}"
        self._defining.pop()
        self.guards = outer
        if header:
            opened = [line for line in self.world.pending if line[0] != " "][-1:] == [header]
            self.world.pending.extend([header] * (not opened) + [f"    {statement}"])
            self._known_if.append((name, {ast.dump(test) for test in guards}))
        else:
            self.world.pending.append(statement)
            self.ready.add(name)

    def _may_fail(self, name: str) -> bool:
        """Whether a let might raise if it were computed ahead of the test that guards its use."""
        if name not in self._lets:
            return False
        used = reads(self._lets[name], self._lets) | {name}
        trees = [expr.tree for other, expr in self._lets.items() if other in used and other not in self.ready]
        if any(called not in FUNCTIONS or called in IMPURE for tree in trees for called in calls(tree)):
            return False  # it makes a tensor or a key, which must happen once
        nodes = [node for tree in trees for node in ast.walk(tree)]
        optional = {n for n, x in self.op.arguments.items() if x.optional} if isinstance(self._owner, Op) else set()
        tests = [node.left for node in nodes if isinstance(node, ast.Compare) and is_none(node.comparators[0])]
        optional -= {tested.id for tested in tests if isinstance(tested, ast.Name)}
        for node in nodes:
            match node:
                case ast.Name(id=read) if read in optional:
                    return True
                case ast.Subscript(slice=index) if not isinstance(index, ast.Slice):
                    return True
                case (
                    ast.BinOp(op=ast.Div() | ast.FloorDiv() | ast.Mod(), right=divisor)
                    | ast.Call(func=ast.Name(id="ceil_div"), args=[_, divisor])
                ) if not _never_zero(self._lets[n].tree if (n := ast.unparse(divisor)) in self._lets else divisor):
                    return True
        return False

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
            case ast.Attribute(value=ast.Attribute(value=ast.Name(id="device"), attr="matrix"), attr=name):
                if name not in vocabulary.MATRIX_ATTRIBUTES:
                    self.problems.unknown(self._where, "attribute", name, vocabulary.MATRIX_ATTRIBUTES)
                return f"rt.matrix_units().{name}"
            case ast.Attribute(value=ast.Name(id="plan"), attr=name) if self.kinds:
                self._check_field(name)
            case ast.Attribute() if getattr(self._owner, "plan", None) and ast.unparse(node).startswith("plan."):
                pass  # a part of a field, whose type only mypy knows; or the planner's own mistake is reported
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

    def _check_field(self, name: str) -> None:
        lacking = [kind.name for kind in self.kinds if name not in kind.fields]
        if lacking and len(lacking) == len(self.kinds):
            hint = suggest(name, {field for kind in self.kinds for field in kind.fields})
            self.report(f"the plan is {' or '.join(lacking)} here, which has no field '{name}'{hint}")
        elif lacking and self.every_kind:
            self.report(f"the plan can be {lacking[0]} here, which has no field '{name}'")

    def _plan(self, node: ast.Call) -> str:
        arguments, planner = self.arguments(node), self.world.planners.get(self.op.name)
        if planner is None:
            return "None"
        by_position = len(node.args) == len(planner.parameters) and not node.keywords
        arguments.append(f"{'device=' * (not by_position)}rt.device()")
        return f"rt.pick({literal(self.op.name)}, {self.world.spell(planner)}({', '.join(arguments)}))"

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
        own = None if module == "builtin" else self.world.schema.function_by_name.get(last)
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
        if module not in self._imported:  # at first use, since composites import the generated ops
            self.world.pending.append(f"from {self.world.project.package}.composites import {module}")
            self._imported.add(module)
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
            case "is_bool" | "is_tensor", [value]:
                return f"isinstance({self.write(value)}, {'bool' if name == 'is_bool' else 'Tensor'})"
            case "scratch", _:
                return f"rt.empty(Tensor, {', '.join(self.arguments(node))})"
            case "table", [ast.Call(func=ast.Attribute() as builder, keywords=[]) as call]:
                parts = ["Tensor", self._composite(callee_name(builder) or ""), *self.arguments(call)]
                return f"fn.table({', '.join(parts)})"
        if not function.python:
            self.report(f"{name} takes {'a call of module.function' if name == 'table' else 'the name of an input'}")
        namesake = self.world.schema.op_by_name.get(function.python)  # each family's ops share a module
        shadowed = function.python in (*self.known_names(), *self.world.schema.formulas) or (
            namesake is not None and isinstance(self._owner, Op) and namesake.family == self._owner.family
        )
        match node.args:
            case [ast.ListComp() as items] if name in ("all", "any", "max", "min", "prod", "total"):
                inside = self.generator(items)
            case _:
                inside = ", ".join(self.arguments(node))
        return f"{'builtins.' * shadowed}{function.python}({inside})"


def _never_zero(node: ast.expr) -> bool:
    if isinstance(node, ast.IfExp):
        return _never_zero(node.body) and _never_zero(node.orelse)
    return isinstance(node, ast.Constant) and bool(node.value)


def _signature(op: Op) -> inspect.Signature:
    kinds = inspect.Parameter
    parameters = []
    for name, argument in op.arguments.items():
        kind = kinds.POSITIONAL_OR_KEYWORD if name in op.positional else kinds.KEYWORD_ONLY
        parameters.append(kinds(name, kind, default=None if argument.has_default else kinds.empty))
        if argument.variadic:
            parameters.append(kinds(f"more_{name}", kinds.VAR_POSITIONAL))
    return inspect.Signature(parameters)


def reads(expr: Expr, lets: Mapping[Any, Expr]) -> set[str]:
    """Every name that an expression reads, directly or through `lets`."""
    seen: set[str] = set()
    waiting = expr.reads
    while waiting:
        name = waiting.pop()
        if name not in seen:
            seen.add(name)
            waiting += lets[name].reads if name in lets else ()
    return seen
