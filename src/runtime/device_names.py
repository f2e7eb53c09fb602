"""PyTorch's names for devices. There is one device, and each of them means it."""

from __future__ import annotations

import re
from dataclasses import dataclass

from opwright.errors import ArgumentError, ArgumentTypeError

_TYPES = ("webgpu", "cpu", "cuda", "mps", "xpu")


@dataclass(frozen=True, init=False, repr=False)
class DeviceName:
    """A name such as "cuda:0". All are equal, since all mean the adapter in use."""

    type: str
    index: int | None

    def __init__(self, type: DeviceName | str | int, index: int | None = None) -> None:
        if isinstance(type, bool) or not isinstance(type, DeviceName | str | int):
            raise ArgumentTypeError(f'a device is a name such as "cuda" (got {type.__class__.__name__})')
        name = f"{'cuda:' * isinstance(type, int)}{type}{'' if index is None else f':{index}'}"
        parts = re.fullmatch(rf"({'|'.join(_TYPES)})(?::([0-9]+))?", name)
        if parts is None:
            raise ArgumentError(f"a device is one of {', '.join(_TYPES)}, which all mean the same (got {name!r})")
        if parts[2] not in (None, "0"):
            raise ArgumentError(f"a process has one device, which OPWRIGHT_ADAPTER chooses (got {name!r})")
        object.__setattr__(self, "type", parts[1])
        object.__setattr__(self, "index", parts[2] and 0)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DeviceName)

    def __hash__(self) -> int:
        return 0

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device({str(self)!r})"


AnyDevice = DeviceName | str | int | None
THE_DEVICE = DeviceName("webgpu")
