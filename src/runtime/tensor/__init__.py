"""Strided tensors, their geometry, and copies to and from the host."""

from opwright.runtime.tensor.base import (
    TensorBase,
    empty,
    from_host,
    immediate,
    is_aliased,
    make,
    synchronize,
    upload,
    view,
)

__all__ = ["TensorBase", "empty", "from_host", "immediate", "is_aliased", "make", "synchronize", "upload", "view"]
