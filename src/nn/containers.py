"""Modules that hold modules or parameters, by place or by name."""

from __future__ import annotations

import itertools
from collections import OrderedDict
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, ClassVar, Generic, Self, TypeVar

from opwright.generated.tensor import Tensor
from opwright.nn.module import Module, check_member
from opwright.nn.parameter import Parameter
from opwright.runtime.attributes import own_attributes

T = TypeVar("T", Module, Parameter)


class _Container(Module, Generic[T]):
    """Its items are its attributes of one kind, and those for which it was given None."""

    _item_kind: ClassVar[type[Any]] = Module
    _vacancies: frozenset[str] = frozenset()

    def _is_member(self, name: str, value: object) -> bool:
        return super()._is_member(name, value) or name in own_attributes(self).get("_vacancies", ())

    def _named_items(self) -> dict[str, T]:
        kind, held = type(self)._item_kind, vars(self)
        return {
            name: held[name]
            for name, x in held.items()
            if isinstance(x, kind) or (x is None and name in self._vacancies)
        }

    def _checked_item(self, name: str, item: Any) -> Any:
        if self._item_kind is Parameter and isinstance(item, Tensor) and not isinstance(item, Parameter):
            item = Parameter(item)
        check_member(self, type(self).__name__, name, item, self._item_kind)
        return item

    def _put(self, name: str, item: Any) -> None:
        setattr(self, name, self._checked_item(name, item))
        if item is None:
            self._vacancies |= {name}

    def __len__(self) -> int:
        return len(self._named_items())

    def extra_repr(self) -> str:
        items = self.named_parameters(recurse=False, remove_duplicate=False) if self._item_kind is Parameter else ()
        return "\n".join(f"({name}): {x.dtype}{list(x.shape)}" for name, x in items)


class _List(_Container[T]):
    def __iter__(self) -> Iterator[T]:
        return iter(self._named_items().values())

    def __getitem__(self, index: int | slice) -> Any:
        chosen = list(self._named_items().items())[index]
        return self._holding(OrderedDict(chosen)) if isinstance(chosen, list) else chosen[1]

    def __setitem__(self, index: int, item: T | None) -> None:
        self._put(list(self._named_items())[index], item)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self._named_items().values())
        del items[index]
        self._renumber(items)

    def append(self, item: T | None, /) -> Self:
        return self.extend([item])

    def extend(self, items: Iterable[T | None], /) -> Self:
        free = (name for name in map(str, itertools.count(len(self))) if name not in own_attributes(self))
        for name, item in zip(free, list(items), strict=False):
            self._put(name, item)
        return self

    def __iadd__(self, items: Iterable[T | None]) -> Self:
        return self.extend(items)

    def __add__(self, items: Iterable[T]) -> Any:
        return self[:0].extend([*self, *items])

    def insert(self, index: int, module: T) -> Self:
        items = list(self._named_items().values())
        items.insert(index, self._checked_item(str(index), module))
        self._renumber(items)
        return self

    def pop(self, key: int | slice) -> Any:
        item = self[key]
        del self[key]
        return item

    def _renumber(self, items: list[T]) -> None:
        for name in self._named_items():
            delattr(self, name)
        self.extend(items)

    def _holding(self, items: OrderedDict[str, T]) -> _List[T]:
        raise NotImplementedError


class ModuleList(_List[Module]):
    """A list whose modules' parameters count as its own. They are named 0, 1, 2 and so on."""

    def __init__(self, modules: Iterable[Module | None] | None = None) -> None:
        self.extend(() if modules is None else modules)

    def _holding(self, items: OrderedDict[str, Module]) -> ModuleList:
        return ModuleList(items.values())


class Sequential(ModuleList):
    """Calls its modules one after another. Given one `OrderedDict`, it names them by its keys."""

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        named = modules[0].items() if len(modules) == 1 and isinstance(modules[0], Mapping) else enumerate(modules)
        for name, module in named:
            self._put(str(name), module)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input

    def _holding(self, items: OrderedDict[str, Module]) -> Sequential:
        return Sequential(items)


class ParameterList(_List[Parameter]):
    """A list of parameters. A tensor that is put in becomes one."""

    _item_kind = Parameter

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        self.extend(() if values is None else values)

    def _holding(self, items: OrderedDict[str, Parameter]) -> ParameterList:
        return ParameterList(items.values())


class _Dict(_Container[T]):
    def __getitem__(self, key: str) -> T:
        return self._named_items()[key]

    def __setitem__(self, key: str, item: T | None) -> None:
        self._put(key, item)

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._named_items())

    def __contains__(self, key: object) -> bool:
        return key in self._named_items()

    def keys(self) -> KeysView[str]:
        return self._named_items().keys()

    def values(self) -> ValuesView[T]:
        return self._named_items().values()

    def items(self) -> ItemsView[str, T]:
        return self._named_items().items()

    def pop(self, key: str) -> T:
        item = self[key]
        delattr(self, key)
        return item

    def clear(self) -> None:
        for key in self:
            delattr(self, key)

    def update(self, items: Mapping[str, Any] | _Dict[T] | Iterable[tuple[str, Any]], /) -> None:
        for key, item in items.items() if isinstance(items, Mapping | _Dict) else items:
            self[key] = item


class ModuleDict(_Dict[Module]):
    """A dict whose modules' parameters count as its own. Each module is an attribute too."""

    def __init__(self, modules: Mapping[str, Module | None] | Iterable[tuple[str, Module]] | None = None) -> None:
        self.update(() if modules is None else modules)


class ParameterDict(_Dict[Parameter]):
    """A dict of parameters. A tensor that is put in becomes one."""

    _item_kind = Parameter

    def __init__(self, parameters: Mapping[str, Tensor] | Iterable[tuple[str, Tensor]] | None = None) -> None:
        self.update(() if parameters is None else parameters)

    def update(self, items: Mapping[str, Any] | _Dict[Parameter] | Iterable[tuple[str, Any]], /) -> None:
        """As in PyTorch, a plain dict goes in by the order of its keys."""
        unordered = isinstance(items, Mapping) and not isinstance(items, OrderedDict)
        super().update(sorted(dict(items).items()) if unordered else items)

    def get(self, key: str, default: Any = None) -> Any:
        return self._named_items().get(key, default)
