"""The ops that `verify`, `show` and `bench` work on: those of the project in this folder, or else opwright's."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opwright.errors import ArgumentError, InputFileError
from opwright.gen import files
from opwright.gen import project as projects
from opwright.gen.model import Schema
from opwright.gen.pipeline import built_in_schema, generate, project_schema
from opwright.gen.problems import Problems
from opwright.gen.project import Project

if TYPE_CHECKING:
    from opwright.verify.subject import Subject


def subjects(names: Sequence[str], seed: int = 0) -> list[Subject]:
    project = projects.find(Path.cwd())
    schema = built_in_schema() if project is None else _prepare(project)
    # This imports the generated code, which has only now been found to be current.
    from opwright.verify.subject import Subject, select

    return [
        Subject(project.package if project else projects.BUILT_IN, op, seed, schema) for op in select(schema, names)
    ]


def read_case(text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text)
    except (json.JSONDecodeError, RecursionError) as error:
        raise ArgumentError(f"--case is not JSON: {error}") from None


def _prepare(project: Project) -> Schema:
    """Check that the generated code is current, and make a pack importable before it is installed."""
    changes = [change for change in files.compare(project, generate(project)) if change.new or not change.foreign]
    if changes:
        raise InputFileError(f"{project.relative(changes[0].path)} is {changes[0].kind}; run `opwright codegen` first")
    if not project.built_in:
        sys.path.insert(0, str(project.output.parents[project.package.count(".") + 1]))
    elif project.kernels != projects.installed().kernels.resolve():
        raise InputFileError(
            "this command comes from another copy of opwright, so it would check that one; "
            f"run `pip install -e {project.root}`"
        )
    return project_schema(project, Problems())
