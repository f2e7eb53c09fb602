"""Checks kernel declarations, and that each hand-written source agrees with its declaration."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from opwright.gen.model import PRODUCT_BINDINGS, Kernel, Schema
from opwright.gen.problems import Problems, suggest
from opwright.gen.project import Project
from opwright.gen.vocabulary import WGSL_RESERVED

MAX_PUSH_BYTES = 128
_MAP_ADVICE = (
    ". A map has room for five bindings: use two maps, or a kernel with `fn run`, whose bindings take 4 bytes each"
)
_SECTION = re.compile(r"^// @kernel (.+)$")
_USE = re.compile(r"\b(params\.|(?:load|store)_(?=\w+\())(\w+)\b(?!\{)")


def check_kernels(schema: Schema, project: Project, problems: Problems) -> None:
    by_id: dict[int, Kernel] = {}
    by_name: dict[str, Kernel] = {}
    sources: dict[Path, dict[str, list[tuple[int, str]]]] = {}
    free = itertools.count(1 + max([0, *schema.retired_ids, *(kernel.id for kernel in schema.kernels)]))
    for kernel in schema.kernels:
        sink, where = problems.about("kernel", kernel.name), kernel.entry.where
        if (first := by_name.setdefault(kernel.name.upper(), kernel)) is not kernel:
            sink.add(kernel.name.where, f"the name is already taken at {first.name.where}")
        if fault := _id_fault(kernel, by_id.setdefault(kernel.id, kernel), schema):
            sink.add(where / "id", f"{fault}; the next free ID is {next(free)}")
        if kernel.push_bytes > MAX_PUSH_BYTES:
            sink.add(
                where / "push",
                f"the push block takes {kernel.push_bytes} bytes, with the words that the runtime adds for the "
                f"bindings; the limit is {MAX_PUSH_BYTES}" + _MAP_ADVICE * kernel.map,
            )
        _check_names(kernel, sink)
        path = (project.kernels / kernel.source).resolve()
        if not path.is_relative_to(project.kernels.resolve()):
            sink.add(kernel.source.where, f"the path {str(kernel.source)!r} leaves the kernel folder")
            continue
        try:
            if path not in sources:
                sources[path] = _sections(path.read_text("utf-8-sig"))
        except (OSError, UnicodeDecodeError) as error:
            known = [file.relative_to(project.kernels).as_posix() for file in project.kernels.rglob("*.wgsl")]
            cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
            sink.add(
                kernel.source.where, f"cannot read {project.relative(path)}: {cause}{suggest(kernel.source, known)}"
            )
        else:
            for message in _disagreements(kernel, project.relative(path), sources[path]):
                sink.add(kernel.name.where, message)


def _id_fault(kernel: Kernel, first: Kernel, schema: Schema) -> str:
    if kernel.id < 0:
        return "'id' is missing"
    if first is not kernel:
        return f"duplicate ID {kernel.id}: kernel '{first.name}' has it at {first.entry.where / 'id'}"
    return f"ID {kernel.id} is retired, and IDs are never reused" * (kernel.id in schema.retired_ids)


def _check_names(kernel: Kernel, problems: Problems) -> None:
    bindings = [binding.name for binding in kernel.bindings]
    for name in (*bindings, *kernel.push):
        if name in WGSL_RESERVED:
            problems.add(name.where, f"'{name}' is a reserved word in WGSL; choose another name")
    for name in kernel.push:
        if name.rpartition("_")[0] in bindings and name.endswith(("_offset", "_strides")):
            problems.add(name.where, f"the runtime fills in '{name}' itself; choose another name")
    for name in kernel.entry.get("vectors", {}):
        if name not in bindings:
            problems.unknown(name.where, "binding", name, bindings)
    for name in kernel.entry.get("lists", {}):
        if name not in (*bindings, *kernel.push):
            problems.unknown(name.where, "binding or push constant", name, [*bindings, *kernel.push])
        elif kernel.map or not {*bindings, *kernel.push}.isdisjoint(kernel.items(name)):
            problems.add(name.where, f"a map has no lists, and no other name may be one of {name}_0, {name}_1 and on")
    for value in (kernel.workgroup, *(binding.vector for binding in kernel.bindings)):
        if isinstance(value, str) and value not in kernel.constants:
            problems.unknown(value.where, "constant", value, kernel.constants)
    for binding in kernel.bindings:
        if binding.access == "atomic" and (kernel.map or binding.vector != 1):
            problems.add(binding.name.where, f"'{binding.name}' is atomic, so it cannot be a vector or part of a map")
    if all(binding.access == "read" for binding in kernel.bindings):
        problems.add(kernel.entry.where / "bindings", "a kernel must write one of its bindings")
    for name in (one.name for one in kernel.own_bindings if kernel.product and one.name in PRODUCT_BINDINGS):
        problems.add(name.where, f"a product has the binding '{name}' already; its functions are given the values")
    for key in ("workgroup", "map", "vectors", "lists") if kernel.product else ():
        if key in kernel.entry:
            problems.add(
                kernel.entry.where / key, f"a product has no '{key}', since the GEMM's planner chooses its kernel"
            )
    if kernel.map and (isinstance(kernel.workgroup, str) or "vectors" in kernel.entry):
        problems.add(kernel.entry.where, "a map has a fixed workgroup size, and the runtime chooses its vectors")


def _sections(text: str) -> dict[str, list[tuple[int, str]]]:
    """A file's numbered lines without comments, by kernel. Those before any `// @kernel` line are under ''."""
    sections: dict[str, list[tuple[int, str]]] = {"": []}
    owners = [""]
    for number, line in enumerate(text.splitlines(), 1):
        if header := _SECTION.match(line):
            owners = header[1].replace(",", " ").split()
        for owner in owners:
            sections.setdefault(owner, []).append((number, line.partition("//")[0]))
    return sections


def _disagreements(kernel: Kernel, file: str, sections: dict[str, list[tuple[int, str]]]) -> Iterator[str]:
    if len(sections) > 1 and kernel.name not in sections:
        yield f"{file} has no line `// @kernel {kernel.name}`{suggest(kernel.name, sections)}"
        return
    lines = sections[""] + sections.get(kernel.name, [])
    code = "\n".join(line for _, line in lines)
    wanted = {"apply": "()"} if kernel.map else {"run": "(group: u32, lane: u32)"}
    for name, rest in (dict.fromkeys(map(str, kernel.product), "(value: f32, i: u32) -> f32") or wanted).items():
        if f"fn {name}(" not in code and "{% include" not in code:
            yield f"{file} must define `fn {name}{rest}`"
    for name in re.findall(r"fn (a_operand|b_operand|epilogue)\(", code) if kernel.product else ():
        if name not in kernel.product:
            yield f"{file} defines {name}, which would never be called; add it to 'product'"
    fields = [
        f"{name}{half}" for name, kind in kernel.push_fields for half in (("_low", "_high") if kind == "key" else ("",))
    ]
    items = [(item, binding.access) for binding in kernel.own_bindings for item in kernel.items(binding.name)]
    declared: dict[str, tuple[str, list[str]]] = {
        "params.": ("push constant", fields if kernel.product else [*fields, "groups"]),
        "load_": (
            "readable binding",
            [item for item, access in items if access != "write"],
        ),
        "store_": (
            "writable binding",
            [item for item, access in items if access != "read"],
        ),
    }
    for number, line in lines:
        for prefix, name in _USE.findall(line):
            kind, known = declared[prefix]
            if name not in known and f"fn {prefix}{name}(" not in code:
                yield f"{file}:{number} uses {prefix}{name}, but the entry has no such {kind}{suggest(name, known)}"
        for report in ("check_index", "report_invalid"):
            if f"{report}(" in line and not kernel.status:
                yield f"{file}:{number} calls {report}, so the entry needs a 'status' message"
        if re.search(r"@binding\(|var<(immediate|storage|uniform)", line):
            yield f"{file}:{number} declares a binding or a push block; both are generated from the entry"
