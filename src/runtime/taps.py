"""Lets capture, the profiler and the verifier see each launch as it is queued."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from opwright.runtime.backend import Command
from opwright.runtime.kernel import Kernel
from opwright.runtime.observe import observing
from opwright.runtime.state import local
from opwright.runtime.tensor import TensorBase


@dataclass(frozen=True)
class Work:
    """What a launch does, in terms that outlive its tensors."""

    op: str
    kernel: Kernel
    bytes: int
    """Moved to or from memory, if each element is touched once."""
    flops: int


@dataclass(frozen=True)
class Launched:
    command: Command
    work: Work
    tensors: Sequence[TensorBase | None] = ()
    """Empty in a replay, as are the other two."""
    head: bytes = b""
    values: Sequence[Any] = ()
    """`head` and these, packed, make the command's push constants."""

    def written(self) -> list[TensorBase]:
        pairs = zip(self.tensors, self.work.kernel.bindings, strict=False)
        return [tensor for tensor, binding in pairs if tensor is not None and binding.access != "read"]


taps: list[Callable[[Launched], None]] = []


@contextlib.contextmanager
def tapping(tap: Callable[[Launched], None]) -> Iterator[None]:
    taps.append(tap)
    try:
        with observing(lambda *_: None):  # makes wrappers say which op is running
            yield
    finally:
        taps.remove(tap)


def announce(command: Command, tensors: Sequence[TensorBase | None], head: bytes, values: Sequence[Any]) -> None:
    kernel: Kernel = command[0].key[0]
    moved = sum(
        math.prod(n for n, stride in zip(tensor.shape, tensor.strides, strict=True) if stride)
        * tensor.dtype.itemsize
        * (2 if binding.access == "read_write" else 1)
        for tensor, binding in zip(tensors, kernel.bindings, strict=True)
        if tensor is not None
    )
    flops, local.flops = local.flops, 0
    tell(
        Launched(
            command, Work(local.calls[0] if local.calls else kernel.name, kernel, moved, flops), tensors, head, values
        )
    )


def tell(launched: Launched) -> None:
    for tap in tuple(taps):
        tap(launched)
