"""The bases of modules that only call an op."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, dataclass_transform

from opwright.generated.tensor import Tensor
from opwright.nn.module import Module


@dataclass_transform(eq_default=False)
class Wrapper(Module):
    """`class ELU(Unary, op=ops.elu)` is a dataclass, whose fields go to the op under their names at each call.

    A subclass that names no op, such as a user's, is an ordinary class.
    """

    _op: ClassVar[Callable[..., Tensor]]
    _field_names: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, op: Callable[..., Tensor] | None = None, **others: Any) -> None:
        super().__init_subclass__(**others)
        if op is not None:
            cls._op, cls.__doc__ = op, cls.__doc__ or f"`{op.__name__}` as a module."
            made: Any = dataclasses.dataclass(cls, eq=False, repr=False)
            cls._field_names = tuple(field.name for field in dataclasses.fields(made))

    def _field_values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._field_names}

    def extra_repr(self) -> str:
        shown = self._field_values().items()
        return ", ".join(f"{name}={value!r}" for name, value in shown if not isinstance(value, Tensor | None))


class Unary(Wrapper):
    def forward(self, input: Tensor) -> Tensor:
        return type(self)._op(input, **self._field_values())


class Loss(Wrapper):
    """Its weights are buffers."""

    def __post_init__(self) -> None:
        for name, value in self._field_values().items():
            if name.endswith("weight"):
                self.register_buffer(name, value)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return type(self)._op(input, target, **self._field_values())
