"""Builds the model from loaded entries. Their form has been checked; their meaning is checked afterwards."""

from __future__ import annotations

import ast
import dataclasses
from typing import Any

from opwright.gen import expressions, model
from opwright.gen.expressions import Expr, ExpressionError
from opwright.gen.jsontext import Node, Text, located
from opwright.gen.load import Loaded
from opwright.gen.problems import Problems, Where
from opwright.gen.vocabulary import FUNCTIONS

_ACCESS_ORDER = ("read", "read_write", "atomic", "write")


def build(loaded: Loaded, problems: Problems) -> model.Schema:
    broken = set(loaded.broken)
    kernels, ops = [], []
    for _, entry in loaded.kernels:
        missing = [
            key for key in ("source", "workgroup", "bindings")[: 1 if "product" in entry else 3] if key not in entry
        ]
        for key in missing:
            problems.about("kernel", entry["name"]).add(entry.where, f"'{key}' is missing")
        if missing:
            broken.add(entry["name"])
        else:
            kernels.append(_kernel(entry))
    for family, entry in loaded.ops:
        ops.append(_EntryParser(problems.about("op", entry["name"])).op(family, entry))
    by_name = {str(function.name): function for op in ops for function in op.functions}
    ops = [_EntryParser(problems.about("op", op.name)).overloaded(op, by_name) for op in ops]
    formulas: dict[str, model.Formula] = {}
    for _, entry in loaded.formulas:
        sink = problems.about("formula", entry["name"])
        if entry["name"] in formulas:
            sink.add(entry["name"].where, f"the name is already taken at {formulas[entry['name']].name.where}")
        formulas[entry["name"]] = _EntryParser(sink).formula(entry)
    return model.Schema(
        name=loaded.root.get("name", ""),
        version=loaded.root.get("version", ""),
        files=tuple(loaded.files),
        families=loaded.family_docs,
        kernels=tuple(kernels),
        ops=tuple(ops),
        formulas=formulas,
        retired_ids=frozenset(loaded.root.get("retired_kernel_ids", ())),
        broken=frozenset(broken),
    )


def _whole(value: Text | float) -> Text | int:
    """JSON Schema counts 64.0 as an integer."""
    return value if isinstance(value, Text) else int(value)


def _kernel(entry: Node) -> model.Kernel:
    vectors = entry.get("vectors", {})
    own = [model.Binding(x, access, _whole(vectors.get(x, 1))) for x, access in entry.get("bindings", {}).items()]
    product = tuple(entry.get("product", ()))
    given = [
        model.Binding(located(x, entry.where), access, 1) for x, access in model.PRODUCT_BINDINGS.items() if product
    ]
    return model.Kernel(
        name=entry["name"],
        id=int(entry.get("id", -1)),
        source=entry["source"],
        workgroup=_whole(entry.get("workgroup", 1)),
        bindings=(*given, *sorted(own, key=lambda binding: _ACCESS_ORDER.index(binding.access))),
        push=entry.get("push", {}),
        constants=tuple(entry.get("constants", ())),
        map=entry.get("map", False),
        product=product,
        status=entry.get("status", ""),
        overflow=entry.get("overflow", ""),
        lists={name: int(length) for name, length in entry.get("lists", {}).items()},
        entry=entry,
    )


class _EntryParser:
    def __init__(self, problems: Problems) -> None:
        self._problems = problems

    def op(self, family: str, entry: Node) -> model.Op:
        plan, in_graph = self._field(entry, "plan"), entry.get("in_graph", False)
        gradients, through = dict(entry.get("gradients", {})), entry.get("straight_through", {})
        given = {name.strip() for key in gradients for name in key.split(",")}
        gradients |= {x: located(f"grad_{y}", y.where) for x, y in through.items() if x not in given}
        return model.Op(
            name=entry["name"],
            family=family,
            doc=entry["doc"],
            internal=entry.get("internal", False),
            inputs=tuple(map(self._input, entry.get("inputs", ()))),
            attributes=tuple(map(self._attribute, entry.get("attributes", ()))),
            signature=tuple(entry.get("signature", ())),
            lets=self._table(entry, "let") | ({located("plan", plan.where): plan} if plan else {}),
            plan=plan,
            rules=tuple(
                model.Rule(self._expr(rule["require"], rule.where), rule["message"], rule.get("error", "value"))
                for rule in entry.get("rules", ())
            ),
            identity=self._field(entry, "identity"),
            outputs=tuple(map(self._output, entry.get("outputs", ()))),
            variants=tuple(map(self._variant, entry.get("variants", ()))),
            launches=tuple(map(self._launch, entry.get("launches", ()))),
            composite=self._field(entry, "composite"),
            gradients=tuple(
                model.Gradient(
                    tuple(located(name.strip(), key.where) for name in key.split(",")),
                    None if value is None else self._expr(value, key.where),
                )
                for key, value in gradients.items()
            ),
            straight_through=through,
            recompute=self._field(entry, "recompute"),
            role=entry.get("role"),
            method=entry.get("method", False),
            aliases=tuple(entry.get("aliases", ())),
            in_place=entry.get("in_place", False),
            in_graph=self._expr(in_graph, entry.where) if isinstance(in_graph, Text) else in_graph,
            preserves=entry.get("preserves", False),
            autocast=entry.get("autocast", False),
            hooks=entry.get("hooks", False),
            named=entry.get("named", False),
            operators=self._table(entry, "operators"),
            reference=entry.get("reference"),
            entry=entry,
        )

    def overloaded(self, op: model.Op, by_name: dict[str, model.Op]) -> model.Op:
        overloads = []
        for node in op.entry.get("overloads", ()):
            when, call = (self._expr(node[key], node.where / key) for key in ("when", "call"))
            callee = expressions.callee_name(call.tree.func) if isinstance(call.tree, ast.Call) else None
            target = by_name.get((callee or "").removeprefix("ops."))
            if target is None or callee in FUNCTIONS:
                self._problems.add(call.where, "an overload is one call of an op of this schema")
            overloads.append(model.Overload(when, call, target))
        return dataclasses.replace(op, overloads=tuple(overloads))

    def formula(self, entry: Node) -> model.Formula:
        result = self._expr(entry["result"], entry.where / "result")
        return model.Formula(
            entry["name"], entry["doc"], tuple(entry["parameters"]), self._table(entry, "let"), result, entry
        )

    def _expr(self, value: Any, near: Where) -> Expr:
        """Parse a string; a JSON number, bool or null stands for itself."""
        if not isinstance(value, Text):
            return Expr(repr(value), expressions.parse(repr(value)), near)
        try:
            return Expr(value.strip(), expressions.parse(value), value.where)
        except ExpressionError as error:
            self._problems.add(value.where, str(error))
            return Expr(value, ast.Constant(None), value.where)

    def _field(self, node: Node, key: str) -> Expr | None:
        return self._expr(node[key], node.where / key) if key in node else None

    def _table(self, node: Node, key: str) -> dict[Text, Expr]:
        return {name: self._expr(value, name.where) for name, value in node.get(key, {}).items()}

    def _dims(self, items: list[Any], near: Where) -> tuple[model.Dim, ...]:
        many = [isinstance(item, Text) and item.startswith("*") for item in items]
        return tuple(
            model.Dim(self._expr(located(item[1:], item.where) if star else item, near), star)
            for item, star in zip(items, many, strict=True)
        )

    def _input(self, node: Node) -> model.Input:
        flags = {key: node.get(key, False) for key in ("optional", "list", "scalar", "strided", "mutated", "variadic")}
        shape = self._dims(node["shape"], node.where / "shape") if "shape" in node else None
        return model.Input(node["name"], node.get("doc", ""), node["dtype"], shape, **flags)

    def _attribute(self, node: Node) -> model.Attribute:
        return model.Attribute(
            name=node["name"],
            doc=node.get("doc", ""),
            type=node["type"],
            has_default="default" in node,
            default=node.get("default"),
            choices=tuple(node.get("choices", ())),
            rank=self._field(node, "rank"),
            dynamic=node.get("dynamic", False),
            variadic=node.get("variadic", False),
        )

    def _output(self, node: Node) -> model.Output:
        def inherited(key: str) -> Expr | None:
            like = node.get("like")
            return None if like is None else self._expr(located(f"{like}.{key}", like.where), node.where)

        if isinstance(node.get("shape"), list):
            dims = self._dims(node["shape"], node.where / "shape")
            items = [ast.Starred(dim.expr.tree) if dim.many else dim.expr.tree for dim in dims]
            shape: Expr | None = Expr(f"[{', '.join(map(str, dims))}]", ast.List(items), node.where / "shape")
        else:
            shape = self._field(node, "shape") or inherited("shape")
        view = node.get("view")
        return model.Output(
            name=node["name"],
            doc=node.get("doc", ""),
            shape=shape,
            dtype=self._field(node, "dtype") or inherited("dtype"),
            view=view and model.View(view["of"], self._expr(view["strides"], view.where), self._field(view, "offset")),
            when=self._field(node, "when"),
            requires_grad=self._field(node, "requires_grad"),
            hidden=node.get("hidden", False),
            list=node.get("list", False),
            item=node.get("item", False),
        )

    def _variant(self, node: Node) -> model.Variant:
        launches = tuple(map(self._launch, node.get("launches", ())))
        return model.Variant(
            node["name"], self._field(node, "needs"), self._field(node, "when"), self._table(node, "let"), launches
        )

    def _launch(self, node: Node) -> model.Launch:
        return model.Launch(
            kernel=node["kernel"],
            when=self._field(node, "when"),
            bind=self._table(node, "bind"),
            push=self._table(node, "push"),
            constants=self._table(node, "constants"),
            threads=self._field(node, "threads"),
            groups=self._field(node, "groups"),
            flops=self._field(node, "flops"),
            loop=self._table(node, "loop"),
        )
