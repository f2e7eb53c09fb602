"""Stochastic gradient descent."""

from __future__ import annotations

from collections.abc import Iterable

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.optim.optimizer import Group, Optimizer
from opwright.runtime.calls import check
from opwright.runtime.dynamic import Dynamic, only_once


class SGD(Optimizer):
    """Gradient descent, with optional momentum, which is kept in float32."""

    _moments = ("momentum_buffer",)

    def __init__(
        self,
        params: Iterable[Tensor] | Iterable[Group],
        lr: float = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        settings = {"lr": lr, "momentum": momentum, "dampening": dampening, "weight_decay": weight_decay}
        super().__init__(params, {**settings, "nesterov": nesterov, "maximize": maximize})

    def _check(self, group: Group) -> None:
        check.unsupported("SGD", "maximize", group["maximize"], False)
        self._check_amounts(group, "lr", "momentum", "dampening", "weight_decay")
        if check.boolean("SGD", "nesterov", group["nesterov"]) and (not group["momentum"] or group["dampening"]):
            raise check.failure("SGD", "nesterov needs momentum and no dampening", momentum=group["momentum"])

    def _step(self) -> None:
        for group, parameter in self._begin_step(lambda _: {}):
            self._update(group, parameter)

    def _update(self, group: Group, parameter: Tensor) -> None:
        has_momentum = self._has_momentum(group)
        state, first_step = self.state[parameter], 0
        if has_momentum and "momentum_buffer" not in state:
            with only_once():
                state["momentum_buffer"], first_step = ops.zeros(parameter.shape), state["step"]
        assert parameter.grad is not None
        ops.sgd_step(
            parameter,
            parameter.grad,
            self._state_tensor(parameter, "momentum_buffer") if has_momentum else None,
            lr=Dynamic(lambda: group["lr"]),
            penalty=Dynamic(lambda: group["weight_decay"]),
            momentum=Dynamic(lambda: group["momentum"]),
            rate=Dynamic(lambda: 1.0 if state["step"] == first_step else 1.0 - group["dampening"]),
            nesterov=group["nesterov"],
        )
