"""Optimizers that divide each gradient by the root of a moving average of its squares."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.optim.optimizer import Group, Optimizer
from opwright.runtime.calls import check
from opwright.runtime.dynamic import Dynamic


class RMSprop(Optimizer):
    """RMSprop, with optional momentum and centring. Its averages are float32."""

    _moments = ("square_avg", "grad_avg", "momentum_buffer")

    def __init__(
        self,
        params: Iterable[Tensor] | Iterable[Group],
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        centered: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        settings = {"lr": lr, "alpha": alpha, "eps": eps, "weight_decay": weight_decay, "momentum": momentum}
        super().__init__(params, {**settings, "centered": centered, "maximize": maximize})

    def _check(self, group: Group) -> None:
        check.unsupported("RMSprop", "maximize", group["maximize"], False)
        check.boolean("RMSprop", "centered", group["centered"])
        self._check_amounts(group, "lr", "alpha", "eps", "weight_decay", "momentum")

    def _step(self) -> None:
        for group, parameter in self._begin_step(lambda _: {}):
            self._update(group, parameter)

    def _update(self, group: Group, parameter: Tensor) -> None:
        average = functools.partial(self._state_or_zeros, parameter)
        has_momentum = self._has_momentum(group)
        ops.rmsprop_step(
            parameter,
            parameter.grad,
            average("square_avg"),
            average("grad_avg") if group["centered"] else None,
            average("momentum_buffer") if has_momentum else None,
            lr=Dynamic(lambda: group["lr"]),
            rate=Dynamic(lambda: 1.0 - group["alpha"]),
            eps=Dynamic(lambda: group["eps"]),
            penalty=Dynamic(lambda: group["weight_decay"]),
            momentum=Dynamic(lambda: group["momentum"]),
        )


class Adadelta(Optimizer):
    """Adadelta. Its averages are float32."""

    _moments = ("square_avg", "acc_delta")

    def __init__(
        self,
        params: Iterable[Tensor] | Iterable[Group],
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0.0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, {"lr": lr, "rho": rho, "eps": eps, "weight_decay": weight_decay, "maximize": maximize})

    def _check(self, group: Group) -> None:
        check.unsupported("Adadelta", "maximize", group["maximize"], False)
        self._check_amounts(group, "lr", "rho", "eps", "weight_decay")
        if group["rho"] > 1:
            raise check.failure("Adadelta", "rho cannot be above 1", rho=group["rho"])

    def _step(self) -> None:
        for group, parameter in self._begin_step(lambda p: {name: ops.zeros(p.shape) for name in self._moments}):
            self._update(group, parameter)

    def _update(self, group: Group, parameter: Tensor) -> None:
        ops.adadelta_step(
            parameter,
            parameter.grad,
            self._state_tensor(parameter, "square_avg"),
            self._state_tensor(parameter, "acc_delta"),
            lr=Dynamic(lambda: group["lr"]),
            rate=Dynamic(lambda: 1.0 - group["rho"]),
            eps=Dynamic(lambda: group["eps"]),
            penalty=Dynamic(lambda: group["weight_decay"]),
        )
