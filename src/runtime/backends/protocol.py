"""What the runtime asks of a WebGPU implementation."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

from opwright.plans import MatrixUnits

PUSH_BYTES = 128
MAX_DISPATCHES = 2048  # in one submit, since a query set holds 4,096 timestamps
WEBGPU_LIMITS = {
    "max-buffer-size": 256 << 20,
    "max-storage-buffer-binding-size": 128 << 20,
    "max-storage-buffers-per-shader-stage": 8,
    "max-compute-workgroup-storage-size": 16384,
    "max-compute-invocations-per-workgroup": 256,
    "max-compute-workgroup-size-x": 256,
    "max-immediate-size": 0,
}
"""The defaults of WebGPU, which every adapter has."""

Buffer: TypeAlias = Any
Range: TypeAlias = tuple[Buffer, int, int]
"""A buffer, an offset and a size, in bytes."""


@dataclass(frozen=True)
class Adapter:
    """A GPU, or a software stand-in for one, as one graphics API presents it."""

    runtime: str
    """wgpu or dawn."""
    name: str
    driver: str
    api: str
    kind: str
    """DiscreteGPU, IntegratedGPU, VirtualGPU, CPU or Unknown."""
    features: frozenset[str]
    limits: dict[str, int]
    handle: Any = field(repr=False)
    matrix: MatrixUnits | None = None
    memory: int = 0
    """The bytes that it has for buffers, or 0 if that is not known."""

    @property
    def description(self) -> str:
        return f"{self.name}, {self.api}, {self.kind}, {self.driver}"


@dataclass(eq=False, slots=True)
class Pipeline:
    layout: Any
    handle: Any = None
    """None while it is being compiled in the background."""
    finish: Callable[[], Any] | None = None
    """Waits for that and gives the handle, or raises DeviceError."""
    owner: Any = None


class Bound(Protocol):
    """A pipeline with a bind group for it."""

    key: tuple[Any, ...]
    pipeline: Pipeline
    group: Any


Command: TypeAlias = tuple[Bound, bytes, int, int]
"""A dispatch: what it runs on, its push constants, and its workgroups along x and y."""

Claim: TypeAlias = Iterable[object]
"""Gives one item if a submit is still wanted. It is asked at the moment of the submit, and must run no Python code."""


class Backend(Protocol):
    """An open device and its queue. Callers serialise `submit`, `read` and `write`. A loss raises DeviceError."""

    timeout: float
    """The seconds after which a wait raises DeviceError, where the runtime lets it."""

    immediates: bool
    """Whether push constants travel with a dispatch. If not, they are the uniform buffer of bind group 1."""

    directives: str
    """What must stand before a module's own text, for the features in use."""

    def create_buffer(self, size: int) -> Buffer:
        """Raises OutOfMemoryError. The buffer is freed once nothing refers to it."""

    def destroy_buffer(self, buffer: Buffer) -> None:
        """Free its memory now, whatever still refers to it. No command that uses it may be submitted again."""

    def create_pipeline(self, label: str, source: str, writable: Sequence[bool], later: bool = False) -> Pipeline:
        """Compile `entry_point`, with a storage buffer for each of `writable`. Raises KernelError.

        With `later`, the source is validated now, and the driver may compile it in the background.
        """

    def create_bind_group(self, pipeline: Pipeline, ranges: Sequence[Range]) -> Any:
        """Bind the ranges, in order."""

    def submit(self, commands: Sequence[Command], claim: Claim) -> None:
        """Queue dispatches and return without waiting for them."""

    def submit_timed(self, commands: Sequence[Command], claim: Claim) -> list[tuple[float, float]]:
        """Run dispatches, and return when each began and ended, in nanoseconds."""

    def write(self, buffer: Buffer, data: memoryview) -> None:
        """Fill the start of a buffer, after everything submitted so far. The length is a multiple of 4."""

    def read(self, ranges: Sequence[Range]) -> bytearray:
        """Wait for the queue and return the ranges, end to end. Raises DeviceError if any submit did not run."""

    def wait(self) -> None:
        """Return once all that was submitted has run."""
