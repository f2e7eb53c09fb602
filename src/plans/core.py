"""What every planner is given, and what it gives back."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Sequence["Candidate"]])
C = TypeVar("C", bound="Candidate")


@dataclass(frozen=True)
class MatrixUnits:
    """A subgroup of `subgroup` invocations multiplies float16 fragments, m x k by k x n, with float32 sums."""

    m: int
    n: int
    k: int
    subgroup: int


@dataclass(frozen=True, eq=False)
class DeviceFacts:
    """What a plan may depend on. Planners' caches know it by identity, which is quick to hash."""

    software: bool
    """Whether the adapter runs on the CPU."""
    subgroups: bool
    """Whether it has subgroup operations."""
    cores: int
    """An estimate of how many workgroups run side by side."""
    shared_bytes: int
    """The most workgroup memory that a kernel may take."""
    max_threads: int
    """The most invocations in a workgroup."""
    max_bindings: int
    """The most storage buffers that a kernel may bind."""
    registers: int = 0
    """The floats that a core's registers hold, or 0 if that is not known."""
    matrix: MatrixUnits | None = None
    """Its matrix units, under autocast. Elsewhere it is None, so that float32 keeps its precision."""
    slack: float = 1.05
    """A cost model offers what it expects to take up to so many times its best. `opwright tune` asks for more."""


class Candidate:
    """One right way to run a problem. Each kind is a frozen dataclass, whose fields the op's entry reads."""

    variant: ClassVar[str]
    """The entry's variant that runs this kind. By default, the class's name in snake case."""
    requires: ClassVar[str] = ""
    """The fact, such as "subgroups", without which a device gets none of this kind. `verify` then does not miss it."""

    def __init_subclass__(cls) -> None:
        if "variant" not in vars(cls):
            cls.variant = re.sub(r"(?<!^)(?=[A-Z])", "_", cls.__name__).lower()

    @property
    def shared_bytes(self) -> int:
        """The workgroup memory that its kernels take."""
        return 0


def ranked(options: Mapping[C, bool]) -> list[C]:
    """The candidates in their order, but with those first that are marked as suiting the problem."""
    return sorted(options, key=lambda candidate: not options[candidate])


class Offer(list[C]):
    """A planner's candidates for one problem, but for any with more workgroup memory than the device has."""

    def __init__(self, plan: Callable[..., Sequence[C]], arguments: Sequence[Any], named: Mapping[str, Any]) -> None:
        self._plan, self._named = plan, dict(named)
        self._device: DeviceFacts = self._named.pop("device") if "device" in named else arguments[-1]
        self._arguments = arguments if "device" in named else arguments[:-1]
        self._device_is_named = "device" in named
        self.planner = f"{plan.__module__.removeprefix('opwright.plans.')}.{plan.__name__}"
        self.problem = (*self._arguments, *self._named.values())
        self.chosen: dict[str, C] = {}
        """What a tuning took for each op."""
        super().__init__(self._planned(self._device))

    def again(self, **facts: Any) -> list[C]:
        """The candidates for the same problem, if the device had these facts."""
        return self._planned(dataclasses.replace(self._device, **facts))

    def _planned(self, device: DeviceFacts) -> list[C]:
        if self._device_is_named:
            found = self._plan(*self._arguments, **self._named, device=device)
        else:
            found = self._plan(*self._arguments, device, **self._named)
        return [candidate for candidate in found if candidate.shared_bytes <= device.shared_bytes]


def planner(plan: F) -> F:
    """Remember a planner's results, but for any with more workgroup memory than its last argument, `device`, has."""

    @functools.lru_cache(maxsize=4096)
    @functools.wraps(plan)
    def offering(*arguments: Any, **named: Any) -> Offer[Candidate]:
        return Offer(plan, arguments, named)

    return cast("F", offering)
