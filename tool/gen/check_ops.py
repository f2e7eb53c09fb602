"""Checks that each op's entry holds together. Names inside expressions are resolved as code is written."""

from __future__ import annotations

import ast
import json
import keyword
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from opwright.gen.expressions import calls
from opwright.gen.jsontext import Text
from opwright.gen.model import Attribute, Input, Op, Schema
from opwright.gen.planners import Planner, PlannerError, Planners
from opwright.gen.problems import Problems, suggest
from opwright.gen.project import Project
from opwright.gen.vocabulary import CONSTANTS, FUNCTIONS, IMPURE, OPERATORS, RESERVED


def _integers(value: Any) -> bool:
    return type(value) is int or (isinstance(value, list) and all(type(item) is int for item in value))


def _reals(value: Any) -> bool:
    return all(type(item) in (int, float) for item in (value if isinstance(value, list) else [value]))


_FITS: dict[str, Callable[[Any], bool]] = {
    "int": lambda value: type(value) is int,
    "dim": lambda value: type(value) is int,
    "float": lambda value: type(value) in (int, float),
    "number": lambda value: type(value) in (int, float, bool),
    "bool": lambda value: type(value) is bool,
    "ints": _integers,
    "dims": _integers,
    "floats": _reals,
    "choice": lambda value: isinstance(value, str),
    "dtype": lambda value: isinstance(value, str) and value in CONSTANTS,
    "device": lambda value: False,
    "generator": lambda value: False,
    "index": lambda value: False,
    "unsupported": lambda value: not isinstance(value, list),
}


def check_ops(schema: Schema, project: Project, problems: Problems) -> None:
    claimed: dict[tuple[str, str], Text] = {}
    for op in schema.ops:
        sink = problems.about("op", op.name)
        names = [name for function in op.functions for name in (function.name, *function.aliases)]
        claims = [*(("name", name) for name in names), *(("operator", name) for name in op.operators)]
        for kind, name in claims + ([("role", op.role)] if op.role else []):
            if (kind, name) in claimed:
                sink.add(name.where, f"the {kind} '{name}' is already taken at {claimed[kind, name].where}")
            claimed.setdefault((kind, name), name)
        if not project.built_in and (op.method or op.operators or op.role or op.hooks):
            sink.add(op.name.where, "methods, operators, roles and hooks belong to opwright's own ops")
        for check in (_names, _dimensions, _signature, _attributes, _body, _writes, _variants, _gradients, _cases):
            check(op, sink)
    for index, formula in enumerate(schema.formulas.values()):
        sink = problems.about("formula", formula.name)
        names = [formula.name, *formula.parameters, *formula.lets]
        for at, name in enumerate(names):
            if name in RESERVED or name in (names[:at] if at else (*FUNCTIONS, *schema.op_by_name)):
                sink.add(name.where, f"the name '{name}' is taken; choose another")
        allowed = {*list(schema.formulas)[:index], *FUNCTIONS} - set(IMPURE)
        for expr in (*formula.lets.values(), formula.result):
            for called in set(calls(expr.tree)) - allowed:
                sink.add(expr.where, f"a formula calls only plain functions and earlier formulas, not '{called}'")


def _names(op: Op, problems: Problems) -> None:
    own = [*(x.name for x in op.inputs), *(x.name for x in op.attributes), *(x.name for x in op.outputs), *op.lets]
    dims = [(dim.expr.name, dim.expr.where) for one in op.inputs for dim in one.shape or () if dim.expr.name]
    variant_lets = [name for variant in op.variants for name in variant.lets]
    devices = {attribute.name for attribute in op.attributes if attribute.type == "device"} & {"device"}
    for name, where in [*((name, name.where) for name in (op.name, *op.aliases, *own, *variant_lets)), *dims]:
        if name in RESERVED and name not in devices:
            cause = "a Python keyword" if keyword.iskeyword(name) else "a name that generated code uses"
            problems.add(where, f"'{name}' is {cause}; choose another")
    for index, name in enumerate((*own, *(name for name in variant_lets if name not in op.lets))):
        if name in own[:index]:
            problems.add(name.where, f"'{name}' is already defined at {own[own.index(name)].where}")
    derived = {f"grad_{output.name}" for output in op.results if op.differentiable} | {"recomputes"}
    for tensor in (*(x.name for x in op.inputs), *(x.name for x in op.outputs)):
        derived |= {f"{word}_{tensor}" for word in ("d", "given", "needs")}
    for name in own:
        if name in derived:
            problems.add(name.where, f"'{name}' is a name that generated code uses for this op; choose another")
    for output in op.entry.get("outputs", ()):
        if output.get("like") in [attribute.name for attribute in op.attributes]:
            problems.add(output["like"].where, "'like' names a tensor, not an attribute")
    for name in op.operators:
        if name not in OPERATORS and name.startswith("_"):
            problems.unknown(name.where, "operator", name, OPERATORS)
    if op.method and not (op.inputs and op.positional[:1] == (op.inputs[0].name,) and not op.inputs[0].list):
        problems.add(op.entry.where / "method", "a method's first argument must be a tensor")


def _dimensions(op: Op, problems: Problems) -> None:
    """A misspelt dimension would bind a new name, and so switch its check off."""
    for one in op.inputs:
        for second in [dim for dim in one.shape or () if dim.many][1:2]:
            problems.add(second.expr.where, "a shape has at most one starred item")
    dims = [dim.expr for one in op.inputs for dim in one.shape or () if dim.expr.name]
    for index, dim in enumerate(dims):
        twins = [other.text for other in dims[:index] if other.text != dim.text and _misspelling(dim.text, other.text)]
        if twins and len(re.findall(rf"\b{dim.name}\b", json.dumps({**op.entry, "doc": ""}))) == 1:
            problems.add(dim.where, f"the dimension '{dim.name}' is used nowhere else; did you mean '{twins[0]}'?")


def _misspelling(a: str, b: str) -> bool:
    """Letters swapped, or one added or dropped."""
    short, long = sorted((a, b), key=len)
    dropped = any(long[:i] + long[i + 1 :] == short and long[i].isalpha() for i in range(len(long)))
    return len(short) > 3 and (sorted(a) == sorted(b) or dropped)


def _signature(op: Op, problems: Problems) -> None:
    for index, name in enumerate(op.signature):
        if name != "*" and name not in op.arguments:
            problems.unknown(name.where, "argument", name, op.arguments)
        elif name in op.signature[:index]:
            problems.add(name.where, f"the signature lists '{name}' twice")
    for missing in op.arguments.keys() - set(op.signature) if op.signature else ():
        problems.add(op.signature[0].where, f"the signature leaves out '{missing}'")
    defaults = False
    for argument in (op.arguments[name] for name in op.positional if name in op.arguments):
        if defaults and not argument.has_default:
            problems.add(
                argument.name.where, f"'{argument.name}' has no default but follows one that has; see 'signature'"
            )
        defaults |= argument.has_default
    for one in op.inputs:
        if (one.list and (one.optional or one.scalar or one.shape)) or (one.scalar and one.mutated):
            problems.add(one.name.where, "a list is not optional or scalar and has no shape; a scalar is not mutated")
        if one.variadic and not (one.list and op.positional[-1:] == (one.name,)):
            problems.add(one.name.where, "a variadic input must be a list, and the last positional argument")


def _attributes(op: Op, problems: Problems) -> None:
    for attribute in op.attributes:
        if fault := _attribute_fault(op, attribute):
            problems.add(attribute.name.where, f"attribute '{attribute.name}' {fault}")
    dynamic = {attribute.name for attribute in op.attributes if attribute.dynamic}
    for rule in op.rules:
        names = set(rule.require.reads)
        if names & dynamic and len(names) > 1:
            problems.add(rule.require.where, "a rule on a dynamic attribute may read nothing else")


def _attribute_fault(op: Op, attribute: Attribute) -> str:
    worded = bool(attribute.choices) and isinstance(attribute.default, str)
    if attribute.default is not None and not worded and not _FITS[attribute.type](attribute.default):
        return f"has type {attribute.type}, which its default {attribute.default!r} is not"
    if (attribute.type == "choice") != bool(attribute.choices) and (attribute.type != "ints" or attribute.variadic):
        return "needs 'choices' if its type is choice; only ints that are not variadic may also have them"
    if worded and attribute.default not in attribute.choices:
        return "has a default that is not among its choices"
    if (attribute.type in ("dim", "dims")) != (attribute.rank is not None):
        return "needs 'rank' if, and only if, its type is dim or dims"
    if attribute.type == "unsupported" and not attribute.has_default:
        return "is unsupported, so it needs a default"
    if attribute.type == "generator" and not attribute.optional:
        return "is a generator, so it needs a default of null"
    if attribute.dynamic and (attribute.type not in ("int", "float") or attribute.optional):
        return "is dynamic, so it must be an int or a float that is never None"
    if attribute.variadic and (attribute.type not in ("ints", "dims") or op.positional[-1:] != (attribute.name,)):
        return "is variadic, so it must be the last positional argument, of type ints or dims"
    return ""


def _body(op: Op, problems: Problems) -> None:
    views = [output for output in op.outputs if output.view]
    if bool(op.launches or op.variants) + bool(op.composite) + bool(views) != 1:
        problems.add(op.name.where, "an op needs exactly one of: launches, a composite, or outputs that are views")
    if not op.results and not op.mutated:
        problems.add(op.name.where, "an op needs an output or a mutated input")
    for output in op.outputs:
        if not op.composite and (output.shape is None or (output.dtype is None and not output.view)):
            problems.add(output.name.where, f"output '{output.name}' needs 'like', or 'shape' and 'dtype'")
        if output.dtype and isinstance(output.dtype.tree, ast.Constant):
            problems.add(output.dtype.where, "a dtype is written as a name, such as float32 or x.dtype")
        if output.list and not (op.composite and len(op.outputs) == 1):
            problems.add(output.name.where, "a list output must be the only output of a composite")
        if output.item and (len(op.results) != 1 or output.hidden or output.list or output.when):
            problems.add(output.name.where, "an item must be the only result, and one tensor")
    if op.named and len(op.results) < 2:
        problems.add(op.entry.where / "named", "'named' needs an op with several results")
    if op.identity and not (op.inputs and len(op.results) == 1):
        problems.add(op.identity.where, "'identity' returns the first input, so the op needs one, and one output")


def _writes(op: Op, problems: Problems) -> None:
    if op.in_graph and (not op.inputs or op.mutated != op.inputs[:1] or op.outputs or op.inputs[0].list):
        problems.add(op.name.where, "'in_graph' needs an op that mutates its first input alone, and has no outputs")
    elif op.in_graph and op.inputs[0].optional:
        problems.add(op.name.where, "'in_graph' writes into the first input, so that cannot be optional")
    if op.in_graph is True and not op.composite:
        problems.add(op.name.where, "a kernel's write has no gradient, so 'in_graph' must be the input's new value")
    if op.preserves and not op.differentiable:
        problems.add(op.name.where, "'preserves' is about what the op's gradients read, and it has none")
    if not op.in_place:
        return
    where = op.entry["in_place"].where if isinstance(op.in_place, Text) else op.name.where
    first = op.inputs[0] if op.inputs else None
    if first is None or op.positional[:1] != (first.name,) or first.list or first.optional:
        problems.add(where, "'in_place' writes into the first argument, which must be a tensor")
    if op.mutated or len(op.results) != 1 or op.results[0].list or op.results[0].when:
        problems.add(where, "'in_place' needs an op that returns one tensor and mutates none")
    if isinstance(op.in_place, Text):
        switches = [one.name for one in op.attributes if one.type == "bool" and one.default is False]
        if op.in_place not in switches:
            problems.unknown(where, "bool attribute that is false by default", op.in_place, switches)
        for case in (case for case in op.entry.get("samples", ()) if case.get(op.in_place)):
            problems.add(case.where, f"a sample cannot set '{op.in_place}', since the checks use its inputs again")


def _variants(op: Op, problems: Problems) -> None:
    if op.plan and "plan" in op.entry.get("let", ()):
        problems.add(op.plan.where, "an op with a plan cannot also have a let named 'plan'")
    for index, variant in enumerate(op.variants):
        if variant.name in [other.name for other in op.variants[:index]]:
            problems.add(variant.name.where, f"there is already a variant '{variant.name}'")
        if op.plan:
            if condition := variant.needs or variant.when:
                problems.add(condition.where, "the plan chooses the variant, so it has no 'when' or 'needs'")
        elif bool(variant.needs or variant.when) == (index == len(op.variants) - 1):
            problems.add(variant.name.where, "every variant but the last needs 'when' or 'needs'; the last has neither")


def find_planner(op: Op, planners: Planners, problems: Problems) -> Planner | None:
    """The op's planner. Its call must fit it, each of its kinds must have a variant, and each variant a kind."""
    assert op.plan is not None
    where, call = op.plan.where, op.plan.tree
    try:
        planner = planners.find(op.plan)
    except PlannerError as error:
        problems.add(where, str(error))
        return None
    assert isinstance(call, ast.Call)
    known = planner.parameters
    given = [*known[: len(call.args)], *(str(word.arg) for word in call.keywords)]
    for word in set(given) - set(known):
        problems.unknown(where, f"parameter of {planner.name}", word, known)
    wrong = len(call.args) > len(known) or len(set(given)) < len(given) or set(known[: planner.required]) - set(given)
    if wrong and not any(isinstance(argument, ast.Starred) for argument in call.args):
        problems.add(where, f"the planner '{planner.name}' takes ({', '.join(known)})")
    names, offered = [str(variant.name) for variant in op.variants], [kind.variant for kind in planner.kinds]
    for kind in planner.kinds if names else ():
        if kind.variant not in names:
            hint = suggest(kind.variant, names)
            problems.add(where, f"the kind {kind.name} runs as the variant '{kind.variant}', which the op lacks{hint}")
            continue
        for base in planner.kinds:  # isinstance would take it for its base
            if (base.module, base.name) in kind.bases and base.variant in names[: names.index(kind.variant)]:
                remedy = f"'{kind.variant}' must come before '{base.variant}'"
                problems.add(where, f"{kind.name} derives from {base.name}, so {remedy}")
    for name in (variant.name for variant in op.variants if variant.name not in offered):
        problems.add(name.where, f"no kind of candidate runs as the variant '{name}'{suggest(name, offered)}")
    return planner


def _gradients(op: Op, problems: Problems) -> None:
    inputs, seen = {one.name: one for one in op.inputs}, set()
    for name in (name for gradient in op.gradients for name in gradient.inputs):
        if name not in inputs:
            problems.unknown(name.where, "input", name, inputs)
        elif inputs[name].mutated:
            problems.add(name.where, f"'{name}' is mutated, so it has no gradient")
        elif name in seen or not inputs[name].may_be_float:
            problems.add(name.where, f"'{name}' must be a float input with no other gradient")
        seen.add(name)
    for expr in (gradient.expr for gradient in op.gradients):
        if expr and isinstance(expr.tree, ast.Constant) and expr.tree.value is not None:
            problems.add(expr.where, "a gradient is a tensor; null says that there is none")
    for name, output in op.straight_through.items():
        if name not in inputs:
            problems.unknown(name.where, "input", name, inputs)
        elif output not in (results := [one.name for one in op.results]):
            problems.unknown(output.where, "output", output, results)
    if op.gradients and not op.results:
        problems.add(op.entry.where / "gradients", "an op with no results has no gradients")
    if len(op.differentiable) > 1 and any(one.list for one in op.differentiable):
        problems.add(op.name.where, "a list input must be the only one with a gradient")
    if op.differentiable and any(output.when for output in op.results):
        problems.add(op.name.where, "an op with gradients cannot return an output that has 'when'")
    if op.recompute and (len(op.results) != 1 or not op.differentiable or op.draws_key or op.mutated):
        problems.add(op.recompute.where, "'recompute' needs gradients, one output, and no random key or mutated input")


def _cases(op: Op, problems: Problems) -> None:
    for case in (*op.entry.get("samples", ()), *op.entry.get("rejects", ())):
        for name, fault in case_faults(op, case):
            problems.add(case.where / name if name in op.arguments else case.where.at_key(name), fault)


def case_faults(op: Op, case: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """What is wrong with the way that a call is written, by the argument's name."""
    for name in case:
        if name not in op.arguments and name not in ("$error", "$comment"):
            yield name, f"unknown argument {str(name)[:80]!r}{suggest(str(name), op.arguments)}"
    for name, one in op.arguments.items():
        if name not in case and not one.has_default:
            yield name, f"this case gives no '{name}'"
        elif isinstance(one, Input) and not _describes_input(one, case.get(name)):
            wanted = "a shape, or an object with shape or values, and dtype or range"
            yield name, f"'{name}' must be {'a list, each ' * one.list}{wanted}"


def _describes_input(one: Input, value: Any) -> bool:
    if one.list:
        return isinstance(value, list) and all(map(_describes_tensor, value))
    return value is None or isinstance(value, int | float) or _describes_tensor(value)


def _describes_tensor(value: Any) -> bool:
    spec = value if isinstance(value, dict) else {"shape": value}
    shape, bounds = spec.get("shape", []), spec.get("range", [0, 1])
    return (
        spec.keys() <= {"shape", "values", "dtype", "range"}
        and ("shape" in spec) != ("values" in spec)
        and isinstance(shape, list)
        and all(type(n) is int and n >= 0 for n in shape)
        and spec.get("dtype", "bool") in list(CONSTANTS)
        and isinstance(bounds, list)
        and [type(bound) in (int, float) for bound in bounds] == [True, True]
    )
