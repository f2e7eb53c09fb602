"""Resolves the names in an op's gradients, and so finds what its autograd record must save."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Mapping

from opwright.gen import signatures
from opwright.gen.expressions import as_tuple, callee_name, calls, is_none
from opwright.gen.model import Gradient, Input, Op, Output
from opwright.gen.problems import Problems, Where
from opwright.gen.scope import Scope, World, reads
from opwright.gen.vocabulary import FUNCTIONS

_METADATA = {"shape": "()", "strides": "()", "ndim": "0", "dtype": "rt.float32"}  # with an absent tensor's value
_BASE_MEMBERS = (
    *("op", "needs", "save", "attach", "tie", "tie_all", "accumulated"),
    *("backward", "recompute", "recomputes", "preserves"),
)


class RecordScope(Scope):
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
            self.definitions[name] = functools.partial(self._load, name)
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
        order = {one.name: index for index, one in enumerate(op.differentiable)}
        given = [gradient for gradient in op.gradients if gradient.expr and set(gradient.inputs) <= order.keys()]
        missing = [Gradient((name,), None) for name in order if all(name not in one.inputs for one in given)]
        self.gradients = sorted(given + missing, key=lambda gradient: order[gradient.inputs[0]])
        """In the inputs' order. One with no expression raises."""

    @property
    def unpacked(self) -> str:
        """What `grads` is assigned to, if any of it is read."""
        read = {name for gradient in self.gradients if gradient.expr for name in reads(gradient.expr, self.op.lets)}
        names = [f"grad_{y.name}" if f"grad_{y.name}" in read else "_" for y in self.op.results]
        return "" if set(names) == {"_"} else names[0] if self.op.results[0].list else as_tuple(names)

    @property
    def parameters(self) -> dict[str, str]:
        """The wrapper's values that the constructor takes, with their types. Known once the record is rendered."""
        types = {name: signatures.annotation(tensor, checked=True) for name, tensor in self.tensors.items()}
        # mypy cannot follow a test for None from the constructor to the backward pass.
        types |= self.types | {name: "Any" for name in self.saved if types[name].endswith("None")}
        taken = self.passed | {one.name for one in self.op.differentiable}
        return {name: kind for name, kind in types.items() if name in taken}

    def member(self, name: str) -> str:
        return f"self.{name}{'_' * (name in _BASE_MEMBERS)}"

    def wanted(self, gradient: Gradient) -> str:
        return " or ".join(map(self.needs, gradient.inputs))

    def only_if(self, condition: str, caller: Callable[[], str]) -> str:
        """Render a block whose tensors are saved only under this condition."""
        self.condition = condition
        return self.block(caller)

    def keywords(self) -> list[str]:
        """The op's arguments, to call it again in a method of its own."""
        self.ready = set()
        return [f"{name}={self.value(name)}" for name in self.op.arguments]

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
        return f"{self.member(name)}.get()"

    def _field(self, name: str, source: str, value: str) -> str:
        self.fields[name] = value
        self.passed.add(source)
        return self.member(name)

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
