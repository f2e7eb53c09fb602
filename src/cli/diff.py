"""`opwright diff`."""

from __future__ import annotations

import argparse
import os
import subprocess
from pathlib import Path

from opwright.errors import InputFileError
from opwright.gen import project as projects
from opwright.gen.compatibility import differences
from opwright.gen.load import folder_reader
from opwright.gen.model import Schema
from opwright.gen.pipeline import read_schema
from opwright.gen.problems import Problems


def run(arguments: argparse.Namespace) -> int:
    found = differences(_schema(arguments.old), _schema(arguments.new))
    breaking = [difference for difference in found if difference.breaking]
    for title, group in (("Breaking", breaking), ("Compatible", [d for d in found if not d.breaking])):
        if group:
            print(f"{title}:", *(f"  {difference}" for difference in group), "", sep="\n")
    print(f"{len(breaking)} breaking, {len(found) - len(breaking)} compatible" if found else "no changes")
    return int(bool(breaking))


def _schema(name: str) -> Schema:
    problems = Problems()
    if os.path.isfile(name):
        path = Path(name).resolve()
        project = projects.find(path.parent)
        root = project.root if project else path.parent
        schema = read_schema(path.relative_to(root).as_posix(), folder_reader(root), problems)
    else:
        schema = _from_git(name, problems)
    problems.raise_if_any()
    return schema


def _git(folder: Path, *arguments: str) -> bytes | None:
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=False)
    except FileNotFoundError:
        return None
    return None if done.returncode else done.stdout


def _from_git(name: str, problems: Problems) -> Schema:
    revision, _, path = name.partition(":")
    commit = _git(Path.cwd(), "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
    if commit is None:
        raise InputFileError(f"{name} is neither a file nor a git revision")
    folder, prefix = Path.cwd(), ""
    if not path:
        project = projects.require(folder)
        folder, path, prefix = project.root, project.relative(project.schema), "./"

    def read(file: str) -> bytes:
        data = _git(folder, "cat-file", "blob", f"{commit.decode().strip()}:{prefix}{file}")
        if data is None:
            raise OSError(0, f"it is not in the revision {revision}")
        return data

    return read_schema(path, read, problems)
