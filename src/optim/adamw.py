"""AdamW."""

from __future__ import annotations

import math
from collections.abc import Iterable

from opwright.composites import sums
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.optim.optimizer import Group, Optimizer
from opwright.runtime import check
from opwright.runtime.autograd import no_grad
from opwright.runtime.dynamic import Dynamic, depends_on, on_every_call, only_once


class AdamW(Optimizer):
    """Adam with decoupled weight decay. Its moments are float32.

    With `max_grad_norm`, the step scales the gradients as `clip_grad_norm_` would while it reads them, and
    leaves them unchanged.
    """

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
        max_grad_norm: float | None = None,
    ) -> None:
        if max_grad_norm is not None and not check.real("AdamW", "max_grad_norm", max_grad_norm) >= 0:
            raise check.failure("AdamW", "max_grad_norm cannot be negative", max_grad_norm=max_grad_norm)
        self.max_grad_norm = max_grad_norm
        settings = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, {**settings, "amsgrad": amsgrad, "maximize": maximize})

    def _check(self, group: Group) -> None:
        for name in ("amsgrad", "maximize"):
            check.unsupported("AdamW", name, group[name], False)
        for name in ("lr", "eps", "weight_decay"):
            if not 0 <= check.real("AdamW", name, group[name]) < math.inf:
                raise check.failure("AdamW", f"{name} must be finite and not negative", **{name: group[name]})
        betas = group["betas"]
        if (
            not isinstance(betas, tuple | list)
            or [0 <= check.real("AdamW", "betas", b) < 1 for b in betas] != [True] * 2
        ):
            raise check.failure("AdamW", "betas must be two numbers, from 0 up to but not 1", betas=betas)

    def step(self) -> None:
        """Update every parameter that has a gradient."""
        active = [(group, p) for group in self.param_groups for p in group["params"] if p.grad is not None]
        with only_once():
            for _, parameter in active:
                if parameter not in self.state:
                    moments = {name: ops.zeros(parameter.shape) for name in ("exp_avg", "exp_avg_sq")}
                    self.state[parameter] = {"step": 0, **moments}
        self._watch()
        depends_on(lambda: self.max_grad_norm)
        states = [self.state[parameter] for _, parameter in active]

        def advance() -> None:
            for group in self.param_groups:
                self._check(group)
            for state in states:
                state["step"] += 1

        on_every_call(advance)
        with no_grad():
            scale = None
            if self.max_grad_norm is not None and active:
                scale = ops.clip_factor(sums.squares([p.grad for _, p in active]), self.max_grad_norm)[1]
            # Parameters share a launch if they share their settings and their step count.
            peers: dict[tuple[int, int], tuple[Group, list[Tensor]]] = {}
            for (group, parameter), state in zip(active, states, strict=True):
                peers.setdefault((id(group), state["step"]), (group, []))[1].append(parameter)
            for group, parameters in peers.values():
                for chosen in sums.in_launches(parameters, 3, bindings_each=4):
                    self._update([parameters[index] for index in chosen], group, scale)

    def _update(self, parameters: list[Tensor], group: Group, scale: Tensor | None) -> None:
        states = [self.state[parameter] for parameter in parameters]
        first = states[0]
        depends_on(lambda: all(state["step"] == first["step"] for state in states))
        tensors = [
            x for p, s in zip(parameters, states, strict=True) for x in (p, p.grad, s["exp_avg"], s["exp_avg_sq"])
        ]
        ops.adamw_step(
            *tensors,
            step_size=Dynamic(lambda: group["lr"] / (1.0 - group["betas"][0] ** first["step"])),
            decay=Dynamic(lambda: 1.0 - group["lr"] * group["weight_decay"]),
            mean_rate=Dynamic(lambda: 1.0 - group["betas"][0]),
            square_rate=Dynamic(lambda: 1.0 - group["betas"][1]),
            square_correction=Dynamic(lambda: (1.0 - group["betas"][1] ** first["step"]) ** -0.5),
            eps=Dynamic(lambda: group["eps"]),
            grad_scale=scale,
        )
