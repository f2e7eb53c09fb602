"""Plans an op's autograd record: what it must save, and the code of its backward pass."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import dataclass

from opwright.gen import signatures
from opwright.gen.expressions import Expr, as_tuple, callee_name, calls, is_none, literal
from opwright.gen.layout import fit
from opwright.gen.model import Gradient, Input, Op, Output
from opwright.gen.problems import Problems, Where
from opwright.gen.scope import Scope, World, reads
from opwright.gen.vocabulary import FUNCTIONS

_METADATA = {"shape": "()", "strides": "()", "ndim": "0", "dtype": "rt.float32"}  # with an absent tensor's value
_BASE_MEMBERS = ("op", "needs", "save", "attach", "accumulated", "backward", "recompute", "recomputes")


@dataclass(frozen=True)
class Record:
    name: str
    op: str
    parameters: tuple[str, ...]
    """The wrapper's values that the constructor takes."""
    constructor: list[str]
    backward: list[str]
    recompute: list[str]


class _BackwardScope(Scope):
    """Names of the forward pass resolve to the record's fields, and each use is noted."""

    def __init__(self, world: World, op: Op, problems: Problems, dims: Mapping[str, bool]) -> None:
        super().__init__(world, op, problems, [f"grad_{output.name}" for output in op.results])
        every: list[Input | Output] = [*op.inputs, *op.outputs]
        self.tensors = {str(tensor.name): tensor for tensor in every}
        self.types = {str(a.name): signatures.annotation(a, checked=True) for a in op.attributes}
        self.types |= {name: "tuple[int, ...]" if many else "int" for name, many in dims.items()}
        self.fields: dict[str, str] = {}
        """Each plain field, and its value in the constructor."""
        self.passed: set[str] = set()
        self.saved: dict[str, list[str]] = {}
        """Each saved tensor, and the conditions under which it is needed."""
        self.condition = ""
        for name in self.tensors:
            self.definitions[name] = lambda name=name: self._load(name)  # type: ignore[misc]
        for name, expr in op.lets.items():
            uses = reads(expr, op.lets)
            # A let that reads an optional input may be defined only when that input's gradient is wanted.
            late = uses & (self.ready | {one.name for one in op.inputs if one.optional})
            tensor = any(
                self._makes_tensor(e.tree) for n, e in op.lets.items() if n in (name, *uses) and e is not op.plan
            )
            if (late or tensor) and name not in op.replaced_lets and expr is not op.plan:
                self.define({name: expr})
            else:
                self.types[name] = "Any"

    def _makes_tensor(self, node: ast.expr) -> bool:
        match node:
            case ast.Name(id=name):
                return name in self.tensors
            case ast.Call(func=callee):
                called = callee_name(callee)
                plain = called in FUNCTIONS or called in self.world.schema.formulas
                return not plain or called in ("scratch", "table", "accumulated")
            case ast.IfExp(body=left, orelse=right) | ast.BinOp(left=left, right=right):
                return self._makes_tensor(left) or self._makes_tensor(right)
            case ast.UnaryOp(operand=inner) | ast.Subscript(value=inner):
                return self._makes_tensor(inner)
        return False

    def _load(self, name: str) -> str:
        if self.tensors[name].list:
            self.report(f"a gradient cannot read the list '{name}'; compute what it needs in a 'let'")
        self.saved.setdefault(name, []).append(self.condition)
        self.passed.add(name)
        return f"{member(name)}.get()"

    def _field(self, name: str, source: str, value: str) -> str:
        self.fields[name] = value
        self.passed.add(source)
        return member(name)

    def known_names(self) -> set[str]:
        return super().known_names() | self.types.keys()

    def value(self, name: str, where: Where | None = None) -> str:
        if name in self.op.lets and "scratch" in calls(self.op.lets[name].tree):  # type: ignore[index]
            self.report(f"a gradient cannot read the scratch tensor '{name}'; make it a hidden output")
        return self._field(name, name, name) if name in self.types else super().value(name, where)

    def index(self, name: str) -> int:
        names = [str(one.name) for one in self.op.differentiable]
        if name not in names:
            self.problems.unknown(self._where, "input with a gradient", name, names)
        return names.index(name) if name in names else 0

    def needs(self, name: str) -> str:
        return f"self.needs({self.index(name)})"

    def accumulated(self, name: str) -> str:
        return f"self.accumulated({self.index(name)})"

    def resolve(self, node: ast.expr) -> str | None:
        """A tensor's shape or dtype is kept without the tensor, in a field that no name of the schema can take."""
        match node:
            case ast.Attribute(value=ast.Name(id=name), attr=part) if name in self.tensors and part in _METADATA:
                return self._metadata(name, part, f"{name}.{part}", _METADATA[part])
            case ast.Call(func=ast.Name(id="numel"), args=[ast.Name(id=name)]) if name in self.tensors:
                return self._metadata(name, "numel", f"{name}.numel()", "0")
            case ast.Compare(left=ast.Name(id=name), ops=[test], comparators=[other]) if is_none(other):
                if name in self.tensors and name not in self.ready:
                    word = "lacks" if isinstance(test, ast.Is | ast.Eq) else "has"
                    return self._field(f"_{word}_{name}", name, f"{name} is {'not ' * (word == 'has')}None")
        return super().resolve(node)

    def _metadata(self, name: str, part: str, code: str, absent: str) -> str:
        optional = signatures.annotation(self.tensors[name]).endswith("None")
        return self._field(f"_{name}_{part}", name, code + f" if {name} is not None else {absent}" * optional)


def member(name: str) -> str:
    return f"self.{name}{'_' * (name in _BASE_MEMBERS)}"


def plan_record(world: World, op: Op, problems: Problems, dims: Mapping[str, bool]) -> Record:
    scope = _BackwardScope(world, op, problems, dims)
    _write_backward(scope)
    backward, scope.lines = [*scope.import_lines(), *scope.lines], []
    if op.recompute:
        scope.condition, scope.ready = "recomputes", set()
        arguments = [f"{name}={scope.value(name)}" for name in op.arguments]
        scope.add(f"return ops.{op.name}({', '.join(arguments)})")
    edges = [str(one.name) for one in op.differentiable]
    types = {name: signatures.annotation(tensor, checked=True) for name, tensor in scope.tensors.items()} | scope.types
    # mypy cannot follow a test for None from the constructor to the backward pass.
    types |= {name: "Any" for name in scope.saved if types[name].endswith("None")}
    names = [name for name in types if name in scope.passed or name in edges]
    typed = [f"{name}: {types[name]}" for name in names] + ["recomputes: bool"] * bool(op.recompute)
    constructor = [f"super().__init__({', '.join('*' * one.list + one.name for one in op.differentiable)})"]
    constructor += ["self.recomputes = recomputes"] * bool(op.recompute)
    for name, conditions in sorted(scope.saved.items()):
        # An output is kept detached, or the record and its output would keep each other alive.
        value = f"{name}.detach()" if scope.tensors[name] in op.results else name
        needed = "" if "" in conditions else f", {' or '.join(dict.fromkeys(conditions))}"
        constructor.append(f"{member(name)} = self.save({literal(name)}, {value}{needed})")
    constructor += [f"{member(name)} = {value}" for name, value in sorted(scope.fields.items())]
    return Record(
        name=f"{op.title}Backward",
        op=op.name,
        parameters=tuple(names),
        constructor=fit([f"def __init__(self, {', '.join(typed)}) -> None:", *(f"    {x}" for x in constructor)], 4),
        backward=fit(backward, 8),
        recompute=fit(scope.lines, 8),
    )


def _write_backward(scope: _BackwardScope) -> None:
    op, inputs = scope.op, scope.op.differentiable
    grads = [f"grad_{output.name}" for output in op.results]
    gradients = [gradient for gradient in op.gradients if gradient.expr]
    gradients += [Gradient((x.name,), None) for x in inputs if all(x.name not in g.inputs for g in gradients)]
    order = {one.name: index for index, one in enumerate(inputs)}
    gradients = sorted((g for g in gradients if set(g.inputs) <= order.keys()), key=lambda g: order[g.inputs[0]])
    read = {name for gradient in gradients if gradient.expr for name in reads(gradient.expr, op.lets)}
    if read & set(grads):
        whole = op.results[0].list
        scope.add(f"{grads[0] if whole else as_tuple([name if name in read else '_' for name in grads])} = grads")
    if len(inputs) == 1 and gradients:  # the record exists, so this input needs its gradient
        code = _gradient(scope, gradients[0])
        scope.add(code if code.startswith("raise") else f"return {code if inputs[0].list else as_tuple([code])}")
        return
    for one in inputs:
        scope.add(f"d_{one.name}: Tensor | None = None")
    for gradient in gradients:
        scope.condition = " or ".join(scope.needs(name) for name in gradient.inputs)
        with scope.block(f"if {scope.condition}:"):
            code = _gradient(scope, gradient)
            scope.add(f"{', '.join(f'd_{name}' for name in gradient.inputs)} = {code}" if gradient.expr else code)
    scope.add(f"return {', '.join(f'd_{one.name}' for one in inputs)}")


def _gradient(scope: _BackwardScope, gradient: Gradient) -> str:
    expr: Expr | None = gradient.expr
    if expr is None:
        return f"raise rt.no_gradient({literal(scope.op.name)}, {literal(gradient.inputs[0])})"
    if isinstance(expr.tree, ast.Constant) and expr.tree.value is not None:
        scope.problems.add(expr.where, "a gradient is a tensor; null says that there is none")
    return scope.code(expr)
