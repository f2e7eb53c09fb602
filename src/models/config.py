"""What a decoder is made of, and the checked reading of a Hugging Face config."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from opwright.errors import OpwrightError
from opwright.nn.rotary import Scaling
from opwright.runtime.calls import check

FULL, SLIDING = "full_attention", "sliding_attention"
_DEEPEST, _CONTAINERS = 32, (dict, list, tuple)


@dataclass(frozen=True)
class Rope:
    theta: float
    scaling: Scaling = ()
    fraction: float = 1.0
    """The share of each head's features that turn."""


@dataclass(frozen=True)
class Layer:
    """What differs between one layer and another."""

    rope: Rope | None
    window: int | None = None
    scale: float | None = None
    recurrent: bool = False
    """Whether a block with a state of fixed size stands in the place of attention."""
    sparse: bool = False
    """Whether it has the config's mixture of experts."""


@dataclass(frozen=True)
class Mixture:
    experts: int
    k: int
    hidden: int
    normalize: bool = True
    shared_hidden: int = 0
    balancing: float = 0.0
    """The weight of the load-balancing loss, while training."""
    separate: bool = field(default=False, compare=False)
    """Whether the checkpoint has each expert's matrices apart, and not stacked."""


@dataclass(frozen=True)
class Config:
    """The settings that decide the model, under Llama's names where it has them."""

    model_type: str
    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_attention_heads: int
    num_key_value_heads: int
    head_dim: int
    max_position_embeddings: int
    layers: tuple[Layer, ...]
    activation: str
    norm_eps: float
    initializer_range: float
    tie_word_embeddings: bool
    attention_dropout: float
    given: Mapping[str, Any] = field(repr=False, compare=False)
    """The Hugging Face config, to save with the model."""
    padding_idx: int | None = None
    attention_bias: bool = False
    out_bias: bool = False
    mlp_bias: bool = False
    qk_norm: bool | Literal["whole"] = False
    norm_offset: float = 0.0
    embedding_scale: float = 1.0
    embedding_dropout: float = 0.0
    residual_dropout: float = 0.0
    attention_softcap: float | None = None
    logit_softcap: float | None = None
    logit_scale: float = 1.0
    mixture: Mixture | None = None
    tower: bool = False
    """Whether `given` is that of a model that also sees or hears, and has this one as its `text_config`."""

    @property
    def settings(self) -> Mapping[str, Any]:
        """`given`, with what it leaves to its `text_config`."""
        stated = {name: value for name, value in self.given.items() if value is not None}
        return {**self.given["text_config"], **stated} if self.tower else self.given

    @property
    def num_hidden_layers(self) -> int:
        return len(self.layers)


def check_nesting(values: Mapping[str, Any], caller: str) -> None:
    level: Collection[Any] = [values]
    for _ in range(_DEEPEST):
        items = (item for x in level for item in (x.values() if isinstance(x, Mapping) else x))
        level = {id(item): item for item in items if isinstance(item, _CONTAINERS)}.values()
    if level:
        raise check.failure(caller, f"the values are nested more than {_DEEPEST} deep")


class Fields:
    """A config's values, each checked as it is read. A null counts as left out."""

    def __init__(self, values: Mapping[str, Any], caller: str) -> None:
        self.values = {name: value for name, value in values.items() if value is not None}
        self.caller = caller

    def fault(self, message: str, *names: str) -> OpwrightError:
        return check.failure(self.caller, message, "value", **{name: self.values.get(name) for name in names})

    def _get(self, name: str, default: Any) -> Any:
        if name not in self.values and default is None:
            raise self.fault(f"the config needs {name}")
        value = self.values.get(name, default)
        if isinstance(value, int) and abs(value) >= 1 << 63:
            raise self.fault(f"{name} is too large")
        return value

    def only(self, **implemented: Any) -> None:
        """Refuse any other value of settings that would change what the model computes."""
        for name, value in implemented.items():
            check.unsupported(self.caller, name, self.values.get(name, value), value)

    def count(self, name: str, default: int | None = None, least: int = 1) -> int:
        value = check.integer(self.caller, name, self._get(name, default))
        if value < least:
            raise self.fault(f"{name} must be positive" if least else f"{name} cannot be negative", name)
        return value

    def number(self, name: str, default: float | None = None) -> float:
        value = check.real(self.caller, name, self._get(name, default))
        if not math.isfinite(value):
            raise self.fault(f"{name} must be finite", name)
        return value

    def amount(self, name: str, default: float | None = None) -> float:
        value = self.number(name, default)
        if value <= 0:
            raise self.fault(f"{name} must be finite and positive", name)
        return value

    def optional(self, name: str) -> float | None:
        """An amount, if there is one."""
        return self.amount(name) if name in self.values else None

    def amounts(self, name: str) -> tuple[float, ...]:
        values = self._get(name, None)
        if not isinstance(values, list):
            raise self.fault(f"{name} must be a list", name)
        return tuple(Fields({name: value}, self.caller).amount(name) for value in values)

    def share(self, name: str, default: float = 0.0) -> float:
        value = self.number(name, default)
        if not 0 <= value <= 1:
            raise self.fault(f"{name} must be from 0 to 1", name)
        return value

    def integers(self, name: str) -> tuple[int, ...]:
        """One, or a list."""
        return check.integers(self.caller, name, self._get(name, ()))

    def flag(self, name: str, default: bool = False) -> bool:
        return check.boolean(self.caller, name, self._get(name, default))

    def choice(self, name: str, choices: Sequence[str], default: str | None = None) -> str:
        return check.choice(self.caller, name, self._get(name, default), choices)

    def table(self, name: str) -> Mapping[str, Any]:
        value = self._get(name, {})
        if not isinstance(value, Mapping):
            raise self.fault(f"{name} must be an object", name)
        return value
