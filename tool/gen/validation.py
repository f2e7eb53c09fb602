"""Writes the first part of a wrapper: the checks of types, shapes and rules."""

from __future__ import annotations

from opwright.gen import signatures
from opwright.gen.expressions import Writer, as_tuple, free_names, literal, negate
from opwright.gen.model import Attribute, Dim, Input, Op, Rule
from opwright.gen.scope import Scope

_CHECKS = {"int": "integer", "float": "real", "bool": "boolean", "ints": "integers", "floats": "reals"}


def write_checks(scope: Scope) -> dict[str, bool]:
    """Returns the dimension names that the shapes bind, and whether each stands for many."""
    op = scope.op
    for one in op.inputs:
        _check_input(scope, one)
    dims, waiting = _bind_dims(scope)
    for attribute in op.attributes:
        if attribute.dynamic:
            scope.add(f"{attribute.name} = rt.checked({attribute.name}, {dynamic_check_name(op, attribute)})")
        else:
            _check_attribute(scope, attribute)
    # An extent that is an expression may be defined only once the rules hold.
    named = [(one, items) for one, items in waiting if all(dim.expr.name in dims for _, dim in items)]
    for one, items in named:
        _compare_dims(scope, one, items)
    dynamic = {attribute.name for attribute in op.attributes if attribute.dynamic}
    for rule in op.rules:
        if dynamic.isdisjoint(free_names(rule.require.tree)):
            _check_rule(scope, rule)
    for one, items in waiting:
        if (one, items) not in named:
            _compare_dims(scope, one, items)
    return dims


def dynamic_check_name(op: Op, attribute: Attribute) -> str:
    return f"_check_{op.name}_{attribute.name}"


def write_dynamic_check(scope: Scope, attribute: Attribute) -> None:
    """The body of the function that checks a dynamic attribute, at the call and at each replay."""
    scope.dynamic.clear()
    _check_attribute(scope, attribute)
    for rule in scope.op.rules:
        if set(free_names(rule.require.tree)) == {attribute.name}:
            _check_rule(scope, rule)
    scope.add(f"return {attribute.name}")


def _if_given(scope: Scope, argument: Input | Attribute, lines: list[str]) -> None:
    if argument.optional:
        lines = [f"if {argument.name} is not None:", *(f"    {line}" for line in lines)]
    for line in lines:
        scope.add(line)


def _check_input(scope: Scope, one: Input) -> None:
    head = f"{literal(scope.op.name)}, {literal(one.name)}, {one.name}"
    dtypes = f"check.{one.dtype.upper()}"
    if one.list:
        scope.add(f"{one.name} = check.tensors({head}, {dtypes})")
        return
    fixed = sum(not dim.many for dim in one.shape or ())
    rank = (
        ""
        if one.shape is None
        else f", rank={fixed}"
        if fixed == len(one.shape)
        else f", min_rank={fixed}" * bool(fixed)
    )
    lines = [f"{one.name} = check.operand({head}, Tensor)"] * one.scalar
    lines += [f"check.tensor({head}, {dtypes}{rank})"] * (not one.scalar or one.dtype != "any" or bool(rank))
    _if_given(scope, one, lines)


def _check_attribute(scope: Scope, attribute: Attribute) -> None:
    name, kind = attribute.name, attribute.type
    parts = [literal(scope.op.name), literal(name), name]
    if kind == "unsupported":
        scope.add(f"check.unsupported({', '.join(parts)}, {signatures.default(attribute)})")
    elif kind != "index":
        parts += [literal(attribute.choices)] if attribute.choices else []
        parts += [scope.code(attribute.rank)] if attribute.rank else []
        parts += [f"*more_{name}"] if attribute.variadic else []
        function = "integers_or_choice" if kind == "ints" and attribute.choices else _CHECKS.get(kind, kind)
        _if_given(scope, attribute, [f"{name} = check.{function}({', '.join(parts)})"])


def _check_rule(scope: Scope, rule: Rule) -> None:
    with scope.block(f"if {scope.code(rule.require, tree=negate(rule.require.tree))}:"):
        scope.add(scope.failure(rule.message, rule.error, free_names(rule.require.tree)))


def _bind_dims(scope: Scope) -> tuple[dict[str, bool], list[tuple[Input, list[tuple[str, Dim]]]]]:
    """Define each new name in a shape. Returns them, and the extents that are left to compare."""
    dims: dict[str, bool] = {}
    sources: dict[str, list[str]] = {}
    waiting = []
    for one in sorted(scope.op.inputs, key=lambda one: one.optional):
        shape, items = one.shape or (), []
        stars = [index for index, dim in enumerate(shape) if dim.many]
        if len(stars) > 1:
            scope.problems.add(shape[stars[1]].expr.where, "a shape has at most one starred item")
        for index, dim in enumerate(shape):
            after = index - len(shape) + 1
            if dim.many:
                place = f"[{index or ''}:{after or ''}]" if len(shape) > 1 else ""
            else:
                place = f"[{after - 1 if stars and index > stars[0] else index}]"
            code, name = f"{one.name}.shape{place}", dim.expr.name
            if name is None or name in scope.known_names():
                items.append((code, dim))
            else:
                dims[name], sources[name] = dim.many, []
            if name in sources and (not sources[name] or sources[name][-1].endswith("else")):
                # Where only optional inputs have a name, the first that is given binds it.
                sources[name].append(code + f" if {one.name} is not None else" * one.optional)
                absent = ["()" if dim.many else "0"] * one.optional
                scope.definitions[name] = " ".join(sources[name] + absent).__str__
        if items:
            waiting.append((one, items))
    return dims, waiting


def _compare_dims(scope: Scope, one: Input, items: list[tuple[str, Dim]]) -> None:
    wanted = ["*" * dim.many + scope.code(dim.expr, 6) for _, dim in items]
    if len(items) == len(one.shape or ()):
        whole = wanted[0][1:] if len(items) == 1 and items[0][1].many else as_tuple(wanted)
        test = f"{one.name}.shape != {whole}"
    else:
        test = " or ".join(f"{code} != {value.lstrip('*')}" for (code, _), value in zip(items, wanted, strict=True))
    if one.optional:
        test = f"{one.name} is not None and " + (f"({test})" if " or " in test else test)
    seen = [one.name, *(name for _, dim in items for name in free_names(dim.expr.tree))]
    pattern = ", ".join("*" * dim.many + Writer().write(dim.expr.tree) for dim in one.shape or ())
    with scope.block(f"if {test}:"):
        scope.add(scope.failure(f"{one.name} must have the shape [{pattern}]", "value", seen))
