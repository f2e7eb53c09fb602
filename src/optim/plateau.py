"""A schedule that follows a metric rather than the step."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, SupportsFloat

from opwright.optim.optimizer import Optimizer, for_each_group
from opwright.runtime.calls import check
from opwright.runtime.state import refuse_in_capture

_NAME = "ReduceLROnPlateau"
_STATE = ("best", "num_bad_epochs", "cooldown_counter", "last_epoch")


class ReduceLROnPlateau:
    """Multiplies each rate by `factor` when the metric has not improved for more than `patience` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0.0,
        eps: float = 1e-8,
    ) -> None:
        if mode not in ("min", "max"):
            raise check.failure(_NAME, "mode must be 'min' or 'max'", mode=mode)
        if threshold_mode not in ("rel", "abs"):
            raise check.failure(_NAME, "threshold_mode must be 'rel' or 'abs'", threshold_mode=threshold_mode)
        if not 0 <= factor < 1:
            raise check.failure(_NAME, "factor must be from 0 to below 1", factor=factor)
        for_each_group(_NAME, "min_lr", min_lr, optimizer)
        self.optimizer, self.factor, self.patience, self.cooldown = optimizer, factor, patience, cooldown
        self.threshold, self.threshold_mode, self.min_lr, self.eps = threshold, threshold_mode, min_lr, eps
        self._sign = 1 if mode == "max" else -1
        self.best = -self._sign * math.inf
        self.num_bad_epochs = self.cooldown_counter = self.last_epoch = 0

    def step(self, metrics: SupportsFloat) -> None:
        refuse_in_capture(f"{_NAME}.step", "call it outside")
        value, margin = float(metrics), self._sign * self.threshold
        to_beat = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        self.last_epoch += 1
        self.num_bad_epochs += 1
        if self._sign * value > self._sign * to_beat:
            self.best, self.num_bad_epochs = value, 0
        if self.cooldown_counter > 0:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            floors = for_each_group(_NAME, "min_lr", self.min_lr, self.optimizer)
            for group, floor in zip(self.optimizer.param_groups, floors, strict=True):
                if group["lr"] - (lower := max(group["lr"] * self.factor, floor)) > self.eps:
                    group["lr"] = lower

    def get_last_lr(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _STATE}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        vars(self).update({name: state_dict[name] for name in _STATE})
