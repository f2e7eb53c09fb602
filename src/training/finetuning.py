"""Fine-tuning a pretrained model: `opwright.finetune`, and the command over it."""

from __future__ import annotations

import datetime
import itertools
import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import opwright as ow
from opwright import models
from opwright.errors import TrainingError
from opwright.models import CausalLM, adapters
from opwright.models.tokenizer import load_tokenizer
from opwright.runtime.device import current
from opwright.training import documents, job
from opwright.training.examples import Examples
from opwright.training.options import FinetuneOptions
from opwright.training.rows import Encoding

_FEWEST_STEPS, _MOST_STEPS = 50, 1000


class Result(NamedTuple):
    model: CausalLM
    """As it is after the last step, in evaluation mode."""
    history: list[dict[str, Any]]
    """The lines of metrics.jsonl."""


def finetune(
    model: str | os.PathLike[str],
    data: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    callback: job.Callback | None = None,
    **options: Any,
) -> Result:
    """Fine-tune the model in a folder or on the hub, and save it in `out`.

    `options` are those of `opwright finetune`, as in `lora=16, batch_size=8`. `callback` gets each step's metrics.
    """
    chosen = FinetuneOptions.checked("finetune", options)
    paths = [Path(data)] if isinstance(data, str | os.PathLike) else list(map(Path, data))
    with job.start("finetune", chosen, paths, callback, chosen.chat_template) as run:
        return _finetune(run, model, chosen)


def _finetune(run: job.Job, name: str | os.PathLike[str], options: FinetuneOptions) -> Result:
    rank, software = run.option("lora"), current().facts.software
    if options.lora_alpha and not rank:
        raise TrainingError("--lora-alpha needs --lora")
    train = documents.read(run.sources.train, run.report)
    first = list(itertools.islice(train, 1))  # a file of the wrong kind should not wait for a download
    model = models.from_pretrained(name, dtype=None if rank else ow.float32)
    if adapters.attached(model):
        raise TrainingError(f"{name} is an adapter; name its base model, or `opwright merge` it first")
    tokenizer, positions = load_tokenizer(model), model.config.max_position_embeddings
    length = run.option("seq_len", min(128 if software else 512, positions))
    if length > positions:
        raise TrainingError(f"--seq-len {length} is more than the model's {positions} positions")
    if run.reading.chat_template is not None:
        tokenizer.use_chat_template(run.reading.chat_template, str(options.chat_template or run.out))
    held_out = documents.read(run.sources.held_out, run.report) if run.sources.held_out else None
    encoding = Encoding(tokenizer, length, model.config.vocab_size, datetime.date.fromisoformat(run.reading.date))
    data = Examples(itertools.chain(first, train), held_out, encoding, run.report)
    run.describe_data()
    ow.manual_seed(run.option("seed", 0))
    alpha = run.option("lora_alpha", rank and 2.0 * rank)
    if rank:
        model.add_adapter(rank, alpha)
    batch = run.option("batch_size", 1 if software else 4)
    epoch = -(-len(data) // (batch * run.option("accumulate", 1) * run.ranks.size))
    defaults = {"steps": min(max(epoch, _FEWEST_STEPS), _MOST_STEPS), "lr": 2e-4 if rank else 2e-5, "beta2": 0.999}
    defaults["share_rows"] = batch > 1 and model.model.shares_rows
    trainer = run.trainer(model, data, **defaults, batch_size=batch, seq_len=length, lora_alpha=alpha, weight_decay=0.0)
    sizes = [sum(p.numel() for p in model.parameters() if p.requires_grad or every) for every in (False, True)]
    run.console.print(
        f"Training {sizes[0]:,} of {name}'s {sizes[1]:,} parameters on {data.tokens:,} tokens, "
        f"for {trainer.settings.steps / epoch:.3g} epochs"
    )

    if data.has_chats:
        model.generation_config = tokenizer.turn_end(tokenizer.chat()).added_to(model.generation_config)

    def export(folder: Path) -> None:
        (model.save_adapter if rank else model.save_pretrained)(folder)
        tokenizer.save(folder)

    run.train(trainer, tokenizer, export)
    run.finish("adapter" if rank else "model")
    run.console.print(
        f"Try it: opwright sample {shlex.quote(str(run.out))} {'--chat' if data.has_chats else '--prompt TEXT'}"
    )
    return Result(model.eval(), run.history)
