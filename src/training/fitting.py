"""Finds the fastest way to take a step in the device's memory, by trying: WebGPU does not say how much is free."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import math
from collections.abc import Callable, Iterator

import opwright as ow
from opwright import nn
from opwright.errors import OutOfMemoryError
from opwright.models import CausalLM
from opwright.runtime.device import current
from opwright.training.ranks import Ranks
from opwright.training.settings import Settings
from opwright.training.trainer import Trainer

_MARGIN = 256 << 20  # for the driver's own buffers, and for the optimizer's temporaries
_BYTES_PER_FEATURE = 64  # far more than a token leaves behind for each input and output of a linear layer


def fit(model: CausalLM, settings: Settings, ranks: Ranks, new_trainer: Callable[[Settings], Trainer]) -> Trainer:
    """A trainer with these settings, or the first of the thriftier ones whose largest pass fits on every rank."""
    if all(ranks.gather(_fits_easily(model, settings))):
        return new_trainer(settings)
    *faster, last = _ways(settings)
    for way in faster:
        trainer, fits = new_trainer(way), False
        with contextlib.suppress(OutOfMemoryError), _with_a_margin():
            trainer.rehearse()
            fits = True
        if all(ranks.gather(fits)):
            return trainer
        del trainer
        model.zero_grad()
        gc.collect()
        ow.empty_cache()
        ow.reset_peak_memory()  # the pool keeps buffers up to the peak
    trainer = new_trainer(last)
    trainer.rehearse()  # so that a long example does not end the run hours from now
    return trainer


def _ways(settings: Settings) -> list[Settings]:
    """Fastest first. More passes cost little, and checkpointing a third more work."""
    splits = [n for n in range(1, settings.batch_size + 1) if settings.batch_size % n == 0]
    ways = [(kept, n) for kept in ("all", "inputs") for n in splits]
    ways += [("rounded inputs", splits[-1])] * (settings.precision == "mixed")
    start = ways.index((settings.activations, settings.passes))
    return [dataclasses.replace(settings, activations=kept, passes=n) for kept, n in ways[start:]]


def _capacity() -> float:
    return min(current().pool.limit, current().adapter.memory or math.inf)


def _fits_easily(model: CausalLM, settings: Settings) -> bool:
    features = sum(x.in_features + x.out_features for x in model.modules() if isinstance(x, nn.Linear))
    trained = sum(4 * p.numel() for p in model.parameters() if p.requires_grad)
    needed = 4 * trained + _BYTES_PER_FEATURE * features * settings.batch_size * settings.seq_len
    return ow.memory_stats().allocated + needed < _capacity() < math.inf


@contextlib.contextmanager
def _with_a_margin() -> Iterator[None]:
    """Some drivers never refuse a buffer, and page slowly instead, so the card's size counts where it is known."""
    pool = current().pool
    limit, capacity = pool.limit, _capacity()
    try:
        pool.limit = capacity
        margin = ow.ops.zeros(int(min(_MARGIN, capacity / 32)) // 4)
        yield
        del margin
    finally:
        pool.limit = limit


def describe(settings: Settings, asked_to_checkpoint: bool) -> str:
    """What was done to fit, beyond what the options say. It is empty if nothing was."""
    done = [f"each batch of {settings.batch_size} takes {settings.passes} passes"] * (settings.passes > 1)
    if settings.activations == "rounded inputs":
        done.append("activations are checkpointed in bfloat16")
    elif settings.activations == "inputs" and not asked_to_checkpoint:
        done.append("activations are checkpointed")
    return f"To fit in memory, {' and '.join(done)}" if done else ""
