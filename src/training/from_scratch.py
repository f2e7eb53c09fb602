"""Training a small byte-level Llama from scratch."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import opwright as ow
from opwright import models
from opwright.models.tokenizer import Tokenizer
from opwright.runtime.device import current
from opwright.training import corpus, job
from opwright.training.objectives import NextToken
from opwright.training.options import TrainOptions
from opwright.training.plan import default_plan

_PROMPT_BYTES = 24


def train(data: Sequence[Path] | None, eval_data: Sequence[Path] | None, **options: Any) -> None:
    with job.start("train", TrainOptions.checked("train", options), data or [], eval_data) as run:
        _train(run, bool(data))


def _train(run: job.Job, given: bool) -> None:
    text = corpus.read_text(run.sources.train, run.report, run.reading.columns) if given else corpus.default_text()
    held_out = corpus.read_text(run.sources.held_out, run.report, run.reading.columns) if run.sources.held_out else None
    run.describe_data()
    plan = default_plan(current())
    plan = dataclasses.replace(plan, seq_len=run.option("seq_len", plan.seq_len))
    data = corpus.Corpus.split(text, plan.seq_len, held_out)
    ow.manual_seed(run.option("seed", 0))
    model = models.from_config(run.saved_config or plan.config())
    defaults = {name: getattr(plan, name) for name in ("steps", "batch_size", "seq_len", "lr")}
    trainer = run.trainer(NextToken(model), data, **defaults, weight_decay=0.1, beta2=0.95)
    size = sum(parameter.numel() for parameter in model.parameters())
    run.console.print(f"Training a byte-level Llama of {size:,} parameters on {len(text):,} bytes of text")
    run.train(trainer, Tokenizer(), model.save_pretrained)
    if run.ranks.leads:
        source = data.held_out if len(data.held_out) else data.train
        prompt = source[None, : min(_PROMPT_BYTES, model.config.max_position_embeddings)]
        tokens = model.generate(ow.tensor(prompt), plan.sample_bytes, 0.7, top_k=20)
        sample = bytes(tokens.tolist()[0]).decode(errors="replace")
        run.console.print("\nSample", style="bold")
        run.console.print("".join(c if c.isprintable() or c == "\n" else " " for c in sample))
    run.finish("model")
