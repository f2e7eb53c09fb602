"""Adam and AdamW."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from opwright.composites import sums
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.optim.optimizer import Group, Optimizer
from opwright.runtime.calls import check
from opwright.runtime.dynamic import Dynamic, depends_on


def _ties(values: list[int]) -> tuple[int, ...]:
    """For each value, where it first occurs."""
    return tuple(map(values.index, values))


class Adam(Optimizer):
    """Adam, whose weight decay is added to the gradient. Its moments are float32.

    With `max_grad_norm`, the step scales the gradients as `clip_grad_norm_` would while it reads them, and
    leaves them unchanged.
    """

    _moments = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")
    _decoupled = False

    def __init__(
        self,
        params: Iterable[Tensor] | Iterable[Group],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
        max_grad_norm: float | None = None,
    ) -> None:
        if max_grad_norm is not None and not check.real(self._name, "max_grad_norm", max_grad_norm) >= 0:
            raise check.failure(self._name, "max_grad_norm cannot be negative", max_grad_norm=max_grad_norm)
        self.max_grad_norm = max_grad_norm
        settings = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, {**settings, "amsgrad": amsgrad, "maximize": maximize})

    def _check(self, group: Group) -> None:
        check.unsupported(self._name, "maximize", group["maximize"], False)
        check.boolean(self._name, "amsgrad", group["amsgrad"])
        self._check_amounts(group, "lr", "eps", "weight_decay")
        betas = group["betas"]
        if (
            not isinstance(betas, tuple | list)
            or [0 <= check.real(self._name, "betas", b) < 1 for b in betas] != [True] * 2
        ):
            raise check.failure(self._name, "betas must be two numbers, from 0 up to but not 1", betas=betas)

    def _step(self) -> None:
        active = self._begin_step(lambda p: {name: ops.zeros(p.shape) for name in ("exp_avg", "exp_avg_sq")})
        states = [self.state[parameter] for _, parameter in active]
        depends_on(lambda: self.max_grad_norm, "max_grad_norm")
        depends_on(lambda: _ties([state["step"] for state in states]), "which parameters have the same step count")
        scale = None
        if self.max_grad_norm is not None and active:
            scale = ops.clip_factor(sums.squares([p.grad for _, p in active]), self.max_grad_norm)[1]
        # Parameters share a launch if they share their settings and their step count.
        peers: dict[tuple[int, int], tuple[Group, list[Tensor]]] = {}
        for group, parameter in active:
            peers.setdefault((id(group), self.state[parameter]["step"]), (group, []))[1].append(parameter)
        for group, parameters in peers.values():
            for chosen in sums.in_launches(parameters, 3, bindings_each=4):
                self._update([parameters[index] for index in chosen], group, scale)

    def _update(self, parameters: list[Tensor], group: Group, scale: Tensor | None) -> None:
        first = self.state[parameters[0]]
        step_size = Dynamic(lambda: group["lr"] / (1.0 - group["betas"][0] ** first["step"]))
        square_rate = Dynamic(lambda: 1.0 - group["betas"][1])
        settings: dict[str, Any] = {
            "decay": Dynamic(lambda: 1.0 - group["lr"] * group["weight_decay"]) if self._decoupled else 1.0,
            "penalty": 0.0 if self._decoupled else Dynamic(lambda: group["weight_decay"]),
            "mean_rate": Dynamic(lambda: 1.0 - group["betas"][0]),
            "square_correction": Dynamic(lambda: (1.0 - group["betas"][1] ** first["step"]) ** -0.5),
            "eps": Dynamic(lambda: group["eps"]),
            "grad_scale": scale,
        }
        grads = [parameter.grad for parameter in parameters]
        means = [self._state_tensor(parameter, "exp_avg") for parameter in parameters]
        squares = [self._state_tensor(parameter, "exp_avg_sq") for parameter in parameters]
        if not group["amsgrad"]:
            ops.adamw_step(parameters, grads, means, squares, step_size=step_size, square_rate=square_rate, **settings)
            return
        for parameter, grad, mean, square in zip(parameters, grads, means, squares, strict=True):
            peak = self._state_or_zeros(parameter, "max_exp_avg_sq")
            ops.amsgrad_step(parameter, grad, square, mean, peak, lr=step_size, rate=square_rate, **settings)


class AdamW(Adam):
    """Adam with decoupled weight decay."""

    _decoupled = True

    def __init__(
        self,
        params: Iterable[Tensor] | Iterable[Group],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
        max_grad_norm: float | None = None,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, maximize=maximize, max_grad_norm=max_grad_norm)
