"""Modules that hold others in order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, Self

from opwright.errors import ArgumentTypeError
from opwright.nn.module import Module


class ModuleList(Module):
    """A list whose modules' parameters count as its own. They are named 0, 1, 2 and so on."""

    def __init__(self, modules: Iterable[Module] = ()) -> None:
        self.extend(modules)

    def append(self, module: Module) -> Self:
        self._put(len(self), module)
        return self

    def extend(self, modules: Iterable[Module]) -> Self:
        for module in modules:
            self.append(module)
        return self

    def _put(self, index: int, module: Module) -> None:
        if not isinstance(module, Module):
            raise ArgumentTypeError(f"{type(self).__name__} holds modules (got {type(module).__name__})")
        setattr(self, str(index), module)

    def __iter__(self) -> Iterator[Module]:
        return (child for name, child in self.named_children() if name.isdecimal())

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, index: int | slice) -> Any:
        chosen = list(iter(self))[index]
        return self._holding(chosen) if isinstance(chosen, list) else chosen

    def __setitem__(self, index: int, module: Module) -> None:
        self._put(range(len(self))[index], module)

    def _holding(self, modules: list[Module]) -> ModuleList:
        return ModuleList(modules)


class Sequential(ModuleList):
    """Calls its modules one after another."""

    def __init__(self, *modules: Module) -> None:
        super().__init__(modules)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input

    def _holding(self, modules: list[Module]) -> ModuleList:
        return Sequential(*modules)
