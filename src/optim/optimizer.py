"""What all optimizers share: parameter groups, and state that can be saved."""

from __future__ import annotations

import copy
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from opwright.errors import ArgumentError, ArgumentTypeError
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.autograd import clear_grads, enable_grad, no_grad
from opwright.runtime.calls import check
from opwright.runtime.dynamic import Settings, depends_on, on_every_call, only_once
from opwright.runtime.tensor import from_host

Group = dict[str, Any]


class Optimizer:
    """`param_groups` holds dicts of settings, each with its tensors under "params". Settings may be edited.

    `state` gives each parameter a dict at first use. A subclass defines `step`, as in PyTorch. `foreach` and `fused`,
    which choose among PyTorch's implementations, are accepted wherever it has them.
    """

    _moments: tuple[str, ...] = ()
    """In our own optimizers: the state that has its parameter's shape."""

    def __init__(self, params: Iterable[Tensor] | Iterable[Group], defaults: Group) -> None:
        self.defaults = defaults
        self.param_groups: list[Group] = []
        self.state: dict[Tensor, dict[str, Any]] = defaultdict(dict)
        if isinstance(params, Tensor | Mapping | set) or not isinstance(params, Iterable):
            raise ArgumentTypeError(f"{self._name}: params must be an ordered collection of tensors or of groups")
        items: list[Any] = list(params)
        if not items:
            raise ArgumentError(f"{self._name}: there are no parameters")
        for group in items if isinstance(items[0], Mapping) else [{"params": items}]:
            self.add_param_group(group)

    @property
    def _name(self) -> str:
        return type(self).__name__

    def _check(self, group: Group) -> None:
        """Refuse settings that make no sense."""

    def _check_amounts(self, group: Group, *names: str) -> None:
        for name in names:
            if not 0 <= check.real(self._name, name, group[name]) < math.inf:
                raise check.failure(self._name, f"{name} must be finite and not negative", **{name: group[name]})

    def add_param_group(self, param_group: Group) -> None:
        given = param_group.get("params")
        params = [given] if isinstance(given, Tensor) else list(given or ())
        if not all(isinstance(p, Tensor) and p.is_leaf and p.dtype.is_floating_point for p in params):
            raise ArgumentTypeError(f"{self._name}: parameters must be float tensors that no op in a graph made")
        every = [*self._parameters(), *params]
        if len(set(map(id, every))) != len(every):
            raise ArgumentError(f"{self._name}: a parameter appears twice")
        group = Settings({**self.defaults, **param_group, "params": params})
        self._check(group)
        self.param_groups.append(group)

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def _watch(self) -> None:
        """Make a recording last only while the groups and each parameter's state are the same objects."""
        depends_on(lambda: (*self.param_groups, *self.state.values()), f"{self._name}'s groups or state")

    def _state_tensor(self, parameter: Tensor, name: str) -> Tensor:
        state: dict[str, Tensor] = self.state[parameter]
        depends_on(functools.partial(state.get, name), f"{self._name}'s {name}")
        return state[name]

    def _state_or_zeros(self, parameter: Tensor, name: str) -> Tensor:
        """State that only some settings need, made at its first use."""
        if name not in self.state[parameter]:
            with only_once():
                self.state[parameter][name] = ops.zeros(parameter.shape)
        return self._state_tensor(parameter, name)

    def _has_momentum(self, group: Group) -> bool:
        def read() -> bool:  # past the group's own guard, so that a change of its value alone keeps a recording
            return bool(dict.get(group, "momentum"))

        depends_on(read, "'momentum'")
        return read()

    def _begin_step(self, fresh: Callable[[Tensor], dict[str, Tensor]]) -> list[tuple[Group, Tensor]]:
        """Count a step for each parameter that has a gradient, and return those. `fresh` makes a first state."""
        active = [(group, p) for group in self.param_groups for p in group["params"] if p.grad is not None]
        with only_once():
            for _, parameter in active:
                if not self.state.get(parameter):
                    self.state[parameter] = {"step": 0, **fresh(parameter)}
        self._watch()
        states = [self.state[parameter] for _, parameter in active]

        def advance() -> None:
            for group in self.param_groups:
                self._check(group)
            for state in states:
                state["step"] = state.get("step", 1) + 1  # PyTorch saves no count for SGD

        on_every_call(advance)
        return active

    def zero_grad(self, set_to_none: bool = True) -> None:
        depends_on(lambda: tuple(self.param_groups), f"{self._name}'s groups")
        clear_grads(self._parameters(), set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a gradient. A closure is called first, and its result is returned."""
        loss = None if closure is None else enable_grad()(closure)()
        with no_grad():
            self._step()
        return loss

    def _step(self) -> None:
        raise NotImplementedError(f"{self._name} defines no step method")

    def state_dict(self) -> dict[str, Any]:
        """The settings and state, with parameters by number, as in PyTorch. Tensors share the optimizer's memory."""
        places = {id(parameter): number for number, parameter in enumerate(self._parameters())}
        return {
            "state": {places[id(parameter)]: dict(state) for parameter, state in self.state.items()},
            "param_groups": [{**g, "params": [places[id(p)] for p in g["params"]]} for g in self.param_groups],
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take the settings and a copy of the state. If anything does not fit, nothing changes."""
        if not {"state", "param_groups"} <= state_dict.keys():
            raise ArgumentError(f"{self._name}: a state dict has the keys 'state' and 'param_groups'")
        saved, parameters = state_dict["param_groups"], self._parameters()
        if [len(group["params"]) for group in saved] != [len(group["params"]) for group in self.param_groups]:
            raise ArgumentError(f"{self._name}: the saved groups hold other numbers of parameters than these")
        groups = [
            {**own, **group, "params": own["params"]} for own, group in zip(self.param_groups, saved, strict=True)
        ]
        for group in groups:
            self._check(group)
        state: dict[Tensor, dict[str, Any]] = defaultdict(dict)
        for number, values in state_dict["state"].items():
            parameter = parameters[int(number)]
            state[parameter] = {key: self._restore(key, value, parameter) for key, value in values.items()}
        for own, group in zip(self.param_groups, groups, strict=True):
            own.update(group)
        self.state = state

    def _restore(self, key: str, value: Any, parameter: Tensor) -> Any:
        if key == "step" and self._moments:
            return int(value)
        if key not in self._moments and not isinstance(value, Tensor | np.ndarray):
            return copy.deepcopy(value)
        tensor = value.detach().clone() if isinstance(value, Tensor) else from_host(Tensor, value)
        if key in self._moments and tensor.shape != parameter.shape:
            raise ArgumentError(f"{self._name}: the saved {key} is {tensor.shape}, and its parameter {parameter.shape}")
        return tensor


def for_each_group(owner: str, name: str, value: float | Sequence[float], optimizer: Optimizer) -> list[float]:
    """A schedule's setting, given as one number or as one for each group."""
    count = len(optimizer.param_groups)
    values = list(value) if isinstance(value, Sequence) else [value] * count
    if len(values) != count:
        raise check.failure(owner, f"{name} must be a number, or one for each of {count} groups", **{name: value})
    return [check.real(owner, name, one) for one in values]
