"""What `wrapper.j2` asks of an op's entry, beyond its expressions."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator

from opwright.gen.dimensions import Dimensions
from opwright.gen.expressions import as_tuple, calls, literal
from opwright.gen.launches import Call
from opwright.gen.layout import without_strings
from opwright.gen.model import Launch, Op, Output, Overload, Variant, spread
from opwright.gen.problems import Problems
from opwright.gen.records import RecordScope
from opwright.gen.scope import Scope, World, reads


class WrapperScope(Scope):
    def __init__(self, world: World, op: Op, problems: Problems) -> None:
        super().__init__(world, op, problems, op.arguments)
        dimensions = Dimensions(op)
        self.define(op.lets)
        self.definitions |= {name: code.__str__ for name, code in dimensions.code.items()}
        own = [rule for rule in op.rules if self.dynamic.isdisjoint(rule.require.reads)]
        self.rules = [*dimensions.early, *own]
        self.late_rules = dimensions.late
        self.record = RecordScope(world, op, problems, dimensions.many) if op.differentiable and op.results else None
        tables = [set(variant.lets) for variant in op.variants]
        scratch = {name for name, expr in op.lets.items() if "scratch" in calls(expr.tree)}
        self.shared_lets = sorted({*op.replaced_lets, *scratch, *(set.intersection(*tables) if tables else ())})
        """What every variant computes, because the op's own launches may read it."""
        self._computed: list[set[str]] = []
        self._written: dict[str, set[str]] = {"": set(), **{variant.name: set() for variant in op.variants}}
        self._variant = ""

    def function(self, *parameters: str) -> Scope:
        """The scope of another function of the op: an operator, or the check of a dynamic attribute."""
        scope = Scope(self.world, self.op, self.problems, parameters)
        scope.dynamic.clear()
        return scope

    def overload(self, overload: Overload) -> str:
        call = self.code(overload.call)
        return f"{call[:-1]}, out=out)" if self.op.takes_out and overload.target and overload.target.takes_out else call

    def composite(self) -> str:
        op = self.op
        assert op.composite is not None
        call = self.code(op.composite)
        if f"ops.{op.name}(" in without_strings(call):
            message = f"it calls itself; builtin.{op.name}(...) calls opwright's op of that name"
            self.problems.add(op.composite.where, message)
        self.ready |= {output.name for output in op.outputs}
        return call

    def allocate_outputs(self) -> str:
        """Outputs are defined as lets are, since one's shape may read another."""
        self.definitions |= {output.name: functools.partial(self._allocation, output) for output in self.op.outputs}
        return self.compute(*(output.name for output in self.op.outputs))

    def _allocation(self, output: Output) -> str:
        shape = self.code(output.shape) if output.shape else "()"
        if view := output.view:
            offset = f", {self.code(view.offset)}" if view.offset else ""
            return f"rt.view(Tensor, {self.value(view.of, view.of.where)}, {shape}, {self.code(view.strides)}{offset})"
        layout = f"{shape}, {self.code(output.dtype) if output.dtype else ''}"
        if self.op.takes_out and not output.hidden:
            return f"rt.destination({', '.join(['Tensor', 'out', layout, *spread(self.op.inputs)])})"
        return f"rt.empty(Tensor, {layout})" + (f" if {self.code(output.when, 2)} else None" if output.when else "")

    def variant_tests(self) -> list[str]:
        """The condition of each variant but the last."""
        op = self.op
        if op.plan and op.variants:
            self.value("plan")
        tests = [self._test(variant) for variant in op.variants[:-1]]
        conditions = [expr for variant in op.variants for expr in (variant.needs, variant.when, op.plan) if expr]
        early = self.ready.union(*(reads(expr, op.lets) for expr in conditions))
        for name in (name for name in op.replaced_lets if name in early):
            self.problems.add(name.where, f"a variant cannot replace '{name}', which is used before one is chosen")
        self.values(self._common_lets())
        return tests

    def _common_lets(self) -> list[str]:
        """The op's lets that every variant is sure to pass to a kernel, so that they need be written only once."""
        op = self.op
        own = {name for variant in op.variants for name in variant.lets}
        lets = {str(name) for name, expr in op.lets.items() if own.isdisjoint({name, *reads(expr, op.lets)})}
        passed = []
        for variant in op.variants:
            with self._inside(variant):
                certain = [call for launch, call in self.calls(variant.launches) if not launch.when]
                passed.append([name for call in certain for name in call.names if name in lets])
        return [name for names in passed[:1] for name in names if all(name in other for other in passed)]

    def _test(self, variant: Variant) -> str:
        if self.op.plan:
            kinds = [self.world.spell(kind) for kind in self.kinds if kind.variant == variant.name]
            return f"isinstance(plan, {kinds[0] if len(kinds) == 1 else as_tuple(kinds)})"
        preferred = self.code(variant.when) if variant.when else "True"
        choice = f"rt.choose({literal(self.op.name)}, {literal(variant.name)}, {preferred})"
        return f"{self.code(variant.needs, 3)} and {choice}" if variant.needs else choice

    @contextlib.contextmanager
    def _inside(self, variant: Variant) -> Iterator[None]:
        with self.forgetting():
            self.define(variant.lets)
            self.kinds, self._variant = [kind for kind in self.kinds if kind.variant == variant.name], variant.name
            yield
        self._variant = ""

    def variant(self, variant: Variant, caller: Callable[[], str]) -> str:
        """Render a variant's branch, with its lets and kinds. What every branch computes stays known."""
        with self._inside(variant):
            body = caller()
            self._computed.append(self.ready - (variant.lets.keys() - set(self.shared_lets)))
        if variant is self.op.variants[-1]:
            self.ready |= set.intersection(*self._computed)
        return body if body.strip() or len(self.op.variants) == 1 else "        pass\n"

    def calls(self, launches: Iterable[Launch]) -> Iterator[tuple[Launch, Call]]:
        schema = self.world.schema
        for launch in launches:
            if launch.kernel in schema.kernel_by_name:
                call = Call(self, launch, schema.kernel_by_name[launch.kernel])
                self._written[self._variant] |= call.written
                yield launch, call
                continue
            self._written[""] |= {output.name for output in self.op.outputs}
            if launch.kernel not in schema.broken:
                self.problems.unknown(launch.kernel.where, "kernel", launch.kernel, schema.kernel_by_name)

    def check_the_rest(self) -> None:
        """Once the wrapper is rendered: outputs that nothing wrote, and mistakes in lets that nothing read."""
        op = self.op
        paths = [self._written[variant.name] | self._written[""] for variant in op.variants] or [self._written[""]]
        for output in op.outputs if op.launches or op.variants else ():
            if any(output.name not in written for written in paths):
                self.problems.add(output.name.where, f"no launch writes the output '{output.name}'")
        lets = [pair for table in (op.lets, *(variant.lets for variant in op.variants)) for pair in table.items()]
        scope = self.function(*self.known_names(), *dict(lets), *(f"grad_{output.name}" for output in op.results))
        scope.every_kind = False
        for _, expr in lets:
            if "accumulated" not in calls(expr.tree):
                scope.code(expr)
