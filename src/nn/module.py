"""The base class of layers and models."""

from __future__ import annotations

import contextlib
import functools
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, NoReturn, Self, TypeVar

from opwright import _missing
from opwright.composites.quantized import Quantized
from opwright.errors import ArgumentError, ArgumentTypeError
from opwright.generated.tensor import Tensor
from opwright.nn.hooks import Hookable
from opwright.nn.parameter import Buffer, Parameter
from opwright.nn.weights import state_of
from opwright.runtime.attributes import own_attributes
from opwright.runtime.autograd import clear_grads, no_grad
from opwright.runtime.calls import check
from opwright.runtime.device_names import AnyDevice, DeviceName
from opwright.runtime.dtypes import DType, bfloat16, float16, float32
from opwright.runtime.dynamic import Settings
from opwright.runtime.tensor import from_host
from opwright.runtime.tensor.conversions import target

__all__ = ["Module", "Parameter"]

T = TypeVar("T")


class LoadResult(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class Module(Hookable):
    """Subclass it, assign parameters and modules as attributes, and define `forward`."""

    _buffers: tuple[str, ...] = ()
    _unsaved_buffers: tuple[str, ...] = ()
    _quantizable: tuple[str, ...] = ()
    """The parameters in whose place `forward` can take a quantised matrix."""

    def __setattr__(self, name: str, value: Any) -> None:
        own = own_attributes(self)
        if isinstance(value, Buffer):
            return self.register_buffer(name, value, value.persistent)
        if name not in own.get("_buffers", ()):
            if isinstance(own.get(name), Parameter) and not isinstance(value, Parameter | None):
                raise ArgumentTypeError(f"'{name}' is a parameter: assign an nn.Parameter or None, or use copy_")
        elif isinstance(value, Parameter | Module):
            delattr(self, name)
        elif not isinstance(value, Tensor | None):
            raise ArgumentTypeError(f"'{name}' is a buffer: assign a tensor or None (got {type(value).__name__})")
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        if name in self._buffers:
            self._buffers = _without(self._buffers, name)

    def _is_member(self, name: str, value: object) -> bool:
        return isinstance(value, (Module, Parameter)) or name in own_attributes(self).get("_buffers", ())

    @functools.cached_property
    def _training_mode(self) -> Settings:
        return Settings(training=True)

    @property
    def training(self) -> bool:
        return bool(self._training_mode["training"])

    @training.setter
    def training(self, mode: bool) -> None:
        self._training_mode["training"] = mode

    def train(self, mode: bool = True) -> Self:
        self.training = check.boolean("train", "mode", mode)
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that is not trained. If it is persistent, it is saved and loaded with the module."""
        check_member(self, "register_buffer", name, tensor, Tensor)
        if name not in self._buffers:
            if isinstance(own_attributes(self).get(name), Parameter | Module):
                raise ArgumentTypeError(f"register_buffer: '{name}' is a parameter or a module; delete it first")
            self._buffers = (*self._buffers, name)
        if not persistent or name in self._unsaved_buffers:
            self._unsaved_buffers = _without(self._unsaved_buffers, name) + (name,) * (not persistent)
        super().__setattr__(name, tensor)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        check_member(self, "register_parameter", name, param, Parameter)
        setattr(self, name, param)

    def add_module(self, name: str, module: Module | None) -> None:
        check_member(self, "add_module", name, module, Module)
        setattr(self, name, module)

    def register_module(self, name: str, module: Module | None) -> None:
        self.add_module(name, module)

    def get_submodule(self, target: str) -> Module:
        """The module at a path such as "layers.0.mlp"."""
        module = self
        for name in target.split(".") if target else ():
            module = _find(module, name, _children, "module")
        return module

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """With `strict`, there must be a module to replace."""
        if strict:
            self.get_submodule(target)
        path, _, name = target.rpartition(".")
        self.get_submodule(path).add_module(name, module)

    def get_parameter(self, target: str) -> Parameter:
        path, _, name = target.rpartition(".")
        return _find(self.get_submodule(path), name, _parameters, "parameter")

    def get_buffer(self, target: str) -> Tensor:
        path, _, name = target.rpartition(".")
        return _find(self.get_submodule(path), name, _buffers, "buffer")

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return _once(_children(self))

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def named_modules(self, prefix: str = "", remove_duplicate: bool = True) -> Iterator[tuple[str, Module]]:
        """This module and all below it."""
        seen: set[int] = set()
        waiting: list[tuple[str, Module]] = [(prefix, self)]
        while waiting:
            path, module = waiting.pop()
            if id(module) not in seen or not remove_duplicate:
                seen.add(id(module))
                yield path, module
                waiting += reversed([(_join(path, name), child) for name, child in _children(module)])

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Each parameter once, under the first name that reaches it."""
        return _named(self, _parameters, prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return _named(self, _buffers, prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def to(
        self,
        *given: DType | DeviceName | Tensor | str | int | None,
        dtype: DType | None = None,
        device: AnyDevice = None,
        non_blocking: bool = False,
        memory_format: str | None = None,
    ) -> Self:
        """Convert the float parameters and buffers. Parameters stay the same objects, and lose their gradients.

        A device changes nothing, since there is one.
        """
        if (dtype := target(*given, dtype, device, memory_format=memory_format).dtype) is None:
            return self
        if not dtype.is_floating_point:
            raise ArgumentTypeError(f"Module.to: dtype must be a float (got {dtype})")
        for parameter in self.parameters():
            if parameter.dtype.is_floating_point and parameter.dtype is not dtype:
                parameter.data = parameter.detach().to(dtype)
        for module in self.modules():
            for name, buffer in _buffers(module):
                if buffer.dtype.is_floating_point and buffer.dtype is not dtype:
                    setattr(module, name, buffer.to(dtype))
        return self

    def cuda(self, device: AnyDevice = None) -> Self:
        return self.to(device)

    def cpu(self) -> Self:
        return self

    def float(self) -> Self:
        return self.to(float32)

    def half(self) -> Self:
        return self.to(float16)

    def bfloat16(self) -> Self:
        return self.to(bfloat16)

    def double(self) -> NoReturn:
        _missing.refuse("Module", "double", ())

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        clear_grads(self.parameters(), set_to_none)

    def state_dict(
        self, *, destination: dict[str, Tensor] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Tensor]:
        """Parameters and buffers by name. They share the module's memory, and with `keep_vars` its graph too."""
        state = {} if destination is None else destination
        with contextlib.nullcontext() if keep_vars else no_grad():
            state.update((prefix + name, x if keep_vars else x.detach()) for name, x in type(self)._state(self, ""))
        return state

    def _state(self, path: str) -> Iterator[tuple[str, Tensor]]:
        for name, value in vars(self).items():
            if isinstance(value, Parameter | Quantized) and name not in self._buffers:
                yield from state_of(_join(path, name), value)
        yield from ((_join(path, name), x) for name, x in _buffers(self) if name not in self._unsaved_buffers)
        for name, child in _children(self):
            yield from type(child)._state(child, _join(path, name))  # a program may have its own `self._state`

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> LoadResult:
        """Copy tensors or arrays into the module. If anything does not fit, nothing is copied."""
        check.unsupported("load_state_dict", "assign", assign, False)
        own = self.state_dict()

        def place(name: str) -> tuple[int, int]:
            return id(own[name]._storage), own[name]._offset

        given = {place(name) for name in own if name in state_dict}  # a tied weight needs only one of its names
        result = LoadResult(
            [name for name in own if place(name) not in given], [name for name in state_dict if name not in own]
        )
        faults = [
            f"{kind} {', '.join(names)}"
            for kind, names in zip(("missing", "unexpected"), result, strict=True)
            if strict and names
        ]
        values = {
            name: value if isinstance(value, Tensor) else from_host(Tensor, value)
            for name, value in state_dict.items()
            if name in own
        }
        faults += [
            f"{name} is {v.shape}, not {own[name].shape}" for name, v in values.items() if v.shape != own[name].shape
        ]
        if faults:
            raise ArgumentError(f"load_state_dict: {'; '.join(faults)}")
        with no_grad():
            for name, value in values.items():
                own[name].copy_(value)
        return result

    def extra_repr(self) -> str:
        return ""

    def __repr__(self) -> str:
        extra, children = self.extra_repr(), [f"({name}): {child!r}" for name, child in _children(self)]
        if not children and "\n" not in extra:
            return f"{type(self).__name__}({extra})"
        inside = "\n".join([*extra.splitlines(), *children])
        return f"{type(self).__name__}(\n{textwrap.indent(inside, '  ')}\n)"


def check_member(module: Module, caller: str, name: object, value: object, kind: type) -> None:
    """That `value` is of its kind, or None, and that `name` can stand in a path."""
    if value is not None and not isinstance(value, kind):
        raise ArgumentTypeError(f"{caller}: {name!r} must be a {kind.__name__} or None (got {type(value).__name__})")
    if not isinstance(name, str) or not name or "." in name:
        raise check.failure(caller, "a name is a string with no dot, and not empty", name=name)
    if name == "training" or callable(getattr(type(module), name, None)):
        raise check.failure(caller, f"{type(module).__name__} has an attribute of that name already", name=name)


def _children(module: Module) -> list[tuple[str, Module]]:
    return [(name, value) for name, value in vars(module).items() if isinstance(value, Module)]


def _parameters(module: Module) -> list[tuple[str, Parameter]]:
    return [(name, x) for name, x in vars(module).items() if isinstance(x, Parameter) and name not in module._buffers]


def _buffers(module: Module) -> list[tuple[str, Tensor]]:
    return [(name, buffer) for name in module._buffers if (buffer := getattr(module, name)) is not None]


def _named(
    root: Module, members: Callable[[Module], list[tuple[str, T]]], prefix: str, recurse: bool, once: bool
) -> Iterator[tuple[str, T]]:
    modules = root.named_modules(prefix, once) if recurse else [(prefix, root)]
    found = ((_join(path, name), member) for path, module in modules for name, member in members(module))
    return _once(found) if once else found


def _once(named: Iterable[tuple[str, T]]) -> Iterator[tuple[str, T]]:
    seen: set[int] = set()
    for name, value in named:
        if id(value) not in seen:
            seen.add(id(value))
            yield name, value


def _find(module: Module, name: str, members: Callable[[Module], list[tuple[str, T]]], kind: str) -> T:
    if (found := dict(members(module)).get(name)) is None:
        raise AttributeError(f"{type(module).__name__} has no {kind} named {name!r}")
    return found


def _without(names: tuple[str, ...], name: str) -> tuple[str, ...]:
    return tuple(other for other in names if other != name)


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
