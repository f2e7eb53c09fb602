"""LoRA steps on chats of mixed length: with the examples of a batch in one row, against each in a padded row."""

from __future__ import annotations

import dataclasses
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

import opwright as ow
from opwright import models
from opwright.training.data import IGNORED, Batch
from opwright.training.objectives import NextToken
from opwright.training.packing import Packer
from opwright.training.ranks import Ranks
from opwright.training.settings import Settings
from opwright.training.trainer import Trainer

from .harness import Bench, Result
from .llamas import LR, Llama, has_units, shape_of

RANK, ROWS, LONGEST, STEPS = 16, 16, 1024, 12


@dataclass(frozen=True)
class Chats:
    """Log-normal lengths with a median of a fifth of the longest, of which the first third is the prompt.

    They are padded as `finetune` pads them, to an eighth of the longest, and repeat after `period` steps.
    """

    vocabulary: int
    longest: int
    period: int
    fingerprint = ""

    def batch(self, size: int, seed: int, step: int) -> Batch:
        rng, unit = np.random.default_rng([seed, step % self.period]), self.longest // 8
        lengths = rng.lognormal(np.log(self.longest / 5), 0.8, (size, 1)).clip(4, self.longest).astype(int)
        places = np.arange(-(-lengths.max() // unit) * unit)
        ids, targets = rng.integers(self.vocabulary, size=(2, size, len(places)), dtype=np.int32)
        return ids, np.where((places >= lengths // 3) & (places < lengths), targets, IGNORED)

    def held_out_batches(self, size: int, most: int) -> Iterator[Batch]:
        return iter(())


def _measure(shape: Llama, chats: Chats, settings: Settings) -> tuple[list[float], float, int]:
    """The first losses; and once every shape is recorded, the seconds and the examples' tokens in one period."""
    ow.manual_seed(0)
    model = models.from_config(shape.config | {"max_position_embeddings": chats.longest})
    model.add_adapter(RANK)
    trainer = Trainer(NextToken(model), chats, settings, Ranks())
    periods = []
    for _ in range(4):
        start = time.perf_counter()
        for _ in range(chats.period):
            trainer.step()
        periods.append((list(trainer.read()), time.perf_counter() - start))
    with ow.profile() as profile:
        trainer.step()
    print(f"{settings.precision}, share_rows={settings.share_rows}", file=sys.stderr)
    print(*str(profile).splitlines()[:12], sep="\n", file=sys.stderr)
    first = periods[0][0]
    return (
        [row.means["loss"] for row in first[:3]],
        min(seconds for _, seconds in periods),
        sum(row.tokens for row in first),
    )


def run(bench: Bench, name: str) -> None:
    shape, rows = shape_of(name, bench.quick), 4 if bench.quick else ROWS
    chats = Chats(shape.vocabulary, 128, 2) if bench.quick else Chats(shape.vocabulary, LONGEST, STEPS)
    batches = [chats.batch(rows, 0, step) for step in range(chats.period)]
    packer = Packer.fitted(chats, rows, chats.longest, 0)
    read, their_read = sum(packer.pack(*batch)[0].size for batch in batches), sum(ids.size for ids, _ in batches)
    precision = "mixed" if has_units() else "float32"
    apart = Settings(1000, rows, chats.longest, LR, 0, 0.0, 1, 0, RANK, None, 0.999, 1, "", precision)
    found = []
    for settings in (dataclasses.replace(apart, share_rows=True), apart):
        found.append(_measure(shape, chats, settings))
        bench.free_memory()
    (losses, seconds, real), (their_losses, their_seconds, _) = found
    work = f"{name} LoRA, {rows} chats, {precision}, one row against padded"
    bench.losses(work, losses, their_losses, 1e-2 if precision == "mixed" else 1e-4)
    bench.amounts(f"{work}: padding", 100 * (1 - real / read), 100 * (1 - real / their_read), "%")
    bench.report(Result(work, real / seconds, real / their_seconds, "tokens/s", their_seconds / seconds))
