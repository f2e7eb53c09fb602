"""Element types."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """An element type. There are five instances; compare them with `is` or `==`."""

    name: str
    itemsize: int
    """Bytes that an element takes on the device."""
    is_floating_point: bool

    def __repr__(self) -> str:
        return f"opwright.{self.name}"

    def __str__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return "bool_" if self.name == "bool" else self.name


float32 = DType("float32", 4, True)
float16 = DType("float16", 2, True)
bfloat16 = DType("bfloat16", 2, True)
int32 = DType("int32", 4, False)
bool_ = DType("bool", 4, False)

BY_NAME = {dtype.name: dtype for dtype in (float32, float16, bfloat16, int32, bool_)}
