"""Plans an op's wrapper: checks, outputs, launches, and the call that records it for autograd."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import dataclass

from opwright.gen import signatures, validation
from opwright.gen.expressions import calls, literal
from opwright.gen.launches import write_launches
from opwright.gen.layout import fit, without_strings
from opwright.gen.model import Input, Op, Output
from opwright.gen.planners import Planner
from opwright.gen.problems import Problems
from opwright.gen.records import Record, plan_record
from opwright.gen.scope import Scope, World
from opwright.gen.vocabulary import OPERATORS


@dataclass(frozen=True)
class Function:
    """Lines of code, each indented relative to its part."""

    head: list[str]
    doc: list[str]
    body: list[str]


@dataclass(frozen=True)
class Plan:
    """Everything that is generated for one op."""

    op: Op
    functions: list[Function]
    methods: list[Function]
    record: Record | None
    planner: Planner | None


def plan(world: World, op: Op, problems: Problems) -> Plan:
    scope = Scope(world, op, problems, op.arguments)
    scope.define(op.lets)
    variadic = f", {literal(signatures.variadic(op))}" if signatures.variadic(op) else ""
    with scope.block("if rt.observers and rt.unobserved():"):
        scope.add(f"return rt.observe({literal(op.name)}, ops.{op.name}, locals(){variadic})")
    opening, scope.lines = scope.lines, []
    dims = validation.write_checks(scope)
    _write_preparation(scope)
    if op.composite:
        _write_composite(scope)
    else:
        _write_outputs(scope)
    if op.launches or op.variants:
        write_launches(scope)
    record = _write_ending(scope, dims)
    _check_unused_lets(world, op, problems, scope)
    head = f"def {op.name}({', '.join(signatures.parameters(op))}) -> {signatures.returns(op)}:"
    body = [*opening, *scope.import_lines(), *scope.lines]
    wrapper = Function(fit([head], 0), signatures.docstring(op, 4), fit(body, 4))
    functions = [*_dynamic_checks(world, op, problems), *[_result_class(op)] * op.named, wrapper]
    return Plan(op, functions, _methods(world, op, problems), record, scope.planner)


def _result_class(op: Op) -> Function:
    fields = [f"{output.name}: {signatures.annotation(output)}" for output in op.results]
    return Function([f"class {op.result_class}(NamedTuple):"], [f'"""What `{op.name}` returns."""', ""], fields)


def _check_unused_lets(world: World, op: Op, problems: Problems, finished: Scope) -> None:
    """A let that nothing reads is never written out, but its mistakes are reported all the same."""
    lets = [*op.lets.items(), *(pair for variant in op.variants for pair in variant.lets.items())]
    known = [*finished.known_names(), *(name for name, _ in lets), *(f"grad_{y.name}" for y in op.results)]
    scope = Scope(world, op, problems, known)
    scope.dynamic.clear()
    scope.every_kind = False
    for _, expr in lets:
        if "accumulated" not in calls(expr.tree):
            scope.code(expr)


def _listed(inputs: tuple[Input, ...] | list[Input]) -> list[str]:
    return ["*" * one.list + one.name for one in inputs]


def _write_preparation(scope: Scope) -> None:
    op = scope.op
    if op.identity and op.inputs:
        with scope.block(f"if {scope.code(op.identity)}:"):
            scope.add(f"return {op.inputs[0].name}")
    if op.takes_out:
        with scope.block("if out is not None:"):
            scope.add(f"rt.check_out({', '.join([literal(op.name), 'out', *_listed(op.inputs)])})")
    # With gradients, what the op mutates is state that stays outside the graph.
    readers = [one for one in op.inputs if not one.mutated and not op.gradients]
    for one in op.mutated:
        scope.add(f"check.writable({', '.join([literal(op.name), literal(one.name), one.name, *_listed(readers)])})")
    if op.composite:
        return
    for one in op.inputs:
        code = (
            str(one.name)
            if one.strided
            else f"tuple(map(rt.dense, {one.name}))"
            if one.list
            else f"rt.dense({one.name})"
        )
        if op.mutated and not one.mutated and not one.list:
            code = f"rt.unalias({', '.join([code, *_listed(op.mutated)])})"
        if one.mutated and not one.strided:
            scope.add(f"given_{one.name} = {one.name}")
        if code != one.name:
            scope.add(f"{one.name} = {f'None if {one.name} is None else ' * one.optional}{code}")


def _write_composite(scope: Scope) -> None:
    op = scope.op
    assert op.composite is not None
    call = scope.code(op.composite)
    if f"ops.{op.name}(" in without_strings(call):
        scope.problems.add(
            op.composite.where, f"it calls itself; builtin.{op.name}(...) calls opwright's op of that name"
        )
    statement = f"{', '.join(output.name for output in op.outputs)} = {call}" if op.outputs else call
    if op.gradients:
        with scope.block("with rt.no_grad():"):
            scope.add(statement)
    else:
        scope.add(statement)
    scope.ready |= {output.name for output in op.outputs}


def _write_outputs(scope: Scope) -> None:
    for output in scope.op.outputs:
        scope.definitions[output.name] = lambda output=output: _allocation(scope, output)  # type: ignore[misc]
    for output in scope.op.outputs:
        scope.value(output.name)


def _allocation(scope: Scope, output: Output) -> str:
    shape = scope.code(output.shape) if output.shape else "()"
    if view := output.view:
        offset = f", {scope.code(view.offset)}" if view.offset else ""
        return f"rt.view(Tensor, {scope.value(view.of, view.of.where)}, {shape}, {scope.code(view.strides)}{offset})"
    if output.dtype and isinstance(output.dtype.tree, ast.Constant):
        scope.problems.add(output.dtype.where, "a dtype is written as a name, such as float32 or x.dtype")
    layout = f"{shape}, {scope.code(output.dtype) if output.dtype else ''}"
    if scope.op.takes_out and not output.hidden:
        return f"rt.destination({', '.join(['Tensor', 'out', layout, *_listed(scope.op.inputs)])})"
    return f"rt.empty(Tensor, {layout})" + (f" if {scope.code(output.when, 2)} else None" if output.when else "")


def _write_ending(scope: Scope, dims: Mapping[str, bool]) -> Record | None:
    op = scope.op
    for one in () if op.composite else op.mutated:
        scope.add(f"rt.written({'given_' * (not one.strided)}{one.name}, {one.name})")
    if op.takes_out:
        with scope.block("if out is not None:"):
            scope.add(f"return rt.deliver({literal(op.name)}, out, {op.results[0].name})")
    for output in op.results:
        if output.requires_grad:
            scope.add(f"{output.name}.requires_grad_({scope.code(output.requires_grad)})")
    record = plan_record(scope.world, op, scope.problems, dims) if op.differentiable and op.results else None
    if record is not None:
        with scope.block(f"if rt.needs_grad({', '.join(_listed(op.differentiable))}):"):
            if op.composite and not op.results[0].list:  # it may have returned one of its inputs
                for output in op.results:
                    scope.add(f"{output.name} = {output.name}.detach()")
            values = [scope.value(name) for name in record.parameters]
            values += [scope.code(op.recompute)] if op.recompute else []
            results = ", ".join("*" * output.list + output.name for output in op.results)
            scope.add(f"records.{record.name}({', '.join(values)}).attach({results})")
    given = ["given_" * (not one.strided and not op.composite) + one.name for one in op.mutated[:1]]
    returned = ", ".join([output.name for output in op.results] or given)
    scope.add(f"return {op.result_class}({returned})" if op.named else f"return {returned}")
    return record


def _dynamic_checks(world: World, op: Op, problems: Problems) -> list[Function]:
    functions = []
    for attribute in op.attributes:
        if attribute.dynamic:
            scope = Scope(world, op, problems, [attribute.name])
            validation.write_dynamic_check(scope, attribute)
            name, kind = validation.dynamic_check_name(op, attribute), attribute.type
            functions.append(
                Function(fit([f"def {name}({attribute.name}: {kind}) -> {kind}:"], 0), [], fit(scope.lines, 4))
            )
    return functions


def _methods(world: World, op: Op, problems: Problems) -> list[Function]:
    methods = []
    if op.method:
        listed = ", ".join(["self", *signatures.parameters(op)[1:]])
        head = f"def {op.name}({listed}) -> {signatures.returns(op, 'ops.')}:"
        call = f"return ops.{op.name}({', '.join(['self', *signatures.forwarding(op)[1:]])})"
        methods.append(Function(fit([head], 4), signatures.docstring(op, 8, full=False), fit([call], 8)))
    for name, expr in op.operators.items():
        parameters = OPERATORS.get(name, ())
        scope = Scope(world, op, problems, ["self", *(parameter for parameter, _ in parameters)])
        scope.dynamic.clear()
        returns = "None" if name == "__setitem__" else "Tensor"
        if name in ("__eq__", "__ne__"):  # so that `tensor == None` is False, as for any object
            returns = "Any"
            with scope.block("if not check.is_operand(other):"):
                scope.add("return NotImplemented")
        scope.add("return " * (returns != "None") + scope.code(expr))
        heads = ["@property"] * (name not in OPERATORS)
        heads.append(f"def {name}({', '.join(['self', *map(': '.join, parameters)])}) -> {returns}:")
        methods.append(Function(heads, [], fit([*scope.import_lines(), *scope.lines], 8)))
    return methods
