"""`opwright codegen`."""

from __future__ import annotations

import argparse
import sys
import time
from pathlib import Path

from opwright.errors import InputFileError
from opwright.gen import files
from opwright.gen import project as projects
from opwright.gen.pipeline import generate
from opwright.gen.project import Project

_POLL_SECONDS = 0.2


def run(arguments: argparse.Namespace) -> int:
    project = projects.require(Path.cwd())
    if arguments.check:
        return _check(project)
    if arguments.watch:
        _watch(project)
    regenerate(project)
    return 0


def regenerate(project: Project) -> None:
    changes = files.compare(project, generate(project))
    if taken := [project.relative(change.path) for change in changes if change.foreign and change.new is not None]:
        raise InputFileError(
            f"codegen would overwrite {', '.join(taken)}, which it did not write; nothing changed. "
            "Move or delete that, or choose another `output` or `docs` under [tool.opwright] in pyproject.toml"
        )
    own = [change for change in changes if not change.foreign]
    files.apply(own)
    for change in changes:
        name = project.relative(change.path)
        if change.foreign:
            print(f"warning: {name} was not generated, so it was left alone; move it elsewhere", file=sys.stderr)
        else:
            print(f"{'removed' if change.new is None else 'wrote'} {name}")
    if not own:
        print("generated files are up to date")


def _check(project: Project) -> int:
    changes = files.compare(project, generate(project))
    for change in changes:
        print(change.diff(project.relative(change.path)), end="")
    for change in changes:
        print(f"{project.relative(change.path)}: {change.kind}", file=sys.stderr)
    if changes:
        print("generated files differ from the schema; run `opwright codegen`", file=sys.stderr)
    else:
        print("generated files are up to date")
    return int(bool(changes))


def _snapshot(project: Project) -> list[tuple[Path, int, int]] | None:
    watched = [
        project.root / "pyproject.toml",
        *project.schema.parent.rglob("*.json"),
        *project.kernels.rglob("*.wgsl"),
        *project.output.parent.glob("plans/*.py"),
    ]
    try:
        return sorted((path, status.st_mtime_ns, status.st_size) for path in watched for status in [path.stat()])
    except OSError:  # an editor is replacing a file
        return None


def _watch(project: Project) -> None:
    seen = None
    while True:
        now = _snapshot(project)
        if now is not None and now != seen:
            seen = now
            try:
                project = projects.require(project.root)
                regenerate(project)
            except InputFileError as error:
                print(error, file=sys.stderr)
            print("watching for changes; Ctrl-C stops", flush=True)
        time.sleep(_POLL_SECONDS)
