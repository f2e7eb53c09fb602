"""Matches a launch with its kernel's declaration."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping

from opwright.gen.expressions import ATOM, Expr, as_tuple, calls, literal
from opwright.gen.jsontext import Text
from opwright.gen.model import Kernel, Launch
from opwright.gen.problems import suggest
from opwright.gen.scope import Scope


class Call:
    """A launch's arguments, in its kernel's order. The methods write them, each after the lets that it needs."""

    def __init__(self, scope: Scope, launch: Launch, kernel: Kernel) -> None:
        self._scope, self._launch, self._kernel = scope, launch, kernel
        self._bound = self._arguments("binding", [binding.name for binding in kernel.bindings], launch.bind)
        counters = {name: Expr("0", ast.Constant(0), name.where) for name in launch.loop}
        self._push = self._arguments("push constant", kernel.push, {**launch.push, **counters})
        self._constants = self._arguments("constant", kernel.constants, launch.constants)
        self._targets = [self._bound[binding.name] for binding in kernel.bindings if binding.access != "read"]
        self.written = {name for target in self._targets for name in _written(scope, kernel, target)}
        arguments = [*self._bound.values(), *self._push.values(), *self._constants.values()]
        self.names = [expr.name for expr in arguments if expr.name]
        """The values that are passed as they are."""
        self._check()

    @property
    def product(self) -> bool:
        return bool(self._kernel.product)

    def tensors(self) -> str:
        return as_tuple([self._spread(name, self._scope.code(expr), None) for name, expr in self._bound.items()])

    def push(self) -> str:
        return as_tuple([self._spread(name, self._scope.forwarded(expr), 0) for name, expr in self._push.items()])

    def constants(self) -> str:
        return as_tuple([self._scope.code(expr) for expr in self._constants.values()])

    def loop(self) -> str:
        """The push constant that counts, and how many times the launch runs."""
        ((counter, times),) = self._launch.loop.items()
        return f"{literal(counter)}, {self._scope.code(times)}"

    def workgroup(self) -> object:
        size = self._kernel.workgroup
        return self._scope.code(self._constants[size]) if size in self._constants else size

    def shape(self) -> str:
        """That of what a map writes."""
        return "".join(f"{self._scope.code(target, ATOM)}.shape" for target in self._targets[:1])

    def _spread(self, name: str, code: str, filler: int | None) -> str:
        return f"*fn.padded({code}, {self._kernel.lists[name]}, {filler})" if name in self._kernel.lists else code

    def _arguments(self, kind: str, declared: Iterable[Text], given: Mapping[Text, Expr]) -> dict[str, Expr]:
        """A value for each declared name: the launch's, or else the op's value or the plan's field of that name."""
        scope, kernel, where = self._scope, self._kernel, self._launch.kernel.where
        fields = {field for one in scope.kinds for field in one.fields if kind != "binding"}
        values: dict[str, Expr] = {}
        for name in declared:
            if name in given or name in scope.known_names():
                values[name] = given.get(name, Expr(name, ast.Name(name), where))
            elif field := next((field for field in (name, name.lower()) if field in fields), None):
                values[name] = Expr(f"plan.{field}", ast.Attribute(ast.Name("plan"), field), where)
            else:
                values[name] = Expr("None", ast.Constant(None), where)
                message = f"kernel '{kernel.name}' declares the {kind} '{name}' at {name.where}"
                scope.problems.add(where, f"{message}, but the launch gives none and the op has no value of that name")
        for name in given.keys() - values.keys():
            hint = suggest(name, values)
            scope.problems.add(name.where, f"kernel '{kernel.name}' ({kernel.name.where}) has no {kind} '{name}'{hint}")
        return values

    def _check(self) -> None:
        op, launch, kernel, problems = self._scope.op, self._launch, self._kernel, self._scope.problems
        read = {self._bound[binding.name].name for binding in kernel.bindings if binding.access == "read"}
        for binding in kernel.bindings:
            expr = self._bound[binding.name]
            constant = isinstance(expr.tree, ast.Constant) and expr.tree.value is not None
            listed = binding.name in kernel.lists
            if constant or any(expr.name == attribute.name for attribute in op.attributes):
                problems.add(expr.where, f"the binding '{binding.name}' takes a tensor, which {expr.text} is not")
            elif any(expr.name == one.name and one.list != listed for one in op.inputs):
                problems.add(expr.where, f"the binding '{binding.name}' takes {'a' if listed else 'no'} list")
            elif binding.access != "read" and expr.name and expr.name in read:
                problems.add(expr.where, f"'{expr.name}' is bound twice; use one read_write binding")
        for name in launch.loop:
            if kernel.map or kernel.product or op.hooks:
                problems.add(name.where, "only a launch with 'threads' or 'groups', in an op without hooks, can loop")
            elif name in launch.push or name in kernel.lists or kernel.push.get(name, "u32") != "u32":
                problems.add(name.where, f"'{name}' counts the loop, so it must be one u32 that 'push' leaves out")
        sizes = [size for size in (launch.threads, launch.groups) if size]
        for size in sizes:
            if isinstance(size.tree, ast.BinOp) and isinstance(size.tree.op, ast.Div):
                problems.add(size.where, "a launch's size is an integer; use // or ceil_div")
        if len(sizes) != (not (kind := "map" if kernel.map else "product" * bool(kernel.product))):
            wanted = f"neither 'threads' nor 'groups': it is a {kind}" if kind else "either 'threads' or 'groups'"
            problems.add(launch.kernel.where, f"a launch of '{kernel.name}' gives {wanted}")


def _written(scope: Scope, kernel: Kernel, target: Expr) -> set[str]:
    """The tensors that a writable binding's expression can stand for."""
    op = scope.op
    lets = {str(name): expr for table in (op.lets, *(v.lets for v in op.variants)) for name, expr in table.items()}
    tree, names = target.tree, set[str]()
    branches = [tree.body, tree.orelse] if isinstance(tree, ast.IfExp) else [tree]
    for name in (branch.id for branch in branches if isinstance(branch, ast.Name)):
        for _ in lets:  # follow a let that only renames a tensor
            name = (lets[name].name if name in lets else None) or name
        if name in lets:
            names |= {name} if "scratch" in calls(lets[name].tree) else set()
            names |= set(lets[name].reads) & {output.name for output in op.outputs}
        elif name in op.arguments and name not in [one.name for one in op.mutated]:
            scope.problems.add(
                target.where, f"kernel '{kernel.name}' ({kernel.name.where}) writes '{name}', which is not mutated"
            )
        else:
            names.add(name)
    return names
