"""A kernel's declaration, as the generated registry states it."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

_FORMATS = {"u32": "I", "i32": "i", "f32": "f", "key": "Q"}


@dataclass(frozen=True)
class Library:
    """A schema's kernels: their namespace, and the package that holds their WGSL."""

    namespace: str
    package: str


@dataclass(frozen=True)
class Binding:
    name: str
    access: Literal["read", "write", "read_write", "atomic"]
    vector: int | str = 1
    """Elements in each load or store: 1, 4, or the name of a constant."""
    item_of: str = ""
    """The list that it is part of, if any."""

    def times(self, count: int) -> list[Binding]:
        """The items of a list of at most `count` tensors."""
        return [Binding(f"{self.name}_{index}", self.access, self.vector, self.name) for index in range(count)]


class Hooked(NamedTuple):
    guest: Kernel
    sites: tuple[tuple[str, str], ...]
    """Each binding of the host's that passes through a function of the guest's, with that function."""


@dataclass(frozen=True, eq=False)
class Kernel:
    """Its identity is its library's namespace and its ID."""

    library: Library
    id: int
    name: str
    source: str
    workgroup: int | str
    """Invocations in a workgroup, or the name of a constant."""
    bindings: tuple[Binding, ...]
    push: tuple[tuple[str, str], ...] = ()
    """The name and type of each push constant."""
    constants: tuple[str, ...] = ()
    """The names of the values that the source is specialised on."""
    map: bool = False
    """Whether the source computes one element, and the runtime supplies the indexing."""
    status: str = ""
    """The message for an index that the kernel reports as out of range."""
    overflow: str = ""
    """The ops to name when the kernel reports an overflow, if not its label."""
    product: tuple[str, ...] = ()
    """The functions that the source adds to the built-in GEMM, if that is what it does."""
    hooked: Hooked | None = None
    """For a built-in kernel that has been joined with such a one."""

    @property
    def label(self) -> str:
        """The name, with its namespace if that is a pack's."""
        if self.hooked:
            return f"{self.hooked.guest.label} in {self.name}"
        return f"{self.library.namespace}.{self.name}".removeprefix("opwright.")

    @cached_property
    def fields(self) -> tuple[tuple[str, str], ...]:
        """The push block after a map's layout: the workgroup count, each binding's offset, then `push`."""
        return (("groups", "u32"), *((f"{binding.name}_offset", "u32") for binding in self.bindings), *self.push)

    @cached_property
    def packer(self) -> struct.Struct:
        return struct.Struct("<" + "".join(_FORMATS[kind] for _, kind in self.fields))
