"""`opwright verify`."""

from __future__ import annotations

import argparse
import json
import shlex
import sys
from pathlib import Path
from typing import Any

from opwright.errors import ArgumentError, InputFileError
from opwright.gen import files
from opwright.gen import project as projects
from opwright.gen.check_ops import describes_input
from opwright.gen.model import Input, Op, Schema
from opwright.gen.pipeline import built_in_schema, generate, project_schema
from opwright.gen.problems import Problems, suggest
from opwright.gen.project import Project


def run(arguments: argparse.Namespace) -> int:
    project = projects.find(Path.cwd())
    schema = built_in_schema() if project is None else _prepare(project)
    for name in arguments.ops:
        if name not in schema.op_by_name:
            raise ArgumentError(f"the schema {schema.name} has no op '{name}'{suggest(name, schema.op_by_name)}")
    ops = [schema.op_by_name[name] for name in arguments.ops] or list(schema.ops)
    case = None if arguments.case is None else _read_case(arguments.case, ops)

    # These import the generated code, which has only now been found to be current.
    from opwright.runtime.device import current
    from opwright.verify.report import verify
    from opwright.verify.subject import Subject
    from opwright.verify.trials import CHECKS

    print(f"Calls that passed each check, on {current().adapter.description}\n")
    width = max([2, *(len(op.name) for op in ops)])
    print(f"{'op':<{width}}  " + "  ".join(CHECKS))
    failed = 0
    for op in ops:
        report = verify(
            Subject(project.package if project else projects.BUILT_IN, op, arguments.seed), arguments.random, case
        )
        failure = report.failure
        cells = {
            check: "FAIL" if failure and failure.check == check else report.passed.get(check) or "-" for check in CHECKS
        }
        row = "  ".join(f"{cell:>{len(check)}}" for check, cell in cells.items())
        print(f"{op.name:<{width}}  {row}  {'FAILED' if failure else 'ok'}", flush=True)
        if failure:
            failed += 1
            spec = json.dumps(failure.spec)
            print(f"    {failure.how}: {failure.message}")
            replay = f" --case {shlex.quote(spec)}" if failure.spec and failure.check != "rejects" else ""
            if failure.spec:
                print(f"    {'smallest failing case' if replay else 'case'}: {spec}")
            print(f"    reproduce: opwright verify {op.name} --seed {arguments.seed}{replay}")
    print(f"\n{len(ops) - failed} passed, {failed} failed")
    return int(bool(failed))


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


def _read_case(text: str, ops: list[Op]) -> dict[str, Any]:
    try:
        case = json.loads(text)
    except json.JSONDecodeError as error:
        raise ArgumentError(f"--case is not JSON: {error}") from None
    if not isinstance(case, dict) or len(ops) != 1:
        raise ArgumentError("--case takes a JSON object of arguments, and exactly one op")
    for name in case.keys() - ops[0].arguments.keys() - {"$comment"}:
        raise ArgumentError(f"{ops[0].name} has no argument '{name}'{suggest(name, ops[0].arguments)}")
    for name, argument in ops[0].arguments.items():
        if name not in case and not argument.has_default:
            raise ArgumentError(f"--case gives no '{name}'")
        if isinstance(argument, Input) and not describes_input(argument, case.get(name)):
            raise ArgumentError(f"--case must give '{name}' as a sample would: a shape, or an object with one")
    return case
