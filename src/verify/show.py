"""An op as the generator and the runtime see it: its entry with the forms filled in, and its whole shaders."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, cast

from opwright.gen.jsontext import Node, dumps
from opwright.gen.load import json_schema_text
from opwright.runtime.autograd import autocast
from opwright.runtime.device.program import Bound
from opwright.runtime.observe.timing import launches
from opwright.verify import cases
from opwright.verify.cases import Spec
from opwright.verify.subject import Subject


def entry(subject: Subject) -> str:
    """The op's fields and those of its kernels, each after the file and line that it is written on."""
    op = subject.op
    names = dict.fromkeys(launch.kernel for launch in op.all_launches())
    rows = [*_rows("op", op.entry)]
    rows += [row for name in names for row in _rows("kernel", subject.schema.kernel_by_name[name].entry)]
    width = max(len(place) for place, _ in rows) + 2
    lines = [f"{place:<{width}}" + text.replace("\n", "\n" + " " * width) for place, text in rows]
    code = subject.wrapper.__code__
    lines += [f"The generated function is at {code.co_filename}:{code.co_firstlineno}"]
    return "\n".join(line.rstrip() for line in lines)


def _rows(kind: str, node: Node) -> Iterator[tuple[str, str]]:
    yield _place(node), f"{kind} {node['name']}"
    order = list(json.loads(json_schema_text())["$defs"][kind]["properties"])
    for key in sorted(node.keys() - {"name"}, key=order.index):
        value = node[key]
        if isinstance(value, dict):
            yield "", f"  {key}:"
            yield from ((_place(item, name), f"    {name}: {dumps(item, 4)}") for name, item in value.items())
        elif isinstance(value, list) and key not in ("form", "signature"):
            yield "", f"  {key}:"
            yield from ((_place(item, key), f"    {dumps(_name_first(item), 4)}") for item in value)
        else:
            yield _place(value, key), f"  {key}: {dumps(value, 2)}"
    yield "", ""


def _name_first(item: Any) -> Any:
    return {key: item[key] for key in ("name", "kernel") if key in item} | item if isinstance(item, dict) else item


def _place(*values: Any) -> str:
    """Where the first of these that knows its place stands. Numbers do not."""
    file, line, _ = next(value.where for value in values if hasattr(value, "where")).position()
    return f"{file}:{line}"


def shaders(subject: Subject, case: Spec | None, mixed: bool) -> str:
    """Each shader that one call launches, as the compiler gets it."""
    given, _ = cases.for_device(subject.op, cases.draw(subject.op, subject.example(case), subject.seed), "dense")
    with autocast(mixed or subject.op.autocast):
        found = launches(lambda: subject.call(given))
    sources = {cast("Bound", one.command[0]).program.source: one.work.kernel.label for one in found}
    texts = (f"// ---- {label}\n{source.strip()}" for source, label in sources.items())
    return "\n\n".join(texts) or "// This call launches no kernel."
