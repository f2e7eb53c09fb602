"""Whose code a function or a class is, which decides how capture treats it."""

from __future__ import annotations

import sys
import types

QUIET = {"logging", "warnings", "_warnings", "_py_warnings", "importlib", "pdb", "tqdm", "ipykernel"}
"""What these do, and all that they call, has no bearing on the launches."""

_UNFOLLOWED = {*sys.stdlib_module_names, *QUIET, "opwright", "numpy", "wgpu", "cffi"}
_STATELESS = {
    *QUIET,
    *("opwright", "numpy", "builtins", "math", "cmath", "operator", "itertools", "functools", "contextlib", "typing"),
    *("collections", "dataclasses", "copy", "enum", "types", "argparse", "numbers", "fractions", "bisect", "re"),
}
_STATEFUL = {
    *("open", "input", "eval", "exec", "globals", "locals", "id", "attrgetter", "methodcaller"),
    *("load", "loadtxt", "fromfile", "default_rng"),
}


def package(module: object) -> str:
    """The top of a module's dotted name."""
    return module.partition(".")[0] if isinstance(module, str) else ""


def home(value: object) -> str:
    """The package that defines a function or a class, or else the value's class."""
    if type(value) is types.MethodType:
        return home(value.__func__)
    if type(value) is types.FunctionType:  # not `__module__`, which a decorator copies from what it wraps
        return package(value.__globals__.get("__name__"))
    if issubclass(type(value), (type, types.BuiltinFunctionType)):
        return package(getattr(value, "__module__", None) or type(getattr(value, "__self__", None)).__module__)
    return package(type(value).__module__)


def is_followed(name: str) -> bool:
    """Whether a package is the user's, installed or not."""
    return name not in _UNFOLLOWED


def hides_state(value: object) -> bool:
    """Whether calling this may depend on something that no guard can read: a clock, a file, an extension's memory."""
    if is_followed(home(value)):
        return type(value) is types.BuiltinFunctionType
    name = getattr(value, "__name__", type(value).__name__)
    return home(value).lstrip("_") not in _STATELESS or name in _STATEFUL or hasattr(value, "cache_info")
