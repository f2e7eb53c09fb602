"""The generator from end to end."""

from __future__ import annotations

import functools
from pathlib import Path

from opwright.gen import project as projects
from opwright.gen.check_kernels import check_kernels
from opwright.gen.check_ops import check_ops
from opwright.gen.formulas import plan_formula
from opwright.gen.load import Reader, folder_reader, load
from opwright.gen.model import Schema
from opwright.gen.parse import build
from opwright.gen.problems import Problems
from opwright.gen.project import Project
from opwright.gen.render import render
from opwright.gen.scope import World
from opwright.gen.wrappers import plan


def read_schema(name: str, read: Reader, trusted: bool = False) -> Schema:
    """Parse a schema without checking its meaning."""
    problems = Problems()
    schema = build(load(name, read, problems, trusted), problems)
    problems.raise_if_any()
    return schema


def project_schema(project: Project, trusted: bool = False) -> Schema:
    return read_schema(project.relative(project.schema), folder_reader(project.root), trusted)


@functools.cache
def built_in_schema() -> Schema:
    return project_schema(projects.installed(), trusted=True)


def generate(project: Project) -> dict[Path, str]:
    """Return the text of every generated file, or raise `SchemaError` with all of the schema's mistakes."""
    problems = Problems()
    schema = build(load(project.relative(project.schema), folder_reader(project.root), problems), problems)
    check_kernels(schema, project, problems)
    check_ops(schema, project, problems)
    built_in = {} if project.built_in else {str(op.name): op for op in built_in_schema().ops if not op.internal}
    world = World(project, schema, built_in)
    plans = [plan(world, op, problems.about("op", op.name)) for op in schema.ops]
    formulas = [plan_formula(world, one, problems.about("formula", name)) for name, one in schema.formulas.items()]
    problems.raise_if_any()
    return render(project, schema, plans, formulas)
