"""The base class of layers and models."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Self

from opwright.composites.quantized import Quantized
from opwright.errors import ArgumentError, ArgumentTypeError
from opwright.generated.tensor import Tensor
from opwright.nn.weights import state_of
from opwright.runtime.attributes import Tracked, own_attributes
from opwright.runtime.autograd import clear_grads, no_grad
from opwright.runtime.calls import check
from opwright.runtime.capture import retire
from opwright.runtime.dtypes import DType
from opwright.runtime.dynamic import Settings
from opwright.runtime.observe import show
from opwright.runtime.state import local
from opwright.runtime.tensor import from_host, make


class Parameter(Tensor):
    """A tensor that a module trains. It shares the memory of `data`."""

    __slots__ = ()

    def __new__(cls, data: Tensor, requires_grad: bool = True) -> Self:
        if not isinstance(data, Tensor):
            raise ArgumentTypeError(f"Parameter: data must be a tensor (got {type(data).__name__})")
        data = data.detach().contiguous()
        return make(cls, data._storage, data._offset, data.shape, data.strides, data.dtype, True, data)

    def __init__(self, data: Tensor, requires_grad: bool = True) -> None:
        self.requires_grad_(requires_grad)

    def detach(self) -> Tensor:  # type: ignore[override]
        return make(Tensor, self._storage, self._offset, self.shape, self.strides, self.dtype, self._dense, self)


class LoadResult(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class Module(Tracked):
    """Subclass it, assign parameters and modules as attributes, and define `forward`."""

    _buffers: tuple[str, ...] = ()
    _quantizable: tuple[str, ...] = ()
    """The parameters in whose place `forward` can take a quantised matrix."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no forward method")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._watched(args, kwargs) if local.watchers else self.forward(*args, **kwargs)

    def _watched(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        ours = type(self).forward.__module__.startswith("opwright.")
        apart = ours and any(watcher.wants(self) for watcher in local.watchers)
        residual, outer = kwargs.pop("residual", None) if apart else None, local.modules
        try:
            local.modules = (*outer, self)
            result = self.forward(*args, **kwargs)
            show(self, "", result)
            return result if residual is None else result + residual
        finally:
            local.modules = outer

    def __setattr__(self, name: str, value: Any) -> None:
        before = own_attributes(self).get(name)
        if isinstance(before, Parameter) and not isinstance(value, Parameter | None):
            raise ArgumentTypeError(f"'{name}' is a parameter: assign an nn.Parameter or None, or use copy_")
        super().__setattr__(name, value)

    def _is_member(self, name: str, value: object) -> bool:
        return isinstance(value, (Module, Parameter)) or name in own_attributes(self).get("_buffers", ())

    @functools.cached_property
    def _mode(self) -> Settings:
        return Settings(training=True)

    @property
    def training(self) -> bool:
        return bool(self._mode["training"])

    @training.setter
    def training(self, mode: bool) -> None:
        self._mode["training"] = mode

    def train(self, mode: bool = True) -> Self:
        for module in self.modules():
            module.training = mode
        return self

    def eval(self) -> Self:
        return self.train(False)

    def register_buffer(self, name: str, tensor: Tensor | None) -> None:
        """Add a tensor that is saved and loaded with the module, but not trained."""
        setattr(self, name, tensor)
        self._buffers = (*(other for other in self._buffers if other != name), name)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return ((name, value) for name, value in list(vars(self).items()) if isinstance(value, Module))

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def named_modules(self, prefix: str = "") -> Iterator[tuple[str, Module]]:
        """This module and all below it, each once."""
        seen: set[int] = set()
        waiting: list[tuple[str, Module]] = [(prefix, self)]
        while waiting:
            path, module = waiting.pop()
            if id(module) not in seen:
                seen.add(id(module))
                yield path, module
                waiting += reversed([(_join(path, name), child) for name, child in module.named_children()])

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def named_parameters(self, prefix: str = "") -> Iterator[tuple[str, Parameter]]:
        """Each parameter once, under the first name that reaches it."""
        seen: set[int] = set()
        for path, module in self.named_modules(prefix):
            for name, value in list(vars(module).items()):
                if isinstance(value, Parameter) and id(value) not in seen:
                    seen.add(id(value))
                    yield _join(path, name), value

    def parameters(self) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters())

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def to(self, dtype: DType) -> Self:
        """Convert the float parameters and buffers. Parameters stay the same objects, and lose their gradients."""
        if not check.dtype("Module.to", "dtype", dtype).is_floating_point:
            raise ArgumentTypeError(f"Module.to: dtype must be a float (got {dtype})")
        for parameter in self.parameters():
            if parameter.dtype.is_floating_point and parameter.dtype is not dtype:
                data = parameter.detach().to(dtype)
                retire(parameter._storage)
                parameter._storage, parameter._offset, parameter.dtype, parameter.grad = data._storage, 0, dtype, None
                parameter._aliases = None
        for module in self.modules():
            for name in module._buffers:
                buffer = getattr(module, name)
                if buffer is not None and buffer.dtype.is_floating_point:
                    setattr(module, name, buffer.to(dtype))
        return self

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        clear_grads(self.parameters(), set_to_none)

    def state_dict(self) -> dict[str, Tensor]:
        """Parameters and buffers by name. The tensors share the module's memory."""
        return dict(self._state(""))

    def _state(self, path: str) -> Iterator[tuple[str, Tensor]]:
        for name, value in vars(self).items():
            if isinstance(value, Module):
                yield from value._state(_join(path, name))
            elif isinstance(value, Parameter | Quantized) or (name in self._buffers and value is not None):
                yield from state_of(_join(path, name), value)

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> LoadResult:
        """Copy tensors or arrays into the module. If anything does not fit, nothing is copied."""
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
        inside = "".join(f"\n({name}): {child!r}".replace("\n", "\n  ") for name, child in self.named_children())
        return f"{type(self).__name__}({self.extra_repr()}{inside}{inside and chr(10)})"


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
