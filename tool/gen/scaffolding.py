"""Starts an op pack."""

from __future__ import annotations

import keyword
import re
import shutil
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from opwright._version import VERSION
from opwright.errors import InputFileError
from opwright.gen import files
from opwright.gen import project as projects
from opwright.gen.load import json_schema_text
from opwright.gen.pipeline import generate
from opwright.gen.project import Project
from opwright.gen.render import environment

EXAMPLE_OP = "swish"
SCHEMA_FILE = "schema/ops.json"
_TAKEN = ("opwright", "numpy", "wgpu", "jinja2", "jsonschema", "rich", "pytest", "schema", "tests", "docs")
_FILES = {
    "pyproject.toml": "pyproject.toml",
    "README.md": "README.md",
    ".gitignore": "gitignore",
    ".pre-commit-config.yaml": "pre-commit-config.yaml",
    ".github/workflows/ci.yml": "ci.yml",
    "tests/test_ops.py": "test_ops.py",
    "{package}/__init__.py": "package.py",
}
_EXAMPLE = {
    SCHEMA_FILE: "ops.json",
    "{package}/kernels/activation/swish.wgsl": "swish.wgsl",
    "{package}/references/activation.py": "activation.py",
}


def package_name(folder: Path) -> str:
    name = re.sub(r"[^a-z0-9]+", "_", folder.name.lower()).strip("_")
    if (
        not re.fullmatch(r"[a-z]\w{0,39}", name)
        or keyword.iskeyword(name)
        or name in (*_TAKEN, *sys.stdlib_module_names)
    ):
        raise InputFileError(
            f"'{folder.name}' cannot name a package: choose up to 40 letters, digits, - and _, starting with a letter, "
            "that no keyword or other module has"
        )
    return name


def create_pack(folder: Path, own: Mapping[str, str] | None = None) -> Project:
    """Fill a new or empty folder, with the example op or with `own` files, in whose paths `{package}` is the package.

    The pack is built elsewhere first, so a mistake leaves nothing behind.
    """
    package = package_name(folder.resolve())
    if folder.exists() and (not folder.is_dir() or any(entry.name != ".git" for entry in folder.iterdir())):
        raise InputFileError(f"{folder} already exists and is not an empty folder")
    contents = {
        path.format(package=package): environment()
        .get_template(f"scaffold/{name}.j2")
        .render(package=package, version=VERSION, example=not own)
        for path, name in (_FILES if own else _FILES | _EXAMPLE).items()
    }
    contents |= {path.format(package=package): text for path, text in (own or {}).items()}
    contents |= {
        "schema/opwright.schema.json": json_schema_text(),
        f"{package}/py.typed": "",
        f"{package}/kernels/__init__.py": '"""Hand-written WGSL."""\n',
        f"{package}/references/__init__.py": '"""Each op in float64 NumPy, for checking only."""\n',
    }
    with tempfile.TemporaryDirectory() as scratch:
        files.apply([files.Change(Path(scratch, path), None, text.encode()) for path, text in contents.items()])
        draft = projects.require(Path(scratch))
        files.apply(files.compare(draft, generate(draft)))
        folder.mkdir(parents=True, exist_ok=True)
        for entry in Path(scratch).iterdir():
            shutil.move(entry, folder / entry.name)
    return projects.require(folder)
