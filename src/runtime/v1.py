"""Version 1 of the interface that generated code calls.

Op packs commit code that imports this module, so it only ever grows: an addition raises `REVISION`,
and a change that would break a caller goes into a new module beside this one.
"""

from __future__ import annotations

from opwright._version import VERSION
from opwright.errors import InterfaceError
from opwright.runtime.autograd import Differentiable, Record, needs_grad, no_grad, no_gradient
from opwright.runtime.calls import check, functions
from opwright.runtime.calls.launch import launch, launch_map, launch_repeatedly
from opwright.runtime.calls.products import Hooks, launch_product
from opwright.runtime.calls.updates import Update
from opwright.runtime.calls.variants import choose, pick, verifying
from opwright.runtime.calls.writes import (
    all_written,
    check_out,
    deliver,
    dense,
    dense_all,
    destination,
    unalias,
    unalias_all,
    written,
)
from opwright.runtime.device import facts as device
from opwright.runtime.device.device import matrix_units
from opwright.runtime.device.kernel import Binding, Kernel, Library
from opwright.runtime.device_names import DeviceName
from opwright.runtime.dtypes import DType, bfloat16, bool_, float16, float32, int32
from opwright.runtime.dynamic import Dynamic, Generator, checked, drawing_from
from opwright.runtime.observe.observers import count_flops, observe, observers, unobserved
from opwright.runtime.roles import register_role
from opwright.runtime.tensor import TensorBase, empty, view

__all__ = [
    "REVISION",
    "Binding",
    "DType",
    "DeviceName",
    "Differentiable",
    "Dynamic",
    "Generator",
    "Hooks",
    "Kernel",
    "Library",
    "Record",
    "TensorBase",
    "Update",
    "all_written",
    "bfloat16",
    "bool_",
    "check",
    "check_out",
    "checked",
    "choose",
    "count_flops",
    "deliver",
    "dense",
    "dense_all",
    "destination",
    "device",
    "drawing_from",
    "empty",
    "float16",
    "float32",
    "functions",
    "int32",
    "launch",
    "launch_map",
    "launch_product",
    "launch_repeatedly",
    "matrix_units",
    "needs_grad",
    "no_grad",
    "no_gradient",
    "observe",
    "observers",
    "pick",
    "register_role",
    "require",
    "unalias",
    "unalias_all",
    "unobserved",
    "verifying",
    "view",
    "written",
]

REVISION = 4


def require(revision: int, *, package: str, generator: str) -> None:
    """Refuse code that was generated for a later revision of this interface."""
    if revision > REVISION:
        raise InterfaceError(f"{package} needs opwright {generator} or later, and this is {VERSION}")
