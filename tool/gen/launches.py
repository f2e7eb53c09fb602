"""Writes an op's variants and launches, and checks each launch against its kernel's declaration."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping

from opwright.gen.expressions import Expr, as_tuple, calls, free_names, literal
from opwright.gen.jsontext import Text
from opwright.gen.model import Kernel, Launch, Variant
from opwright.gen.problems import suggest
from opwright.gen.scope import Scope, reads


def write_launches(scope: Scope) -> None:
    op = scope.op
    paths = _write_variants(scope) if op.variants else [set()]
    shared = {name for launch in op.launches for name in _write_launch(scope, launch)}
    unknown = any(launch.kernel not in scope.world.schema.kernel_by_name for launch in op.all_launches())
    for output in op.outputs:
        if not unknown and any(output.name not in shared | written for written in paths):
            scope.problems.add(output.name.where, f"no launch writes the output '{output.name}'")


def _write_variants(scope: Scope) -> list[set[str]]:
    """Returns what each variant's own launches write."""
    variants = scope.op.variants
    every = scope.kinds
    if scope.op.plan:
        scope.value("plan")
        _check_kinds(scope)
    tests = [_test(scope, variant) for variant in variants[:-1]]
    headers = [f"{'elif' if index else 'if'} {test}:" for index, test in enumerate(tests)]
    common = set.intersection(*(set(variant.lets) for variant in variants))
    conditions = [expr for variant in variants for expr in (variant.needs, variant.when, scope.op.plan) if expr]
    early = scope.ready.union(*(reads(expr, scope.op.lets) for expr in conditions))
    for name in scope.op.replaced_lets:
        if name in early:
            scope.problems.add(name.where, f"a variant cannot replace '{name}', which is used before one is chosen")
        common.add(name)
    # The op's own launches must find the scratch tensors that the variant's launches wrote.
    common |= {name for name, expr in scope.op.lets.items() if "scratch" in calls(expr.tree)}
    written, computed = [], []
    for variant, header in zip(variants, [*headers, "else:" if headers else "if True:"], strict=True):
        with scope.block(header), scope.defining(variant.lets):
            scope.kinds = tuple(kind for kind in every if kind.variant == variant.name)
            for name in sorted(common):
                scope.value(name)
            written.append({name for launch in variant.launches for name in _write_launch(scope, launch)})
            computed.append(scope.ready)
    scope.kinds = every
    scope.ready |= set.intersection(*computed) - {n for variant in variants for n in variant.lets if n not in common}
    return written


def _check_kinds(scope: Scope) -> None:
    """Each kind of candidate has a variant, and each variant a kind."""
    assert scope.op.plan is not None
    names: list[str] = [variant.name for variant in scope.op.variants]
    for kind in scope.kinds:
        if kind.variant not in names:
            message = f"the kind {kind.name} runs as the variant '{kind.variant}', which the op lacks"
            scope.problems.add(scope.op.plan.where, message + suggest(kind.variant, names))
            continue
        for base in scope.kinds:  # isinstance would take it for its base
            if (base.module, base.name) in kind.bases and base.variant in names[: names.index(kind.variant)]:
                message = f"{kind.name} derives from {base.name}, so '{kind.variant}' must come before '{base.variant}'"
                scope.problems.add(scope.op.plan.where, message)
    offered = [kind.variant for kind in scope.kinds]
    for variant in scope.op.variants:
        if offered and variant.name not in offered:
            message = f"no kind of candidate runs as the variant '{variant.name}'{suggest(variant.name, offered)}"
            scope.problems.add(variant.name.where, message)


def _test(scope: Scope, variant: Variant) -> str:
    if scope.op.plan:
        kinds = [f"{scope.world.plans_alias(k.module)}.{k.name}" for k in scope.kinds if k.variant == variant.name]
        return f"isinstance(plan, {kinds[0] if len(kinds) == 1 else as_tuple(kinds)})"
    preferred = scope.code(variant.when) if variant.when else "True"
    choice = f"rt.choose({literal(scope.op.name)}, {literal(variant.name)}, {preferred})"
    return f"{scope.code(variant.needs, 3)} and {choice}" if variant.needs else choice


def _write_launch(scope: Scope, launch: Launch) -> set[str]:
    """Returns the names that the launch writes."""
    schema = scope.world.schema
    kernel = schema.kernel_by_name.get(launch.kernel)
    if kernel is None:
        if launch.kernel not in schema.broken:
            scope.problems.unknown(launch.kernel.where, "kernel", launch.kernel, schema.kernel_by_name)
        return set()
    bound = _arguments(scope, launch, kernel, "binding", [binding.name for binding in kernel.bindings], launch.bind)
    push = _arguments(scope, launch, kernel, "push constant", kernel.push, launch.push)
    constants = _arguments(scope, launch, kernel, "constant", kernel.constants, launch.constants)
    targets = [bound[binding.name] for binding in kernel.bindings if binding.access != "read"]
    written = {name for target in targets for name in _written(scope, kernel, target)}
    _check_values(scope, launch, kernel, bound)
    if (bool(launch.threads) + bool(launch.groups)) != (not kernel.map):
        wanted = "neither 'threads' nor 'groups': it is a map" if kernel.map else "either 'threads' or 'groups'"
        scope.problems.add(launch.kernel.where, f"a launch of '{kernel.name}' gives {wanted}")

    def call() -> str:
        if launch.flops:
            with scope.block("if rt.observers:"):
                scope.add(f"rt.count_flops({scope.code(launch.flops)})")
        parts = [
            f"kernels.{kernel.name.upper()}",
            as_tuple([scope.code(expr) for expr in bound.values()]),
            as_tuple([scope.forwarded(expr) for expr in push.values()]),
            as_tuple([scope.code(expr) for expr in constants.values()]),
        ]
        if kernel.map:
            return f"rt.launch_map({', '.join(parts)}, {scope.code(targets[0], 12) if targets else ''}.shape)"
        if launch.threads:
            size = scope.code(constants[kernel.workgroup]) if kernel.workgroup in constants else kernel.workgroup
            parts.append(f"fn.ceil_div({scope.code(launch.threads)}, {size})")
        elif launch.groups:
            parts.append(scope.code(launch.groups))
        return f"rt.launch({', '.join(parts)})"

    if launch.when is None:
        scope.add(call())
    else:
        for name in sorted(written):  # a later launch may read it, so it must outlive the block
            scope.value(name)
        with scope.block(f"if {scope.code(launch.when)}:"):
            scope.add(call())
    return written


def _check_values(scope: Scope, launch: Launch, kernel: Kernel, bound: Mapping[object, Expr]) -> None:
    plain = {attribute.name for attribute in scope.op.attributes}
    read = {bound[binding.name].name for binding in kernel.bindings if binding.access == "read"}
    for binding in kernel.bindings:
        expr = bound[binding.name]
        if expr.name in plain or (isinstance(expr.tree, ast.Constant) and expr.tree.value is not None):
            scope.problems.add(expr.where, f"the binding '{binding.name}' takes a tensor, which {expr.text} is not")
        elif binding.access != "read" and expr.name and expr.name in read:
            scope.problems.add(expr.where, f"'{expr.name}' is bound twice; use one read_write binding")
    for size in (launch.threads, launch.groups):
        if size and isinstance(size.tree, ast.BinOp) and isinstance(size.tree.op, ast.Div):
            scope.problems.add(size.where, "a launch's size is an integer; use // or ceil_div")


def _arguments(
    scope: Scope, launch: Launch, kernel: Kernel, kind: str, declared: Iterable[Text], given: Mapping[Text, Expr]
) -> dict[object, Expr]:
    """A value for each declared name: the launch's, or else the op's value or the plan's field of that name."""
    values: dict[object, Expr] = {}
    for name in declared:
        if name in given:
            values[name] = given[name]
        elif name in scope.known_names():
            values[name] = Expr(name, ast.Name(name), launch.kernel.where)
        elif kind != "binding" and (field := scope.plan_field(name)):
            values[name] = Expr(f"plan.{field}", ast.Attribute(ast.Name("plan"), field), launch.kernel.where)
        else:
            values[name] = Expr("None", ast.Constant(None), launch.kernel.where)
            scope.problems.add(
                launch.kernel.where, f"kernel '{kernel.name}' declares the {kind} '{name}' at {name.where}, "
                "but the launch gives none and the op has no value of that name"
            )  # fmt: skip
    for name in given.keys() - values.keys():
        hint = suggest(name, map(str, values))
        scope.problems.add(name.where, f"kernel '{kernel.name}' ({kernel.name.where}) has no {kind} '{name}'{hint}")
    return values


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
            names |= set(free_names(lets[name].tree)) & {output.name for output in op.outputs}
        elif name in op.arguments and name not in [one.name for one in op.mutated]:
            scope.problems.add(
                target.where, f"kernel '{kernel.name}' ({kernel.name.where}) writes '{name}', which is not mutated"
            )
        else:
            names.add(name)
    return names
