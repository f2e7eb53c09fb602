"""Lets capture, the profiler, traces and the verifier see ops and launches. With no observer, each costs one test."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from opwright.runtime.backends.protocol import Command
from opwright.runtime.device import current
from opwright.runtime.device.kernel import Kernel
from opwright.runtime.state import local
from opwright.runtime.tensor import TensorBase

R = TypeVar("R")


class Work(NamedTuple):
    """What a launch does, in terms that outlive its tensors."""

    op: str
    kernel: Kernel
    bytes: int
    """Moved to or from memory, if each element is touched once."""
    flops: int


class Launched(NamedTuple):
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


OnOp = Callable[[str, Mapping[str, Any], Any], object]
"""Called after each op with its name, its arguments and its result."""
OnLaunch = Callable[[Launched], object]
"""Called as each launch is queued, in a replay too."""

observers: list[tuple[OnOp, OnLaunch]] = []


def _ignore(*_: object) -> None:
    pass


@contextlib.contextmanager
def observing(on_op: OnOp = _ignore, on_launch: OnLaunch = _ignore) -> Iterator[None]:
    """See the ops and launches of every thread, inside a `with` block."""
    observers.append(observer := (on_op, on_launch))
    try:
        yield
    finally:
        observers.remove(observer)


def unobserved() -> bool:
    """False when a wrapper is being called back by `observe`; and inside another op, if only launches are watched."""
    if local.reentering:
        local.reentering = False
        return False
    return not local.calls or local.record is not None or any([on_op is not _ignore for on_op, _ in observers])


def observe(name: str, op: Callable[..., R], arguments: Mapping[str, Any], variadic: str = "") -> R:
    """Run a wrapper again from the top, with the observers told of it. `variadic` names its `*` parameter."""
    keywords = dict(arguments)
    leading: list[Any] = []
    if variadic:
        names = op.__code__.co_varnames[: op.__code__.co_argcount]
        leading = [*(keywords.pop(parameter) for parameter in names), *keywords.pop(variadic)]
    outer, recorder = local.calls, local.recorder
    resume = recorder.reads.pause() if recorder and recorder.reads else _ignore
    try:
        local.calls, local.reentering = (*outer, name), True
        result = op(*leading, **keywords)
        if recorder and recorder.mirrors and (not outer or outer[-1].endswith(" backward")):
            recorder.update_mirrors()
    finally:
        local.calls, local.reentering, local.flops = outer, False, 0
        resume()
    for on_op, _ in tuple(observers):
        on_op(name, arguments, result)
    return result


def count_flops(flops: int) -> None:
    """Declare the arithmetic in the next launch, for the size of its batch and the profiler's rates."""
    current().stream.work += flops
    if observers:
        local.flops = flops


def announce(
    command: Command, tensors: Sequence[TensorBase | None], head: bytes, values: Sequence[Any], sharers: int = 1
) -> None:
    """`sharers` is how many launches share the pass over these tensors."""
    kernel: Kernel = command[0].key[0]
    moved = 0
    for tensor, binding in zip(tensors, kernel.bindings, strict=True):
        if tensor is not None:
            count = math.prod(itertools.compress(tensor.shape, tensor.strides))
            moved += count * tensor.dtype.itemsize * (2 if binding.access == "read_write" else 1)
    flops, local.flops = local.flops, 0
    work = Work(local.calls[0] if local.calls else kernel.name, kernel, moved // sharers, flops)
    tell(Launched(command, work, tensors, head, values))


def tell(launched: Launched) -> None:
    for _, on_launch in tuple(observers):
        on_launch(launched)
