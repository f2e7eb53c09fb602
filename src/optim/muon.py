"""Muon."""

from __future__ import annotations

import math
from collections.abc import Iterable

from opwright.composites import sums
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.optim.optimizer import Group, Optimizer
from opwright.runtime.calls import check
from opwright.runtime.dynamic import Dynamic


class Muon(Optimizer):
    """Momentum, made nearly orthogonal by Newton-Schulz steps, for matrices. Give other parameters to AdamW.

    It is `torch.optim.Muon`, except that the steps are taken in float32, where PyTorch's are in bfloat16.
    """

    _moments = ("momentum_buffer",)

    def __init__(
        self,
        params: Iterable[Tensor] | Iterable[Group],
        lr: float = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        settings = {"lr": lr, "weight_decay": weight_decay, "momentum": momentum, "nesterov": nesterov, "eps": eps}
        iteration = {"ns_coefficients": ns_coefficients, "ns_steps": ns_steps, "adjust_lr_fn": adjust_lr_fn}
        super().__init__(params, settings | iteration)

    def _check(self, group: Group) -> None:
        self._check_amounts(group, "lr", "weight_decay", "momentum", "eps")
        check.boolean("Muon", "nesterov", group["nesterov"])
        check.choice("Muon", "adjust_lr_fn", group["adjust_lr_fn"] or "original", ("original", "match_rms_adamw"))
        coefficients = check.reals("Muon", "ns_coefficients", group["ns_coefficients"])
        if len(coefficients) != 3:
            raise check.failure("Muon", "ns_coefficients must be three numbers", ns_coefficients=coefficients)
        if not 0 <= check.integer("Muon", "ns_steps", group["ns_steps"]) < 100:
            raise check.failure("Muon", "ns_steps must be from 0 to 99", ns_steps=group["ns_steps"])
        for parameter in group["params"]:
            if parameter.ndim != 2:
                raise check.failure("Muon", "it only takes matrices; give the rest to AdamW", parameter=parameter)

    def _step(self) -> None:
        for group, parameter in self._begin_step(lambda p: {"momentum_buffer": ops.zeros(p.shape)}):
            self._update(group, parameter)

    def _update(self, group: Group, parameter: Tensor) -> None:
        assert parameter.grad is not None
        momentum = Dynamic(lambda: group["momentum"])
        x = ops.muon_direction(
            self._state_tensor(parameter, "momentum_buffer"), parameter.grad, momentum, group["nesterov"]
        )
        x = x / ops.clamp(ops.sqrt(sums.squares([x])), group["eps"])
        rows, columns = x.shape
        a, b, c = group["ns_coefficients"]
        for _ in range(group["ns_steps"]):  # on the side where the Gram matrix is the smaller one
            gram = x.mT @ x if rows > columns else x @ x.mT
            mixing = ops.gemm(gram, gram, x.dtype, alpha=c, addend=gram * b)
            left, right = (x, mixing) if rows > columns else (mixing, x)
            x = ops.gemm(left, right, x.dtype, addend=x * a)
        matched = group["adjust_lr_fn"] == "match_rms_adamw"
        gain = 0.2 * math.sqrt(max(rows, columns)) if matched else math.sqrt(max(1, rows / max(columns, 1)))
        decay = Dynamic(lambda: 1.0 - group["lr"] * group["weight_decay"])
        ops.sgd_step(parameter, x, lr=Dynamic(lambda: group["lr"] * gain), decay=decay)
