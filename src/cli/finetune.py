"""`opwright finetune`."""

from __future__ import annotations

import argparse
import datetime
import itertools
import shlex
from pathlib import Path

import opwright as ow
from opwright import models
from opwright.errors import TrainingError
from opwright.models import adapters
from opwright.models.tokenizer import load_tokenizer
from opwright.runtime.device import current
from opwright.training import documents, job
from opwright.training.examples import Examples
from opwright.training.rows import Encoding

_FEWEST_STEPS, _MOST_STEPS = 50, 1000


def run(arguments: argparse.Namespace) -> int:
    return job.run(arguments, _finetune)


def _finetune(run: job.Job) -> int:
    arguments, rank, software = run.arguments, run.option("lora"), current().facts.software
    if arguments.lora_alpha and not rank:
        raise TrainingError("--lora-alpha needs --lora")
    train = documents.read(run.sources.train, run.report)
    first = list(itertools.islice(train, 1))  # a file of the wrong kind should not wait for a download
    model = models.from_pretrained(arguments.model, dtype=None if rank else ow.float32)
    if adapters.attached(model):
        raise TrainingError(f"{arguments.model} is an adapter; name its base model, or `opwright merge` it first")
    tokenizer, positions = load_tokenizer(model), model.config.max_position_embeddings
    length = run.option("seq_len", min(128 if software else 512, positions))
    if length > positions:
        raise TrainingError(f"--seq-len {length} is more than the model's {positions} positions")
    if run.reading.chat_template is not None:
        tokenizer.use_chat_template(run.reading.chat_template, str(arguments.chat_template or run.out))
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
    trainer = run.trainer(model, data, **defaults, batch_size=batch, seq_len=length, lora_alpha=alpha, weight_decay=0.0)
    sizes = [sum(p.numel() for p in model.parameters() if p.requires_grad or every) for every in (False, True)]
    run.console.print(
        f"Training {sizes[0]:,} of {arguments.model}'s {sizes[1]:,} parameters on {data.tokens:,} tokens, "
        f"for {trainer.settings.steps / epoch:.3g} epochs"
    )

    if data.has_chats:
        model.generation_config = tokenizer.turn_end(tokenizer.chat()).added_to(model.generation_config)

    def export(folder: Path) -> None:
        (model.save_adapter if rank else model.save_pretrained)(folder)
        tokenizer.save(folder)

    if status := run.train(trainer, tokenizer, export):
        return status
    run.finish("adapter" if rank else "model")
    run.console.print(
        f"Try it: opwright sample {shlex.quote(str(run.out))} {'--chat' if data.has_chats else '--prompt TEXT'}"
    )
    return 0
