"""Trains a language model with a captured step."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

import opwright as ow
from opwright import optim
from opwright.errors import TrainingError
from opwright.generated import ops
from opwright.models import tensor_files
from opwright.runtime.device import current
from opwright.training.data import Batch, Data
from opwright.training.objectives import Objective, measure, upload
from opwright.training.packing import Packer, lengths_of
from opwright.training.ranks import Ranks
from opwright.training.settings import Settings

_EVALUATION_BATCHES = 16
_STEPS_FORESEEN = 4096
_MOMENTS = ("exp_avg", "exp_avg_sq")


@dataclass(frozen=True)
class Metrics:
    step: int
    means: dict[str, float]
    """The loss, and whatever else the objective gives."""
    lr: float
    tokens: int
    """Of the step's examples, without padding."""

    def row(self) -> dict[str, Any]:
        return {"step": self.step, "loss": self.means["loss"], "lr": self.lr, "tokens": self.tokens, **self.means}


def _split(batch: Batch, rows: int) -> Iterator[Batch]:
    ids, targets = batch
    return ((ids[start : start + rows], targets[start : start + rows]) for start in range(0, len(ids), rows))


class Trainer:
    """Each rank and each pass takes its share of one batch, weighted by the objective's count."""

    def __init__(
        self, objective: Objective, data: Data, settings: Settings, ranks: Ranks, probed: bool = False
    ) -> None:
        self.model, self.settings, self.steps_taken = objective.model, settings, 0
        self._objective, self._data, self._ranks = objective, data, ranks
        shares = settings.share_rows and not probed  # a probe chooses its tokens by their places in an example
        self._rows, self._turns = settings.batch_size // settings.passes, settings.accumulate * settings.passes
        self._packer = Packer.fitted(data, self._rows, settings.seq_len, settings.seed) if shares else None
        if settings.activations != "all":
            self.model.gradient_checkpointing_enable(dtype=None if settings.activations == "inputs" else ow.bfloat16)
        self._parameters = {name: p for name, p in self.model.named_parameters() if p.requires_grad}
        groups = [
            {"params": [p for p in self._parameters.values() if (p.ndim > 1) == decays], "weight_decay": decay}
            for decays, decay in ((True, settings.weight_decay), (False, 0.0))
        ]
        self._optimizer = optim.AdamW(groups, lr=settings.lr, betas=(0.9, settings.beta2), max_grad_norm=1.0)
        last = max(settings.steps, settings.warmup_steps)  # a run may be resumed only to end it
        self._schedule = optim.lr_scheduler.WarmupCosineLR(self._optimizer, settings.warmup_steps, last, 0.1)
        self._learn, self._apply = ow.capture(self._backward), ow.capture(self._optimizer.step)
        self._unread: list[tuple[int, tuple[ow.Tensor, ...], float, int]] = []
        self._continue_drawing(ow.get_rng_state()[1])

    def _continue_drawing(self, draws: int) -> None:
        """The ranks start from the same weights, but each has its own dropout."""
        ow.set_rng_state((self.settings.seed + (self._ranks.rank << 32), draws))

    def _backward(
        self,
        ids: ow.Tensor,
        targets: ow.Tensor,
        examples: ow.Tensor | None,
        share: ow.Tensor,
        first: bool,
        finish: bool,
    ) -> tuple[ow.Tensor, ...]:
        if first:
            self._optimizer.zero_grad()
        with ow.autocast(self.settings.precision == "mixed"):
            means = [mean * share for mean in self._objective(ids, targets, examples)]
        means[0].backward()
        if finish:
            self._optimizer.step()
        return tuple(mean.detach() for mean in means)

    def rehearse(self) -> None:
        """Take the memory of the run's largest pass, recorded and replayed, and of the optimizer. Nothing is learnt."""
        random_state = ow.get_rng_state()
        try:
            moments = [ops.zeros(p.shape) for p in self._parameters.values() for _ in _MOMENTS]
            tensors = *upload(*self._largest_pass(), self._packer), ow.tensor(1.0)
            for first in (True, True) if self._turns == 1 else (True, False, False):
                self._learn(*tensors, first, False)
            del moments
        finally:
            self._optimizer.zero_grad()
            current().pool.recall()
            ow.set_rng_state(random_state)

    def _largest_pass(self) -> Batch:
        """In a run too long to look through, one with the longest row so far in every place."""
        settings = self.settings
        rows = self._rows if settings.steps <= _STEPS_FORESEEN else 1
        steps = range(1, min(settings.steps, _STEPS_FORESEEN) + 1)
        batches = (self._data.batch(settings.rows, settings.seed, step) for step in steps)
        ids, targets = max(
            (part for batch in batches for part in _split(batch, rows)),
            key=lambda part: lengths_of(part[1]).sum() if self._packer else part[1].size,
        )
        return np.tile(ids, (self._rows // rows, 1)), np.tile(targets, (self._rows // rows, 1))

    def step(self) -> None:
        """Queue one optimizer step. `read` gives its metrics."""
        settings, ranks, number = self.settings, self._ranks, self.steps_taken + 1
        shape = (ranks.size, self._turns, self._rows, -1)
        ids, targets = (part.reshape(shape) for part in self._data.batch(settings.rows, settings.seed, number))
        counts = np.array([[self._objective.count(part) for part in own] for own in targets])
        rate = self._schedule.rate(settings.lr, self.steps_taken, 0.0)
        for group in self._optimizer.param_groups:
            group["lr"] = rate
        means: tuple[ow.Tensor, ...] = ()
        for turn in range(self._turns):
            own = ranks.rank, turn
            tensors = *upload(ids[own], targets[own], self._packer), ow.tensor(counts[own] / counts.sum())
            part = self._learn(*tensors, turn == 0, turn == self._turns - 1 and ranks.size == 1)
            means = tuple(map(ops.add, means, part)) if means else part
        if ranks.size > 1:
            ranks.add_up([*means, *(p.grad for p in self._parameters.values() if p.grad is not None)])
            self._apply()
        self.steps_taken = number
        read = int(lengths_of(targets.reshape(settings.rows, -1)).sum())
        self._unread.append((number, means, rate, read))

    @property
    def unread(self) -> int:
        return len(self._unread)

    def read(self) -> Iterator[Metrics]:
        """Wait for the steps that were queued."""
        unread, self._unread = self._unread, []
        names = self._objective.names
        values = ops.cat([mean.view(1) for _, means, _, _ in unread for mean in means]) if unread else ops.zeros(0)
        for (number, _, rate, tokens), means in zip(unread, values.view(-1, len(names)).tolist(), strict=True):
            if not math.isfinite(means[0]):
                raise TrainingError(f"the loss is {means[0]} at step {number}; try a lower --lr")
            yield Metrics(number, dict(zip(names, means, strict=True)), rate, tokens)

    def held_out(self, whole: bool) -> dict[str, float]:
        """The objective's means; none if the data is too short to hold any out. Every rank takes part."""
        batches = self._data.held_out_batches(self.settings.batch_size, sys.maxsize if whole else _EVALUATION_BATCHES)
        current().pool.recall()
        parts = (part for batch in batches for part in _split(batch, self._rows))
        means, count = measure(self._objective, parts, self._packer, self.settings.precision, self._ranks)
        if not math.isfinite(means[0]):
            raise TrainingError(f"the held-out loss is {means[0]} after step {self.steps_taken}; try a lower --lr")
        return dict(zip(self._objective.names, means, strict=True)) if count else {}

    def _tensors(self) -> dict[str, ow.Tensor]:
        tensors = {}
        for name, parameter in self._parameters.items():
            tensors[f"weight/{name}"] = parameter.detach()
            tensors |= {f"{moment}/{name}": self._optimizer.state[parameter][moment] for moment in _MOMENTS}
        return tensors

    def state(self) -> tuple[dict[str, ow.Tensor], dict[str, Any]]:
        """What `restore` needs, after a step. It refuses a state that is not finite."""
        tensors = self._tensors()
        if any(ops.cat([ops.summary(tensor)[1] for tensor in tensors.values()]).tolist()):
            raise TrainingError(f"the weights are not finite after step {self.steps_taken}; try a lower --lr")
        return tensors, {"step": self.steps_taken, "draws": ow.get_rng_state()[1]}

    def restore(self, stored: Mapping[str, tensor_files.Stored], progress: Mapping[str, Any], where: object) -> None:
        self.steps_taken = progress["step"]
        for parameter in self._parameters.values():
            moments = {moment: ops.zeros(parameter.shape) for moment in _MOMENTS}
            self._optimizer.state[parameter] = {"step": self.steps_taken, **moments}
        tensor_files.fill(self._tensors(), stored, where)
        self._continue_drawing(progress["draws"])
