"""Strided tensors, their geometry, and copies to and from the host."""

from opwright.runtime.tensor.base import (
    TensorBase,
    View,
    base_of,
    empty,
    from_host,
    immediate,
    is_aliased,
    is_newer,
    layout_of,
    make,
    move,
    synchronize,
    upload,
    view,
)

__all__ = [
    "TensorBase",
    "View",
    "base_of",
    "empty",
    "from_host",
    "immediate",
    "is_aliased",
    "is_newer",
    "layout_of",
    "make",
    "move",
    "synchronize",
    "upload",
    "view",
]
