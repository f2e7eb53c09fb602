"""A project that has a schema: opwright itself, or an op pack. `[tool.opwright]` describes it."""

from __future__ import annotations

import keyword
import tomllib
from dataclasses import dataclass
from pathlib import Path

from opwright._folders import package_folder
from opwright.errors import InputFileError
from opwright.gen.problems import suggest

BUILT_IN = "opwright"
_KEYS = ("package", "schema", "kernels", "output", "docs")


@dataclass(frozen=True)
class Project:
    root: Path
    package: str
    """Holds the subpackages `generated`, `kernels`, `references` and `composites`. Also the kernels' namespace."""
    schema: Path
    kernels: Path
    output: Path
    docs: Path

    @property
    def built_in(self) -> bool:
        return self.package == BUILT_IN

    def plans_source(self, module: str) -> bytes | None:
        """The text of a module in the package's `plans`, or in opwright's."""
        for package, folder in ((self.package, self.output.parent), (BUILT_IN, package_folder(BUILT_IN))):
            if f"{module}.".startswith(f"{package}.plans."):
                path = folder.joinpath(*module.removeprefix(f"{package}.").split("."))
                files = (path.with_suffix(".py"), path / "__init__.py")
                return next((file.read_bytes() for file in files if file.is_file()), None)
        return None

    def relative(self, path: Path) -> str:
        return (path.relative_to(self.root) if path.is_relative_to(self.root) else path).as_posix()


def installed() -> Project:
    """opwright's own schema and kernels, wherever they are installed. Not for writing to."""
    schema, kernels = (package_folder(f"{BUILT_IN}.{name}") for name in ("schema", "kernels"))
    root = schema.parent
    return Project(root, BUILT_IN, schema / "ml_training.json", kernels, root / "generated", root / "ops.md")


def find(start: Path) -> Project | None:
    """The project that holds the folder `start`, if any does."""
    for root in (start.resolve(), *start.resolve().parents):
        file = root / "pyproject.toml"
        if file.is_file():
            try:
                settings = tomllib.loads(file.read_text("utf-8-sig")).get("tool", {}).get("opwright")
            except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
                raise InputFileError(f"{file}: {error}") from None
            if settings is not None:
                return _from_settings(file, settings)
    return None


def require(start: Path) -> Project:
    project = find(start)
    if project is None:
        raise InputFileError(
            f"no pyproject.toml with a [tool.opwright] table in {start.resolve()} or above it; "
            "`opwright new FOLDER` starts a project"
        )
    return project


def _from_settings(file: Path, settings: object) -> Project:
    if not isinstance(settings, dict):
        raise InputFileError(f"{file}: tool.opwright must be a table")
    for key in sorted(settings.keys() - set(_KEYS)):
        raise InputFileError(f"{file}: unknown setting '{key}' in [tool.opwright]{suggest(key, _KEYS)}")
    for key in _KEYS:
        if not isinstance(settings.get(key), str):
            raise InputFileError(f"{file}: [tool.opwright] needs '{key}', a string")
    package = settings["package"]
    if not all(part.isascii() and part.isidentifier() and not keyword.iskeyword(part) for part in package.split(".")):
        raise InputFileError(f"{file}: package must be a Python package's name (got {package!r})")
    paths = [(file.parent / settings[key]).resolve() for key in _KEYS[1:]]
    for key, path in zip(_KEYS[1:], paths, strict=True):
        if path == file.parent or not path.is_relative_to(file.parent):
            raise InputFileError(f"{file}: {key} must be a path inside the project (got {settings[key]!r})")
    return Project(file.parent, package, *paths)
