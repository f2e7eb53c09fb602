"""Trains a byte-level model with a captured step."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

import opwright as ow
from opwright import models, ops, optim
from opwright.errors import TrainingError
from opwright.training.corpus import Corpus
from opwright.training.plan import Plan

_READ_EVERY = 0.1  # seconds; reading each loss at once would leave the device idle between steps
_MOST_UNREAD = 16
_EVALUATION_BATCHES = 16
_PROMPT_BYTES = 24


@dataclass(frozen=True)
class Metrics:
    """A line of metrics.jsonl."""

    step: int
    loss: float
    lr: float


class Trainer:
    def __init__(self, plan: Plan, corpus: Corpus, seed: int) -> None:
        self.plan, self._corpus, self._seed = plan, corpus, seed
        ow.manual_seed(seed)
        self.model = models.from_config(plan.config())
        parameters = list(self.model.parameters())
        groups = [
            {"params": [p for p in parameters if p.ndim > 1], "weight_decay": 0.1},
            {"params": [p for p in parameters if p.ndim == 1], "weight_decay": 0.0},
        ]
        self._optimizer = optim.AdamW(groups, lr=plan.lr, betas=(0.9, 0.95), max_grad_norm=1.0)
        self._schedule = optim.lr_scheduler.WarmupCosineLR(self._optimizer, plan.steps // 20, plan.steps, 0.1)
        self._captured = ow.capture(self._update)

    def _update(self, ids: ow.Tensor, targets: ow.Tensor) -> ow.Tensor:
        self._optimizer.zero_grad()
        loss = self.model.loss(ids, targets)
        loss.backward()
        self._optimizer.step()
        return loss.detach()

    def run(self, first: int, last: int) -> Iterator[Metrics]:
        """Take the steps from `first` to `last`, counted from 1. Metrics come a few steps after their step."""
        unread: list[tuple[int, ow.Tensor, float]] = []
        due = 0.0
        for step in range(first, last + 1):
            ids, targets = self._corpus.batch(self.plan.batch_size, self._seed, step)
            unread.append((step, self._captured(ow.tensor(ids), ow.tensor(targets)), self._schedule.get_last_lr()[0]))
            self._schedule.step()
            if step == last or len(unread) == _MOST_UNREAD or time.monotonic() > due:
                due = time.monotonic() + _READ_EVERY
                losses = ops.cat([loss.view(1) for _, loss, _ in unread]).tolist()
                for (number, _, lr), loss in zip(unread, losses, strict=True):
                    if not math.isfinite(loss):
                        raise TrainingError(f"the loss is {loss} at step {number}; try a lower --lr")
                    yield Metrics(number, loss, lr)
                unread.clear()

    def held_out_loss(self) -> float:
        total, count = 0.0, 0
        with ow.no_grad():
            for ids, targets in self._corpus.held_out_batches(self.plan.batch_size, _EVALUATION_BATCHES):
                total += self.model.loss(ow.tensor(ids), ow.tensor(targets)).item() * len(ids)
                count += len(ids)
        return total / count

    def sample(self) -> str:
        """Continue the opening of the held-out text."""
        prompt = ow.tensor(self._corpus.held_out[None, :_PROMPT_BYTES])
        tokens = self.model.generate(prompt, self.plan.sample_bytes, temperature=0.7, top_k=20)
        text = bytes(tokens.tolist()[0]).decode(errors="replace")
        return "".join(c if c.isprintable() or c == "\n" else " " for c in text)
