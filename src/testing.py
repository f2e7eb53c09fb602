"""The checks of `opwright verify`, for an op pack's own tests."""

from __future__ import annotations

import json
import os
from pathlib import Path

from opwright.gen import project as projects
from opwright.gen.model import Schema
from opwright.gen.pipeline import project_schema
from opwright.gen.problems import Problems, suggest
from opwright.verify.report import verify
from opwright.verify.subject import Subject

__all__ = ["check_op", "op_names"]


def _load(folder: str | os.PathLike[str]) -> tuple[str, Schema]:
    project, problems = projects.require(Path(folder)), Problems()
    schema = project_schema(project, problems)
    problems.raise_if_any()
    return project.package, schema


def op_names(folder: str | os.PathLike[str]) -> list[str]:
    """Every op of the project that holds this folder."""
    return [str(op.name) for op in _load(folder)[1].ops]


def check_op(folder: str | os.PathLike[str], name: str, *, seed: int = 0, random_shapes: int = 6) -> None:
    """Raise AssertionError if an op fails any check. The project's package must be importable."""
    package, schema = _load(folder)
    if name not in schema.op_by_name:
        raise AssertionError(f"the schema has no op '{name}'{suggest(name, schema.op_by_name)}")
    if failure := verify(Subject(package, schema.op_by_name[name], seed, schema), random_shapes).failure:
        raise AssertionError(f"{name}: {failure.how}: {failure.message}\ncase: {json.dumps(failure.spec)}")
