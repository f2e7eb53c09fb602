"""Learning-rate schedules. Call `step` after each optimizer step, inside a captured function or outside it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

from opwright.optim.optimizer import Optimizer
from opwright.runtime.calls import check
from opwright.runtime.dynamic import on_every_call

__all__ = ["CosineAnnealingLR", "LRScheduler", "LambdaLR", "LinearLR", "WarmupCosineLR"]


class LRScheduler:
    """Sets each group's rate at every step. Subclasses define `rate`."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self.base_lrs: list[Any] = [group.setdefault("initial_lr", group["lr"]) for group in optimizer.param_groups]
        self._go_to(0)

    def rate(self, base_lr: float, step: int, current: float) -> float:
        """The rate for `step`. One that builds on `current` can be chained with other schedules, and edited."""
        raise NotImplementedError

    def _go_to(self, step: int) -> None:
        self.last_epoch = step
        for group, base_lr in zip(self.optimizer.param_groups, self.base_lrs, strict=False):
            group["lr"] = self.rate(base_lr, step, group["lr"])

    def step(self) -> None:
        on_every_call(lambda: self._go_to(self.last_epoch + 1))

    def get_last_lr(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, Any]:
        return {"last_epoch": self.last_epoch, "base_lrs": list(self.base_lrs), "last_lr": self.get_last_lr()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self.base_lrs = list(state_dict["base_lrs"])
        self.last_epoch = state_dict["last_epoch"]
        for group, lr in zip(self.optimizer.param_groups, state_dict["last_lr"], strict=True):
            group["lr"] = lr


class LambdaLR(LRScheduler):
    """The initial rate times `lr_lambda(step)`."""

    def __init__(self, optimizer: Optimizer, lr_lambda: Callable[[int], float]) -> None:
        if not callable(lr_lambda):
            raise check.failure("LambdaLR", "lr_lambda must be one function", "type", lr_lambda=lr_lambda)
        self.lr_lambda = lr_lambda
        super().__init__(optimizer)

    def rate(self, base_lr: float, step: int, current: float) -> float:
        return base_lr * self.lr_lambda(step)


class LinearLR(LRScheduler):
    """A factor that moves in a straight line over `total_iters` steps, and then stays."""

    def __init__(
        self, optimizer: Optimizer, start_factor: float = 1 / 3, end_factor: float = 1.0, total_iters: int = 5
    ) -> None:
        if not (0 < start_factor <= 1 and 0 <= end_factor <= 1):
            raise check.failure(
                "LinearLR",
                "the factors must be at most 1, and start_factor above 0",
                start_factor=start_factor,
                end_factor=end_factor,
            )
        if total_iters <= 0:
            raise check.failure("LinearLR", "total_iters must be positive", total_iters=total_iters)
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer)

    def rate(self, base_lr: float, step: int, current: float) -> float:
        if step > self.total_iters:
            return current
        return current * self._factor(step) / (self._factor(step - 1) if step else 1)

    def _factor(self, step: int) -> float:
        return self.start_factor + (self.end_factor - self.start_factor) * min(step / self.total_iters, 1)


def _cosine(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


class CosineAnnealingLR(LRScheduler):
    """Half a cosine, from the initial rate down to `eta_min` in `T_max` steps."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0) -> None:
        if T_max <= 0:
            raise check.failure("CosineAnnealingLR", "T_max must be positive", T_max=T_max)
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer)

    def rate(self, base_lr: float, step: int, current: float) -> float:
        before, now = (_cosine(1.0, 0.0, at / self.T_max) for at in (max(step - 1, 0), step))
        if (step - 1) % (2 * self.T_max) == self.T_max:  # just past the bottom, where there is nothing to scale
            return current + (base_lr - self.eta_min) * now
        return self.eta_min + (current - self.eta_min) * now / before


class WarmupCosineLR(LRScheduler):
    """A straight rise to the initial rate over `warmup_steps`, then half a cosine down to `final_factor` of it."""

    def __init__(self, optimizer: Optimizer, warmup_steps: int, total_steps: int, final_factor: float = 0.0) -> None:
        if not 0 <= warmup_steps <= total_steps:
            message = "warmup_steps must be from 0 to total_steps"
            raise check.failure("WarmupCosineLR", message, warmup_steps=warmup_steps, total_steps=total_steps)
        self.warmup_steps, self.total_steps, self.final_factor = warmup_steps, total_steps, final_factor
        super().__init__(optimizer)

    def rate(self, base_lr: float, step: int, current: float) -> float:
        if step < self.warmup_steps:
            return base_lr * (step + 1) / self.warmup_steps
        progress = (step - self.warmup_steps) / max(self.total_steps - self.warmup_steps, 1)
        return base_lr * _cosine(1.0, self.final_factor, min(progress, 1.0))
