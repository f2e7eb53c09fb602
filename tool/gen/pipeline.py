"""The generator from end to end."""

from __future__ import annotations

import functools
from pathlib import Path

from opwright._signals import passing_on_signals
from opwright.gen import project as projects
from opwright.gen.check_kernels import check_kernels
from opwright.gen.check_ops import check_ops, find_planner
from opwright.gen.load import Loaded, Reader, folder_reader, load
from opwright.gen.model import Schema
from opwright.gen.parse import build
from opwright.gen.planners import Planners
from opwright.gen.problems import Problems
from opwright.gen.project import Project
from opwright.gen.render import render
from opwright.gen.scope import World


@functools.cache
def _built_in() -> Loaded:
    project = projects.installed()
    return load(project.relative(project.schema), folder_reader(project.root), Problems(), trusted=True)


@functools.cache
def built_in_schema() -> Schema:
    return build(_built_in(), Problems())


@passing_on_signals()
def read_schema(name: str, read: Reader, problems: Problems, lend: bool = True) -> Schema:
    """Parse a schema without checking its meaning."""
    return build(load(name, read, problems, lender=_built_in() if lend else None), problems)


def project_schema(project: Project, problems: Problems) -> Schema:
    return read_schema(project.relative(project.schema), folder_reader(project.root), problems, not project.built_in)


@passing_on_signals()
def generate(project: Project) -> dict[Path, str]:
    """Return the text of every generated file, or raise `SchemaError` with all of the schema's mistakes."""
    problems = Problems()
    schema = project_schema(project, problems)
    check_kernels(schema, project, problems)
    check_ops(schema, project, problems)
    lent = {} if project.built_in else built_in_schema().function_by_name
    built_in = {str(name): op for name, op in lent.items() if not op.internal}
    sources = Planners(project.package, project.plans_source)
    found = {str(op.name): find_planner(op, sources, problems.about("op", op.name)) for op in schema.ops if op.plan}
    world = World(project, schema, built_in, {name: planner for name, planner in found.items() if planner})
    files = render(world, problems)
    problems.raise_if_any()
    return files
