"""Finds the folders that hold schemas and kernels."""

from __future__ import annotations

import functools
import importlib.util
from pathlib import Path

from opwright.errors import InputFileError


@functools.cache
def package_folder(package: str) -> Path:
    spec = importlib.util.find_spec(package)
    for location in (spec and spec.submodule_search_locations) or ():
        if Path(location).is_dir():
            return Path(location)
    raise InputFileError(f"the folder of the package {package} is not installed")
