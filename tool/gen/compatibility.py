"""Sorts the changes between two schemas by whether they can break a caller."""

from __future__ import annotations

import ast
import dataclasses
import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from opwright.gen import signatures
from opwright.gen.expressions import Expr, Writer
from opwright.gen.model import DTYPE_CLASSES, Attribute, Formula, Input, Op, Schema

_WIDER = {("int", "ints"), ("dim", "dims"), ("float", "number")}


@dataclass(frozen=True)
class Difference:
    subject: str
    what: str
    breaking: bool

    def __str__(self) -> str:
        return f"{self.subject}: {self.what}"


_Found = Iterator[tuple[str, bool]]


def differences(old: Schema, new: Schema) -> list[Difference]:
    found = list(_kernels(old, new))
    for name, op in old.op_by_name.items():
        changes = [*_op(op, new.op_by_name.get(name), old, new), *_other_names(op, new)]
        found += [Difference(f"op '{name}'", *pair) for pair in changes]
    found += [Difference(f"op '{op.name}'", "added", False) for op in new.ops if op.name not in old.op_by_name]
    for name in sorted(old.formulas.keys() | new.formulas.keys()):
        entries = [schema.formulas[name].entry if name in schema.formulas else None for schema in (old, new)]
        found += [Difference(f"formula '{name}'", "changed", False)] * (entries[0] != entries[1])
    return found


def _kernels(old: Schema, new: Schema) -> Iterator[Difference]:
    owners = {kernel.id: kernel.name for kernel in old.kernels}
    for kernel in new.kernels:
        subject, before = f"kernel '{kernel.name}'", old.kernel_by_name.get(kernel.name)
        if owners.get(kernel.id, kernel.name) != kernel.name or kernel.id in old.retired_ids:
            owner = f"'{owners[kernel.id]}'" if kernel.id in owners else "a retired kernel"
            yield Difference(subject, f"reuses ID {kernel.id}, which belonged to {owner}", True)
        elif before is not None and before.id != kernel.id:
            yield Difference(subject, f"its ID changed from {before.id} to {kernel.id}", True)
        elif before is None or before.entry != kernel.entry:
            yield Difference(subject, "added" if before is None else "its declaration changed", False)
    for kernel in old.kernels:
        if kernel.name not in new.kernel_by_name:
            advice = "" if kernel.id in new.retired_ids else f"; list {kernel.id} in retired_kernel_ids"
            yield Difference(f"kernel '{kernel.name}'", f"removed{advice}", False)
    for number in sorted(old.retired_ids - new.retired_ids - {kernel.id for kernel in new.kernels}):
        yield Difference(f"kernel ID {number}", "no longer retired, so it could be reused", True)


class _Meaning(Writer):
    """Writes an expression so that spacing, and the names of dimensions and lets, make no difference."""

    def __init__(self, owner: Op | Formula, formulas: Mapping[str, str]) -> None:
        super().__init__()
        self._formulas = formulas
        self._lets = {str(name): expr for name, expr in owner.lets.items()}
        self._names: dict[str, str] = {}
        if isinstance(owner, Formula):
            self._names = {name: f"#{index}" for index, name in enumerate(owner.parameters)}
            return
        for one in owner.inputs:
            for index, dim in enumerate(one.shape or ()):
                if dim.expr.name and dim.expr.name not in (*owner.arguments, *self._lets):
                    self._names.setdefault(dim.expr.name, f"{one.name}#{index}")

    def resolve(self, node: ast.expr) -> str | None:
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in self._formulas:
            return f"{self._formulas[node.func.id]}({self.arguments(node)})"
        if not isinstance(node, ast.Name):
            return None
        if node.id in self._lets:  # taken out first, so that a cycle ends
            self._names[node.id] = _digest(self.of(self._lets.pop(node.id)))
        return self._names.get(node.id)

    def of(self, expr: Expr | None) -> str:
        return "" if expr is None else self.write(expr.tree)

    def shape(self, one: Input) -> list[tuple[bool, str]] | None:
        return None if one.shape is None else [(dim.many, self.of(dim.expr)) for dim in one.shape]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _formula_meanings(schema: Schema) -> dict[str, str]:
    meanings: dict[str, str] = {}
    for name, formula in schema.formulas.items():
        meanings[name] = _digest(_Meaning(formula, meanings).of(formula.result))
    return meanings


def _op(old: Op, new: Op | None, old_schema: Schema, new_schema: Schema) -> _Found:
    if new is None and (heir := new_schema.function_by_name.get(old.name)) and not heir.internal:
        meanings = _Meaning(old, _formula_meanings(old_schema)), _Meaning(heir, _formula_meanings(new_schema))
        yield f"now another name for '{heir.name}'" if heir.name != old.name else "now generated by 'in_place'", False
        yield from _arguments(old, heir, *meanings)
        yield from _behaviour(old, heir, *meanings) if heir.results or old.results else ()
    elif new is None:
        twins = [
            op.name
            for op in new_schema.ops
            if op.name not in old_schema.op_by_name and op.arguments.keys() == old.arguments.keys()
        ]
        yield "removed" + (f", or renamed to '{twins[0]}'" if len(twins) == 1 else ""), not old.internal
    elif old.internal != new.internal:
        yield ("made internal", True) if new.internal else ("made public", False)
    elif old.entry != new.entry or old_schema.formulas:
        meanings = _Meaning(old, _formula_meanings(old_schema)), _Meaning(new, _formula_meanings(new_schema))
        found = [] if old.internal else [*_arguments(old, new, *meanings), *_behaviour(old, new, *meanings)]
        changed = [
            key for key in sorted(old.entry.keys() | new.entry.keys()) if old.entry.get(key) != new.entry.get(key)
        ]
        yield from found or [(f"changed in {', '.join(changed)}", False)] * bool(changed)


def _other_names(old: Op, new_schema: Schema) -> _Found:
    """An alias or an in-place form may become an entry of its own, but must go on taking the same arguments."""
    for name, before in old.names.items() if not old.internal else ():
        after = new_schema.function_by_name.get(name)
        if name == old.name:
            continue
        if after is None or after.internal:
            yield f"its {'alias' if before is old else 'in-place form'} '{name}' was removed", True
        elif after.entry["name"] != old.name:
            changes = _arguments(before, after, _Meaning(before, {}), _Meaning(after, {}))
            yield from ((f"as '{name}', {what}", breaking) for what, breaking in changes)
            yield from [(f"Tensor.{name} was removed", True)] * bool(before.method and not after.method)


def _arguments(old: Op, new: Op, was: _Meaning, now: _Meaning) -> _Found:
    added = [name for name in new.arguments if name not in old.arguments]
    for name, before in old.arguments.items():
        if name not in new.arguments:
            yield f"argument '{name}' removed" + (f", or renamed to '{added[0]}'" if len(added) == 1 else ""), True
            continue
        if name in old.positional and name not in new.positional:
            yield f"argument '{name}' became keyword-only", True
        elif name in old.positional and old.positional.index(name) != new.positional.index(name):
            places = old.positional.index(name) + 1, new.positional.index(name) + 1
            yield f"argument '{name}' reordered from position {places[0]} to {places[1]}", True
        for what, breaking in _argument(before, new.arguments[name], was, now):
            yield f"argument '{name}': {what}", breaking
    for name in added:
        optional = new.arguments[name].has_default
        yield f"argument '{name}' added{'' if optional else ' with no default'}", not optional
    if old.takes_out and not new.takes_out:
        yield "argument 'out' removed", True


def _argument(old: Input | Attribute, new: Input | Attribute, was: _Meaning, now: _Meaning) -> _Found:
    if old.has_default and not new.has_default:
        yield "its default was removed", True
    elif old.has_default and (
        old.default != new.default or isinstance(old.default, bool) != isinstance(new.default, bool)
    ):
        yield f"its default changed from {signatures.default(old)} to {signatures.default(new)}", True
    if isinstance(old, Attribute) and old.type == "unsupported":
        yield from [("now supported", False)] * (not isinstance(new, Attribute) or new.type != old.type)
    elif isinstance(old, Input) and isinstance(new, Input):
        if old.dtype != new.dtype:
            narrowed = not set(DTYPE_CLASSES[old.dtype]) <= set(DTYPE_CLASSES[new.dtype])
            yield f"its dtype changed from {old.dtype} to {new.dtype}", narrowed
        if was.shape(old) != now.shape(new):
            yield f"its shape changed from {old.pattern or 'any'} to {new.pattern or 'any'}", new.shape is not None
        for flag in ("scalar", "list", "mutated"):
            if getattr(old, flag) != getattr(new, flag):
                yield f"'{flag}' changed", flag != "scalar" or old.scalar
        yield from [("no longer variadic", True)] * (old.variadic > new.variadic)
    elif isinstance(old, Attribute) and isinstance(new, Attribute):
        if old.type != new.type or was.of(old.rank) != now.of(new.rank):
            yield f"its type changed from {old.type} to {new.type}", (old.type, new.type) not in _WIDER
        yield from ((f"the choice {str(c)!r} was removed", True) for c in old.choices if c not in new.choices)
        yield from (
            (f"no longer {flag}", True) for flag in ("dynamic", "variadic") if getattr(old, flag) > getattr(new, flag)
        )
    else:
        yield "changed between a tensor and an attribute", True


def _behaviour(old: Op, new: Op, was: _Meaning, now: _Meaning) -> _Found:
    before = {(was.of(rule.require), rule.error): rule for rule in old.rules}
    after = {(now.of(rule.require), rule.error): rule for rule in new.rules}
    gone = {rule.message: rule for key, rule in before.items() if key not in after}
    for key, rule in after.items():
        if key not in before:
            earlier = gone.pop(rule.message, None)
            yield (
                f"rule {f'changed from `{earlier.require.text}` to' if earlier else 'added:'} `{rule.require.text}`",
                True,
            )
    yield from ((f"rule removed: `{rule.require.text}`", False) for rule in gone.values())
    kept = {(now.of(one.when), now.of(one.call)) for one in new.overloads}
    for one in old.overloads:
        if (was.of(one.when), was.of(one.call)) not in kept:
            yield f"the overload for `{one.when.text}` was changed or removed", True
    returned = [signatures.returns(dataclasses.replace(op, named=False)) for op in (old, new)]
    if returned[0] != returned[1]:
        yield f"it returned {returned[0]}, and now returns {returned[1]}", True
    order = [[output.name for output in op.results] for op in (old, new)]
    yield from (
        (f"its result has no field '{name}'", True)
        for name in order[0]
        if old.named and name not in order[1] * new.named
    )
    if any(name in order[1] and order[1].index(name) != index for index, name in enumerate(order[0])):
        yield f"its outputs were reordered to {', '.join(order[1])}", True
    for first, second in zip(old.results, new.results, strict=False):
        for part in ("shape", "dtype"):
            sides = was.of(getattr(first, part)), now.of(getattr(second, part))
            if all(sides) and sides[0] != sides[1]:
                yield f"the {part} of output '{second.name}' changed", True
    yield from (
        (f"the gradient of '{name}' was removed", True)
        for name in sorted(_graded(old) - _graded(new))
        if name in new.arguments
    )
    yield from [("it can no longer write in a graph", True)] * bool(old.in_graph and not new.in_graph)
    if isinstance(old.in_place, str) and old.in_place != new.in_place:
        yield f"'{old.in_place}' no longer makes it write in place", True
    yield from [("it no longer preserves what it saves", True)] * (old.preserves and not new.preserves)
    lost = ([old.name] if old.method and not new.method else []) + [
        name for name in old.operators if name not in new.operators
    ]
    yield from ((f"Tensor.{name} was removed", True) for name in lost)


def _graded(op: Op) -> set[str]:
    if op.composite and not op.gradients:
        return {one.name for one in op.inputs if one.may_be_float and not op.mutated}
    return {name for gradient in op.gradients if gradient.expr for name in gradient.inputs}
