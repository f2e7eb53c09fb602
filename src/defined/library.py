"""`opwright.define`. It builds an ordinary pack in a temporary folder, so tracebacks and debuggers find its lines."""

from __future__ import annotations

import atexit
import functools
import hashlib
import importlib
import importlib.util
import inspect
import itertools
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opwright.defined.references import module_text
from opwright.errors import ArgumentError, ArgumentTypeError
from opwright.gen import jsontext
from opwright.gen import project as projects
from opwright.gen.pipeline import project_schema
from opwright.gen.problems import Problems, SchemaError, suggest
from opwright.gen.project import Project
from opwright.gen.scaffolding import SCHEMA_FILE, create_pack, package_name
from opwright.runtime.device import facts
from opwright.verify.bench import bench
from opwright.verify.report import check_ops
from opwright.verify.show import entry, shaders
from opwright.verify.subject import Subject, select

Reference = Callable[..., Any]
_WGSL = re.compile(r"([\w-]+/)*[\w-][\w.-]*\.wgsl", re.ASCII)
_PYTHON = re.compile(r"(plans|composites|references)/[a-z]\w*\.py", re.ASCII)
_REFERENCES = "defined"


class Library:
    """The ops of one call of `define`, as attributes."""

    def __init__(
        self, project: Project, schema: dict[str, Any], sources: dict[str, str], references: dict[str, Reference]
    ) -> None:
        self._project, self._json, self._sources, self._references = project, schema, sources, references
        self._schema = project_schema(project, Problems())
        ops = importlib.import_module(f"{project.package}.generated.ops")
        vars(self).update({str(name): getattr(ops, name) for name in self._schema.function_by_name})

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Callable[..., Any]: ...

    def __repr__(self) -> str:
        return f"<opwright library of {', '.join(self._schema.op_by_name) or 'no ops'}>"

    def _subjects(self, names: tuple[str, ...], seed: int = 0) -> list[Subject]:
        package, schema = self._project.package, self._schema
        return [Subject(package, op, seed, schema, self._references) for op in select(schema, names)]

    def verify(self, *ops: str, seed: int = 0, random: int = 6, case: Mapping[str, Any] | None = None) -> None:
        """Run the checks of `opwright verify` on these ops, or on all. A failure raises AssertionError."""

        def command(op: str, case: Mapping[str, Any] | None) -> str:
            rest = f", case={json.loads(json.dumps(case))}" if case else f", random={random}" * (random != 6)
            return f"lib.verify({str(op)!r}, seed={seed}{rest})"

        if failures := check_ops(self._subjects(ops, seed), random, case, command):
            raise AssertionError("\n".join(failures))

    def show(self, op: str, *, wgsl: bool = False, case: Mapping[str, Any] | None = None) -> None:
        """Print what `opwright show` would. Under autocast, the shaders are those of autocast."""
        (subject,) = self._subjects((op,))
        print(shaders(subject, case, bool(facts().matrix)) if wgsl or case else entry(subject))

    def bench(self, op: str, case: Mapping[str, Any] | None = None) -> None:
        """Print what `opwright bench` would, in the present autocast mode."""
        bench(self._subjects((op,))[0], case, bool(facts().matrix))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the ops as a pack, in a new or empty folder whose name becomes the package's."""
        schema = json.loads(json.dumps(self._json)) | {"name": package_name(Path(folder).resolve())}
        sources = dict(self._sources)
        if self._references:
            sources[f"references/{_REFERENCES}.py"] = module_text(self._references)
        for op in schema.get("ops", ()):
            if op["name"] in self._references:
                op["reference"] = f"{_REFERENCES}.{op['name']}"
        create_pack(Path(folder), _pack_files(schema, sources))


def define(
    schema: Mapping[str, Any] | str,
    sources: Mapping[str, str] | None = None,
    references: Mapping[str, Reference] | None = None,
) -> Library:
    """Generate ops from a schema, as a dict or as JSON, and return them.

    `sources` gives the text of each WGSL file by its name, and of any `plans/NAME.py` and `composites/NAME.py`.
    `references` gives each op's float64 NumPy function by the op's name.
    """
    entries = _completed(schema)
    sources, references = dict(_mapping("sources", sources)), dict(_mapping("references", references))
    files = _pack_files(entries, sources)
    # A definition that is repeated unchanged finds its kernels compiled already.
    package = f"defined_{hashlib.sha256(json.dumps(files, sort_keys=True).encode()).hexdigest()[:10]}"
    root = _scratch(os.getpid()) / package
    try:
        project = projects.require(root) if root.exists() else create_pack(root, files)
    except SchemaError as error:
        raise ArgumentError(_restated(error, files[SCHEMA_FILE], package)) from None
    names = [op["name"] for op in entries.get("ops", ())]
    aliases = [alias for op in entries.get("ops", ()) for alias in op.get("aliases", ())]
    for name in filter(vars(Library).__contains__, [*names, *aliases]):
        raise ArgumentError(f"define: '{name}' is a method of the library, so an op needs another name")
    for name, function in references.items():
        if name not in names:
            raise ArgumentError(f"define: there is a reference for {name!r}, but no such op{suggest(str(name), names)}")
        try:
            inspect.signature(function)
        except (TypeError, ValueError):
            message = f"define: the reference of {name} must be a function whose parameters name the op's arguments"
            raise ArgumentTypeError(message) from None
    _import(package, root / package / "__init__.py")
    return Library(project, entries, sources, references)


def _mapping(name: str, value: Mapping[str, Any] | None) -> Mapping[str, Any]:
    if not isinstance(value, Mapping | None):
        raise ArgumentTypeError(f"define: {name} must be a dict (got {type(value).__name__})")
    return value or {}


def _completed(schema: Mapping[str, Any] | str) -> dict[str, Any]:
    """A copy of the schema, with what a file needs and a notebook may leave out."""
    try:
        text = schema if isinstance(schema, str) else json.dumps(_mapping("schema", schema), default=dict)
    except (TypeError, ValueError, RecursionError) as error:
        raise ArgumentTypeError(f"define: the schema must be a dict of what JSON can hold ({error})") from None
    if not isinstance(jsontext.JsonFile("schema", data := text.encode(errors="replace")).parse(), dict):
        raise ArgumentTypeError("define: the schema must be a JSON object")
    root: dict[str, Any] = {"$schema": "./opwright.schema.json", "format": 1, "name": "defined", "version": "0.1.0"}
    root |= json.loads(data)
    if "include" in root:
        raise ArgumentError("define: a schema with 'include' needs a pack; `opwright new FOLDER` starts one")
    kernels = [kernel for owner in (root, *_entries(root, "ops")) for kernel in _entries(owner, "kernels")]
    retired = root.get("retired_kernel_ids")
    taken = [*(kernel.get("id") for kernel in kernels), *(retired if isinstance(retired, list) else ())]
    free = (number for number in itertools.count(1) if number not in taken)
    for kernel in kernels:
        if "id" not in kernel:
            kernel["id"] = next(free)
    for op in _entries(root, "ops"):
        op.setdefault("doc", "")
    return root


def _entries(owner: dict[str, Any], key: str) -> Iterator[dict[str, Any]]:
    """Those that have the right form. The generator reports the others."""
    items = owner.get(key)
    return (item for item in (items if isinstance(items, list) else ()) if isinstance(item, dict))


def _pack_files(schema: dict[str, Any], sources: Mapping[str, str]) -> dict[str, str]:
    files = {SCHEMA_FILE: jsontext.dumps(schema) + "\n"}
    for name, text in sources.items():
        if not isinstance(name, str) or not (_WGSL.fullmatch(name) or _PYTHON.fullmatch(name)):
            raise ArgumentError(f"define: a source is NAME.wgsl, plans/NAME.py or composites/NAME.py (got {name!r})")
        if not isinstance(text, str):
            raise ArgumentTypeError(f"define: the source {name} must be its text (got {type(text).__name__})")
        files[f"{{package}}/{'kernels/' * name.endswith('.wgsl')}{name}"] = text
        if name.endswith(".py"):
            files[f"{{package}}/{name.partition('/')[0]}/__init__.py"] = ""
    return files


def _restated(error: SchemaError, text: str, package: str) -> str:
    """The mistakes with their lines quoted, since the user has never seen the file that the numbers are of."""
    lines = {(SCHEMA_FILE, n): line.strip()[:200] for n, line in enumerate(text.split("\n"), 1)}
    found = [f"define: {x.message}\n    {lines.get((x.file, x.line), 'in a form of opwright')}" for x in error.problems]
    return re.sub(rf"{package}/kernels/|( at | \(){SCHEMA_FILE}:\d+:\d+\)?", "", "\n".join(found))


@functools.cache
def _scratch(process: int) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="opwright-")).resolve()

    @atexit.register
    def remove() -> None:
        if os.getpid() == process:  # not in a forked child
            shutil.rmtree(folder, ignore_errors=True)

    return folder


def _import(package: str, file: Path) -> None:
    if package not in sys.modules:
        spec = importlib.util.spec_from_file_location(package, file)
        assert spec is not None
        assert spec.loader is not None
        module = sys.modules[package] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[package]
            raise
