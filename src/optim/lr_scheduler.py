"""Learning-rate schedules. Call `step` after each optimizer step, inside a captured function or outside it."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from opwright.optim.optimizer import Optimizer, for_each_group
from opwright.optim.plateau import ReduceLROnPlateau
from opwright.runtime.calls import check
from opwright.runtime.dynamic import on_every_call

__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "OneCycleLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
    "WarmupCosineLR",
    "_LRScheduler",
]


class LRScheduler:
    """Sets each group's rate at every step. Subclasses define `rate`, or as in PyTorch `get_lr`."""

    _step_count = 0

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        if last_epoch != -1 and not all("initial_lr" in group for group in optimizer.param_groups):
            raise check.failure(type(self).__name__, "to resume, load the optimizer first", last_epoch=last_epoch)
        self.optimizer, self.last_epoch = optimizer, last_epoch
        self.base_lrs: list[Any] = [group.setdefault("initial_lr", group["lr"]) for group in optimizer.param_groups]
        if type(self).step is LRScheduler.step:
            self._advance()
        else:  # as in PyTorch, where a subclass may do all its work there
            self.step()

    def _refuse_resuming(self, last_epoch: int) -> None:
        """For a schedule that builds on the current rate, which a count of steps cannot restore."""
        if last_epoch != -1:
            message = "last_epoch is not supported; resume with load_state_dict"
            raise check.failure(type(self).__name__, message, last_epoch=last_epoch)

    def rate(self, base_lr: float, step: int, current: float) -> float:
        """The rate for `step`. One that builds on `current` can be chained with other schedules, and edited."""
        raise NotImplementedError(f"{type(self).__name__} defines neither rate nor get_lr")

    def get_lr(self) -> list[float]:
        """Each group's rate for the step `last_epoch`, which is about to begin."""
        groups = zip(self.optimizer.param_groups, self.base_lrs, strict=False)
        return [self.rate(base_lr, self.last_epoch, group["lr"]) for group, base_lr in groups]

    def _set_rates(self, rates: Iterable[float]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates, strict=False):
            group["lr"] = rate

    def _go_to(self, step: int) -> None:
        self.last_epoch = step
        self._set_rates(self.get_lr())

    def _advance(self) -> None:
        self._step_count += 1
        self._go_to(self.last_epoch + 1)

    def step(self) -> None:
        on_every_call(self._advance)

    def get_last_lr(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def _is_pytorch_style(self) -> bool:
        """Such a subclass may keep its progress in any attribute."""
        return type(self).get_lr is not LRScheduler.get_lr

    def state_dict(self) -> dict[str, Any]:
        own = {name: x for name, x in vars(self).items() if name != "optimizer"} if self._is_pytorch_style() else {}
        return own | {"last_epoch": self.last_epoch, "base_lrs": list(self.base_lrs), "last_lr": self.get_last_lr()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        if self._is_pytorch_style():
            vars(self).update({name: value for name, value in state_dict.items() if name != "last_lr"})
        self.base_lrs = list(state_dict["base_lrs"])
        self.last_epoch = state_dict["last_epoch"]
        for group, lr in zip(self.optimizer.param_groups, state_dict["last_lr"], strict=True):
            group["lr"] = lr


_LRScheduler = LRScheduler


class LambdaLR(LRScheduler):
    """The initial rate times `lr_lambda(step)`."""

    def __init__(self, optimizer: Optimizer, lr_lambda: Callable[[int], float], last_epoch: int = -1) -> None:
        if not callable(lr_lambda):
            raise check.failure("LambdaLR", "lr_lambda must be one function", "type", lr_lambda=lr_lambda)
        self.lr_lambda = lr_lambda
        super().__init__(optimizer, last_epoch)

    def rate(self, base_lr: float, step: int, current: float) -> float:
        return base_lr * self.lr_lambda(step)


class ConstantLR(LRScheduler):
    """The rate times `factor` for the first `total_iters` steps."""

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        self._refuse_resuming(last_epoch)
        if not 0 < factor <= 1:
            raise check.failure("ConstantLR", "factor must be above 0 and at most 1", factor=factor)
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer)

    def rate(self, base_lr: float, step: int, current: float) -> float:
        if not step:
            return current * self.factor
        return current / self.factor if step == self.total_iters else current


class LinearLR(LRScheduler):
    """A factor that moves in a straight line over `total_iters` steps, and then stays."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self._refuse_resuming(last_epoch)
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

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self._refuse_resuming(last_epoch)
        if T_max <= 0:
            raise check.failure("CosineAnnealingLR", "T_max must be positive", T_max=T_max)
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer)

    def rate(self, base_lr: float, step: int, current: float) -> float:
        before, now = (_cosine(1.0, 0.0, at / self.T_max) for at in (max(step - 1, 0), step))
        if (step - 1) % (2 * self.T_max) == self.T_max:  # just past the bottom, where there is nothing to scale
            return current + (base_lr - self.eta_min) * now
        return self.eta_min + (current - self.eta_min) * now / before


class CosineAnnealingWarmRestarts(LRScheduler):
    """Half cosines from the initial rate to `eta_min`: one of `T_0` steps, then each `T_mult` times as long."""

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        name = "CosineAnnealingWarmRestarts"
        self._refuse_resuming(last_epoch)
        if min(check.integer(name, "T_0", T_0), check.integer(name, "T_mult", T_mult)) <= 0:
            raise check.failure(name, "T_0 and T_mult must be positive", T_0=T_0, T_mult=T_mult)
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        super().__init__(optimizer)

    def rate(self, base_lr: float, step: float, current: float) -> float:
        length = self.T_0
        while self.T_mult > 1 and step >= length:
            step, length = step - length, length * self.T_mult
        return _cosine(base_lr, self.eta_min, step % length / length)

    def step(self, epoch: Any = None) -> None:
        """Go to the next step, or to `epoch`, which may be a fraction."""
        on_every_call(self._advance if epoch is None else lambda: self._go_to(epoch))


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


class StepLR(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` steps."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        self._refuse_resuming(last_epoch)
        if step_size <= 0:
            raise check.failure("StepLR", "step_size must be positive", step_size=step_size)
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer)

    def rate(self, base_lr: float, step: int, current: float) -> float:
        return current * self.gamma if step and not step % self.step_size else current


class MultiStepLR(LRScheduler):
    """Multiplies the rate by `gamma` at each of the steps in `milestones`."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self._refuse_resuming(last_epoch)
        self.milestones, self.gamma = list(milestones), gamma
        super().__init__(optimizer)

    def rate(self, base_lr: float, step: int, current: float) -> float:
        return current * self.gamma ** self.milestones.count(step)


class ExponentialLR(StepLR):
    """Multiplies the rate by `gamma` at every step."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        super().__init__(optimizer, 1, gamma, last_epoch)


def _line(start: float, end: float, progress: float) -> float:
    return start + (end - start) * progress


class OneCycleLR(LRScheduler):
    """Rises from `max_lr / div_factor` to `max_lr`, then falls to the start over `final_div_factor`.

    The momentum, or Adam's first beta, moves the other way.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self._refuse_resuming(last_epoch)
        name, curves = "OneCycleLR", {"cos": _cosine, "linear": _line}
        self.total_steps = (epochs or 0) * (steps_per_epoch or 0) if total_steps is None else total_steps
        if self.total_steps <= 0:
            raise check.failure(name, "give a positive total_steps, or epochs and steps_per_epoch")
        if not 0 <= pct_start <= 1:
            raise check.failure(name, "pct_start must be from 0 to 1", pct_start=pct_start)
        if anneal_strategy not in curves:
            raise check.failure(name, "anneal_strategy must be 'cos' or 'linear'", anneal_strategy=anneal_strategy)
        if cycle_momentum and not {"momentum", "betas"} & optimizer.defaults.keys():
            raise check.failure(name, "the optimizer has no momentum; pass cycle_momentum=False")
        peaks = for_each_group(name, "max_lr", max_lr, optimizer)
        lows = for_each_group(name, "base_momentum", base_momentum, optimizer)
        highs = for_each_group(name, "max_momentum", max_momentum, optimizer)
        rise = pct_start * self.total_steps - 1
        self._turns = [0, rise, *[2 * rise] * three_phase, self.total_steps - 1]
        """The steps between which a curve runs. Each group has a rate and a momentum for each of them."""
        self._rates = [
            [peak / div_factor, peak, *[peak / div_factor] * three_phase, peak / div_factor / final_div_factor]
            for peak in peaks
        ]
        self._momenta = [[high, low, high, high] for low, high in zip(lows, highs, strict=True)] * cycle_momentum
        self._curve = curves[anneal_strategy]
        for group, rates in zip(optimizer.param_groups, self._rates, strict=True):
            group["initial_lr"] = rates[0]
        super().__init__(optimizer)

    def _go_to(self, step: int) -> None:
        if step > self.total_steps:
            raise check.failure("OneCycleLR", "it has been stepped past its end", total_steps=self.total_steps)
        self.last_epoch, last = step, len(self._turns) - 2
        phase = next((phase for phase in range(last) if step <= self._turns[phase + 1]), last)
        start, end = self._turns[phase : phase + 2]
        progress = (step - start) / (end - start) if end != start else 1.0
        for group, rates in zip(self.optimizer.param_groups, self._rates, strict=False):
            group["lr"] = self._curve(rates[phase], rates[phase + 1], progress)
        for group, momenta in zip(self.optimizer.param_groups, self._momenta, strict=False):
            momentum = self._curve(momenta[phase], momenta[phase + 1], progress)
            group.update({"betas": (momentum, group["betas"][1])} if "betas" in group else {"momentum": momentum})

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._go_to(state_dict["last_epoch"])
        super().load_state_dict(state_dict)


class _Combined(LRScheduler):
    """Several schedules of one optimizer."""

    def _hold(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None) -> None:
        self._schedulers = list(schedulers)
        if not schedulers or not all(isinstance(one, LRScheduler) for one in schedulers):
            raise check.failure(type(self).__name__, "it needs one or more schedules that follow the step", "type")
        self.optimizer = optimizer or schedulers[0].optimizer
        if any(one.optimizer is not self.optimizer for one in schedulers):
            raise check.failure(type(self).__name__, "the schedules must all belong to the same optimizer")

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"schedulers": [one.state_dict() for one in self._schedulers]}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        for one, state in zip(self._schedulers, state_dict["schedulers"], strict=True):
            one.load_state_dict(state)
        super().load_state_dict(state_dict)


class SequentialLR(_Combined):
    """One schedule after another. Each but the first starts from the initial rate, at its step in `milestones`."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int], last_epoch: int = -1
    ) -> None:
        self._refuse_resuming(last_epoch)
        self._hold(schedulers, optimizer)
        self._starts = [0, *milestones]
        if len(self._starts) != len(schedulers) or self._starts != sorted(self._starts):
            message = "milestones must be in order, with one for each schedule after the first"
            raise check.failure("SequentialLR", message, milestones=milestones)
        super().__init__(optimizer)

    def _go_to(self, step: int) -> None:
        self.last_epoch, turn = step, bisect.bisect_right(self._starts, step) - 1 if step else 0
        active = self._schedulers[turn]
        if step > self._starts[turn]:
            return active.step()
        if not (step and active._is_pytorch_style()):  # PyTorch lets those carry on from the current rate
            self._set_rates(self.base_lrs)
        active._go_to(0)


class ChainedScheduler(_Combined):
    """Steps all its schedules, in order."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        self._hold(schedulers, optimizer)
        self.base_lrs, self.last_epoch = list(schedulers[0].base_lrs), 0  # each has taken its first step

    def _go_to(self, step: int) -> None:
        self.last_epoch = step
        for one in self._schedulers:
            if step:
                one.step()
            else:
                one._go_to(0)
