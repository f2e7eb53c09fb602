"""Plans a schema's formulas: named, cached functions of plain values that its expressions can call."""

from __future__ import annotations

from opwright.gen import signatures
from opwright.gen.expressions import calls
from opwright.gen.layout import fit
from opwright.gen.model import Formula
from opwright.gen.problems import Problems
from opwright.gen.scope import Scope, World
from opwright.gen.vocabulary import FUNCTIONS, IMPURE, RESERVED
from opwright.gen.wrappers import Function


def plan_formula(world: World, formula: Formula, problems: Problems) -> Function:
    names = [formula.name, *formula.parameters, *formula.lets]
    for index, name in enumerate(names):
        if name in RESERVED or name in names[:index] or (not index and name in (*FUNCTIONS, *world.schema.op_by_name)):
            problems.add(name.where, f"the name '{name}' is taken; choose another")
    order = list(world.schema.formulas)
    allowed = {*order[: order.index(formula.name)], *FUNCTIONS} - set(IMPURE)
    for expr in (*formula.lets.values(), formula.result):
        for called in sorted(set(calls(expr.tree)) - allowed):
            if "." in called or called in world.callable_names:
                problems.add(expr.where, f"a formula calls only plain functions and earlier formulas, not '{called}'")
    scope = Scope(world, formula, problems, formula.parameters)
    scope.define(formula.lets)
    scope.add(f"return {scope.code(formula.result)}")
    head = f"def {formula.name}({', '.join(f'{name}: Any' for name in formula.parameters)}) -> Any:"
    doc = signatures.quoted(signatures.wrap(formula.doc, 4))
    return Function(["@fn.cached", *fit([head], 0)], doc, fit(scope.lines, 4))
