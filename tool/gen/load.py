"""Reads a schema's files, checks their form against the JSON Schema, and fills entries in from their forms."""

from __future__ import annotations

import functools
import json
import operator
import posixpath
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jsonschema

from opwright._folders import package_folder
from opwright.errors import InputFileError
from opwright.gen.jsontext import MAX_BYTES, JsonFile, Node, Text, located
from opwright.gen.problems import Problems, SchemaError, Where, suggest

FORMAT = 1
SHARED_FORMS = ("rowwise",)
Reader = Callable[[str], bytes]
"""Returns a file of the project by its relative POSIX path, or raises OSError."""
_KINDS = {"ops": ("op", "forms"), "kernels": ("kernel", "kernel_forms"), "formulas": ("formula", "")}


@dataclass
class Loaded:
    root: Node
    files: list[str] = field(default_factory=list)
    ops: list[tuple[str, Node]] = field(default_factory=list)
    """Each entry, with the name of its file's family."""
    kernels: list[tuple[str, Node]] = field(default_factory=list)
    formulas: list[tuple[str, Node]] = field(default_factory=list)
    family_docs: dict[str, str] = field(default_factory=dict)
    forms: dict[str, dict[str, Node]] = field(default_factory=dict)
    """By the key that they stand under."""
    broken: set[str] = field(default_factory=set)
    """Names of entries that were left out for their form, so that uses of them are not reported too."""


def folder_reader(root: Path) -> Reader:
    def read(name: str) -> bytes:
        path = (root / name).resolve()
        if not path.is_relative_to(root.resolve()):
            raise OSError(0, "it leaves the project")
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)

    return read


def json_schema_text() -> str:
    return (package_folder("opwright.schema") / "opwright.schema.json").read_text("utf-8")


@functools.cache
def _validator() -> jsonschema.Draft202012Validator:
    schema = json.loads(json_schema_text())
    return jsonschema.Draft202012Validator(_inline(schema, schema))


def _inline(schema: Any, root: dict[str, Any]) -> Any:
    """Replace references by their targets, which halves the time that validation takes."""
    if isinstance(schema, list):
        return [_inline(item, root) for item in schema]
    if not isinstance(schema, dict):
        return schema
    target = functools.reduce(operator.getitem, schema["$ref"].split("/")[1:], root) if "$ref" in schema else {}
    own = {key: _inline(value, root) for key, value in schema.items() if key not in ("$ref", "$defs")}
    return {**own, **_inline(target, root)} if target else own


def load(name: str, read: Reader, problems: Problems, trusted: bool = False, lender: Loaded | None = None) -> Loaded:
    """Load the root file `name` and what it includes.

    `trusted` skips the check of form. `lender` is opwright's own schema, whose shared forms a pack may use.
    """
    try:
        root = JsonFile(name, read(name)).parse()
    except OSError as error:
        raise InputFileError(f"cannot read the schema {name}: {error.strerror}") from None
    if not isinstance(root, Node):
        raise InputFileError(f"{name}:1:1: error: a schema is a JSON object")
    if isinstance(root.get("format"), int) and root["format"] > FORMAT:
        problems.add(root.where / "format", f"format {root['format']} needs a newer opwright; this one reads {FORMAT}")
        problems.raise_if_any()
    for key in ("format", "name", "version"):
        if key not in root:
            problems.add(root.where, f"the root file needs '{key}'")
    loaded, documents = Loaded(root, [name]), [root]
    includes = root.get("include")
    unreadable = False
    for include in includes if isinstance(includes, list) else []:
        document = _include(name, include, read, loaded, problems) if isinstance(include, Text) else None
        documents += [] if document is None else [document]
        unreadable |= document is None
    bad = set() if trusted else {id(node) for document in documents for node in _check_form(document, problems)}
    if unreadable or any(id(document) in bad for document in documents):
        problems.raise_if_any()
    for document in documents:
        _lift_kernels(document, bad, loaded)
    for key, (kind, forms_key) in _KINDS.items():
        forms: dict[str, Node] = {}
        for document in documents:
            for form_name, form in document.get(forms_key, {}).items():
                if forms.setdefault(form_name, form) is not form:
                    problems.add(form_name.where, f"the form '{form_name}' is also at {forms[form_name].where}")
        lent = lender.forms[forms_key] if lender else {}
        forms = loaded.forms[forms_key] = {name: lent[name] for name in SHARED_FORMS if name in lent} | forms
        for document in documents:
            family = posixpath.basename(document.where.source.name).removesuffix(".json")
            loaded.family_docs[family] = document.get("doc", "")
            for entry in document.get(key, []):
                filled = None if id(entry) in bad else _fill(entry, forms, bad, problems.about(kind, entry["name"]))
                if filled is None:
                    loaded.broken.add(str(entry.get("name")))
                else:
                    getattr(loaded, key).append((family, filled))
    return loaded


def _lift_kernels(document: Node, bad: set[int], loaded: Loaded) -> None:
    """Move the kernels that ops declare to their file's list. Those of an op that cannot be used are left out."""
    for op in document.get("ops", []):
        kernels = op.pop("kernels", [])
        if id(op) not in bad:
            document.setdefault("kernels", []).extend(kernels)
        elif isinstance(kernels, list):
            loaded.broken |= {str(kernel.get("name")) for kernel in kernels if isinstance(kernel, Node)}


def _include(root: str, include: Text, read: Reader, loaded: Loaded, problems: Problems) -> Node | None:
    name = posixpath.normpath(posixpath.join(posixpath.dirname(root), include))
    if name.startswith(("/", "../")) or "\\" in name or "\0" in name:
        problems.add(include.where, f"the path {str(include)!r} leaves the project")
    elif posixpath.basename(name) in map(posixpath.basename, loaded.files):
        problems.add(include.where, f"a file named {posixpath.basename(name)} is already part of the schema")
    else:
        loaded.files.append(name)
        try:
            document = JsonFile(name, read(name)).parse()
        except OSError as error:
            problems.add(include.where, f"cannot read {name}: {error.strerror}")
        except SchemaError as error:
            problems.found += error.problems
        else:
            if isinstance(document, Node) and "include" not in document:
                return document
            problems.add(include.where, f"{name} must be a JSON object, and include no files itself")
    return None


def _check_form(document: Node, problems: Problems) -> list[Node]:
    """Report where a file breaks the JSON Schema. Returns the entries, or the file, that cannot be used."""
    bad = []
    for error in _validator().iter_errors(document):
        path = tuple(error.absolute_path)
        where, sink, owner = Where(document.where.source, path), problems, document
        if (
            len(path) > 1
            and path[0] in (*_KINDS, "forms", "kernel_forms")
            and isinstance(document[str(path[0])][path[1]], Node)
        ):
            owner = document[str(path[0])][path[1]]
            if path[0] in _KINDS:
                sink = problems.about(_KINDS[str(path[0])][0], str(owner.get("name", "?")))
        bad.append(owner)
        schema: Any = error.schema
        instance: Any = error.instance
        field_name = next((step for step in reversed(path) if isinstance(step, str)), "value")
        if error.validator == "additionalProperties":
            for key in instance.keys() - schema["properties"].keys():
                sink.unknown(where.at_key(key), "field", key, schema["properties"])
        elif error.validator == "enum":
            known = [str(choice) for choice in schema["enum"]]
            hint = suggest(str(instance), known) or f"; it takes {', '.join(known)}"
            sink.add(where, f"unknown {field_name} {str(instance)[:80]!r}{hint}")
        elif error.validator == "pattern":
            sink.add(getattr(instance, "where", where), f"{str(instance)[:80]!r} must be {schema['title']}")
        elif error.validator in ("maxLength", "maxItems", "maxProperties"):
            sink.add(where, f"'{field_name}' has a length of {len(instance)}; the limit is {error.validator_value}")
        else:
            sink.add(where, f"in '{field_name}': {error.message[-200:]}" if path else error.message[-200:])
    return bad


def _fill(entry: Node, forms: dict[str, Node], bad: set[int], problems: Problems) -> Node | None:
    names = entry.get("form", [])
    filled = entry
    for name in reversed([names] if isinstance(names, str) else names):
        if name not in forms:
            problems.unknown(name.where, "form", name, forms)
        if name not in forms or id(forms[name]) in bad:
            return None
        filled = _merge(_substitute(forms[name], entry["name"]), filled)
    for unwanted in entry.get("without_samples", ()):
        own = entry.get("samples", ())
        kept = [x for x in filled.get("samples", ()) if x in own or not unwanted.items() <= x.items()]
        if len(kept) == len(filled.get("samples", ())):
            problems.add(unwanted.where, "no sample of its forms has these arguments")
        filled["samples"] = kept
    return filled


def _merge(form: Node, entry: Node) -> Node:
    """Lists join, the form's items first; objects join, and the entry's keys win; other values are the entry's."""
    joined = {**entry, **form, **entry}  # with the entry's own keys, which know their places
    for key in form.keys() & entry.keys():
        if isinstance(entry[key], list) and isinstance(form[key], list) and key != "signature":
            joined[key] = form[key] + entry[key]
        elif isinstance(entry[key], Node) and isinstance(form[key], Node):
            joined[key] = _node({**entry[key], **form[key], **entry[key]}, entry[key].where)
    return _node(joined, entry.where)


def _node(items: dict[str, Any], where: Where) -> Node:
    node = Node(sorted(items.items(), key=lambda item: item[0]))
    node.where = where
    return node


def _substitute(value: Any, name: str) -> Any:
    if isinstance(value, Text):
        return located(value.replace("$name", name), value.where) if "$name" in value else value
    if isinstance(value, list):
        return [_substitute(item, name) for item in value]
    if isinstance(value, Node):
        return _node({_substitute(key, name): _substitute(item, name) for key, item in value.items()}, value.where)
    return value
