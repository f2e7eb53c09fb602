"""What a run minimises: the next token's cross entropy, or DPO's loss on pairs of answers."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import Protocol

import numpy as np

import opwright as ow
from opwright.generated import ops
from opwright.models import CausalLM, quantization
from opwright.models.generation import evaluating
from opwright.training.data import IGNORED, Batch
from opwright.training.packing import Packer, Tokens
from opwright.training.ranks import Ranks


class Objective(Protocol):
    model: CausalLM
    models: tuple[CausalLM, ...]
    """All that it runs."""
    names: tuple[str, ...]
    """Of what it gives, beginning with the loss."""

    def count(self, targets: Tokens) -> int:
        """How many things the means of these rows are over."""

    def __call__(self, ids: ow.Tensor, targets: ow.Tensor, examples: ow.Tensor | None) -> tuple[ow.Tensor, ...]: ...


class NextToken:
    names: tuple[str, ...] = ("loss",)

    def __init__(self, model: CausalLM) -> None:
        self.model = model.train()
        self.models: tuple[CausalLM, ...] = (model,)

    def count(self, targets: Tokens) -> int:
        return int(np.sum(targets != IGNORED))

    def __call__(self, ids: ow.Tensor, targets: ow.Tensor, examples: ow.Tensor | None) -> tuple[ow.Tensor, ...]:
        return (self.model.loss(ids, targets, examples=examples),)


class DirectPreference:
    """A row of a batch is a pair: the chosen answer's tokens, and then as many for the rejected one.

    An answer's reward is `beta` times the log of how much likelier it is under the model than under the reference.
    There is no dropout, which would be noise in that ratio.
    """

    names: tuple[str, ...] = ("loss", "margin", "accuracy")

    def __init__(self, model: CausalLM, reference: CausalLM, beta: float) -> None:
        self.model, self._reference, self._beta = model.eval(), reference, beta
        self.models: tuple[CausalLM, ...] = (model, reference)

    def count(self, targets: Tokens) -> int:
        return len(targets)

    def __call__(self, ids: ow.Tensor, targets: ow.Tensor, examples: ow.Tensor | None) -> tuple[ow.Tensor, ...]:
        assert examples is None  # pairs share no rows
        ids, targets = ids.view(2 * len(ids), -1), targets.view(2 * len(ids), -1)
        with ow.no_grad():
            before = self._reference.loss(ids, targets, reduction="none")
        rewards = (before - self.model.loss(ids, targets, reduction="none")).sum(1).view(-1, 2) * self._beta
        margins = rewards[:, 0] - rewards[:, 1]
        return ops.softplus(-margins).mean(), margins.detach().mean(), (margins > 0).to(ow.float32).mean()


def snapshot(model: CausalLM) -> CausalLM:
    """The model as it is now, whatever is added to it or trained later. It shares the weights that are frozen."""
    held = [value for module in model.modules() for value in vars(module).values()]
    held += [part for matrix in quantization.matrices(model) for part in (matrix.values, matrix.scales)]
    shared = {id(value): value for value in held if isinstance(value, ow.Tensor) and not value.requires_grad}
    return copy.deepcopy(model, shared).requires_grad_(False).eval()


def upload(ids: Tokens, targets: Tokens, packer: Packer | None) -> tuple[ow.Tensor, ow.Tensor, ow.Tensor | None]:
    """An objective's arguments."""
    ids, targets, examples = packer.pack(ids, targets) if packer else (ids, targets, None)
    return ow.tensor(ids), ow.tensor(targets), None if examples is None else ow.tensor(examples)


def measure(
    objective: Objective, batches: Iterable[Batch], packer: Packer | None, precision: str, ranks: Ranks
) -> tuple[list[float], int]:
    """The objective's means over the batches, and its count. Every rank takes part."""
    sums, count = np.zeros(len(objective.names)), 0
    with evaluating(objective.model), ow.autocast(precision == "mixed"):
        for number, (ids, targets) in enumerate(batches):
            if number % ranks.size == ranks.rank and (weight := objective.count(targets)):
                sums += [mean.item() * weight for mean in objective(*upload(ids, targets, packer))]
                count += weight
    count = sum(ranks.gather(count))
    return (np.sum(ranks.gather(sums), 0) / max(count, 1)).tolist(), count
