"""Fine-tuning a pretrained model: `opwright.finetune`, and the command over it."""

from __future__ import annotations

import dataclasses
import datetime
import itertools
import math
import os
import shlex
from pathlib import Path
from typing import Any, Literal, NamedTuple, overload

import opwright as ow
from opwright import nn
from opwright.errors import ArgumentTypeError, TrainingError
from opwright.models import CausalLM, adapters, quantization
from opwright.training import documents, job, objectives, preview, sources
from opwright.training.examples import Examples
from opwright.training.options import FinetuneOptions, flag_of
from opwright.training.starting_model import StartingModel, default_batch_size

_ENOUGH_STEPS, _MOST_EPOCHS = 100, 3
_RATES = {False: (2e-5, 2e-4), True: (1e-6, 1e-5)}
"""For answers and for preferences: of every weight, and of an adapter."""
_Name = str | os.PathLike[str]


class Result(NamedTuple):
    model: CausalLM
    """As it is after the last step, in evaluation mode."""
    history: list[dict[str, Any]]
    """The lines of metrics.jsonl."""


@overload
def finetune(model: _Name, data: sources.Given, *, dry_run: Literal[True], **options: Any) -> None: ...
@overload
def finetune(
    model: _Name,
    data: sources.Given,
    *,
    eval_data: sources.Given | None = None,
    callback: job.Callback | None = None,
    **options: Any,
) -> Result: ...
def finetune(
    model: _Name,
    data: sources.Given,
    *,
    eval_data: sources.Given | None = None,
    callback: job.Callback | None = None,
    **options: Any,
) -> Result | None:
    """Fine-tune the model or the adapter in a folder or on the hub, and save it in `out`.

    `data` and `eval_data` are a path, several, or any iterable of records. `options` are those of `opwright finetune`,
    as in `lora=16, batch_size=8`. `callback` gets each step's metrics. A dry run returns nothing.
    """
    chosen = FinetuneOptions.checked("finetune", options)
    if not (callback is None or callable(callback)):
        raise ArgumentTypeError(f"finetune: callback must be a function (got {type(callback).__name__})")
    if chosen.epochs and chosen.steps and not chosen.resume:
        raise TrainingError("--epochs and --steps both set the run's length; give one")
    with job.start("finetune", chosen, data, eval_data, callback, chosen.chat_template) as run:
        return _finetune(run, model, chosen)


def _read(run: job.Job, name: _Name, options: FinetuneOptions) -> tuple[StartingModel, Examples]:
    train = documents.read(run.sources.train, run.report, run.reading.columns)
    first = list(itertools.islice(train, 1))  # a file of the wrong kind should not wait for a download
    start = StartingModel(name, dataclasses.replace(options, **{x: run.option(x) for x in ("quantize", "tokenizer")}))
    if run.reading.chat_template is not None:
        start.tokenizer.use_chat_template(run.reading.chat_template, str(options.chat_template or run.out))
    held_out = documents.read(run.sources.held_out, run.report, run.reading.columns) if run.sources.held_out else None
    encoding = start.encoding(
        run.option("seq_len", start.default_length), datetime.date.fromisoformat(run.reading.date)
    )
    data = Examples(itertools.chain(first, train), held_out, encoding, run.report)
    if held_out is not None and not len(data.held_rows):
        run.warn("the held-out data holds nothing to measure")
    run.describe_data()
    return start, data


def _check(run: job.Job, options: FinetuneOptions, has_adapter: bool, paired: bool) -> None:
    for name in ("lora_alpha", "lora_targets", "lora_dropout"):
        if getattr(options, name) is not None and not (run.option("lora") or has_adapter):
            raise TrainingError(f"{flag_of(name)} needs --lora")
    if options.quantize == "nf4" and not (run.option("lora") or has_adapter):
        raise TrainingError("--quantize needs --lora, since quantised weights are frozen")
    if options.lora_targets and has_adapter:
        raise TrainingError("an adapter keeps its targets; drop --lora-targets, or `opwright merge` it first")
    if options.beta and not paired:
        raise TrainingError("--beta is for records with chosen and rejected, and the data has none")
    if options.lora_dropout and paired:
        raise TrainingError("DPO trains without dropout; drop --lora-dropout")


def _adapt(run: job.Job, model: CausalLM) -> dict[str, Any]:
    """Add an adapter, or go on with the model's own. Returns its settings."""
    rank, dropout = run.option("lora"), run.option("lora_dropout")
    if layers := [layer for _, _, layer in adapters.attached(model)]:
        own = {"lora": layers[0].rank, "lora_alpha": layers[0].alpha}
        for name, value in own.items():
            if run.option(name, value) != value:
                remedy = "drop the option, or `opwright merge` it first"
                raise TrainingError(f"the adapter has {flag_of(name)} {value:g}, not {run.option(name)}; {remedy}")
        for layer in layers if dropout is not None else ():
            if isinstance(layer, nn.LoRALinear):
                layer.dropout.p = dropout
            elif dropout:
                raise TrainingError("an adapter on the experts has no dropout, as in PEFT; drop --lora-dropout")
        return own
    alpha, targets = run.option("lora_alpha", rank and 2.0 * rank), run.option("lora_targets")
    if rank:
        model.add_adapter(rank, alpha, targets=targets and targets.replace(",", " ").split(), dropout=dropout or 0.0)
    return {"lora_alpha": alpha}


def _finetune(run: job.Job, name: _Name, options: FinetuneOptions) -> Result | None:
    start, data = _read(run, name, options)
    tokenizer, paired, adapted = start.tokenizer, data.rows.paired, bool(run.option("lora") or start.has_adapter)
    _check(run, options, start.has_adapter, paired)
    batch = run.option("batch_size", default_batch_size())
    epoch = max(len(data) / (batch * run.option("accumulate", 1) * run.ranks.size), 1)
    steps = math.ceil(round(epoch * (options.epochs or min(math.ceil(_ENOUGH_STEPS / epoch), _MOST_EPOCHS)), 6)) or 1
    if options.epochs and not options.steps:  # so that it also changes the length of a run that is resumed
        run.options = dataclasses.replace(options, steps=steps)
    steps = run.option("steps", steps)
    length = f"{steps:,} steps{' of DPO' * paired} (epochs: {steps / epoch:.3g})"
    if options.dry_run:
        run.console.print(f"It would train for {length}")
        preview.show(run.console, data, tokenizer)
        return None

    model = start.load(None if adapted else ow.float32)
    if not adapted and quantization.count(model):
        raise TrainingError(f"{name} is quantised, so it needs --lora; or --quantize none unpacks it to float32")
    if adapted and not start.has_adapter:
        model.requires_grad_(False)
    reference = objectives.snapshot(model) if paired else None
    ow.manual_seed(run.option("seed", 0))
    defaults = {"lr": _RATES[paired][adapted], "beta2": 0.999, "weight_decay": 0.0, **_adapt(run, model)}
    defaults["share_rows"] = batch > 1 and model.model.shares_rows and not paired
    objective: objectives.Objective = objectives.NextToken(model)
    if reference is not None:
        defaults["beta"] = run.option("beta", 0.1)
        objective = objectives.DirectPreference(model, reference, defaults["beta"])
    trainer = run.trainer(objective, data, **defaults, steps=steps, batch_size=batch, seq_len=data.length)
    sizes = [sum(p.numel() for p in model.parameters() if p.requires_grad or every) for every in (False, True)]
    sizes[1] += quantization.count(model)
    run.console.print(
        f"Training {sizes[0]:,} of {name}'s {sizes[1]:,} parameters on {data.rows.tokens:,} tokens, for {length}"
    )
    if data.rows.has_chats:
        model.generation_config = tokenizer.turn_end(tokenizer.chat()).added_to(model.generation_config)

    def export(folder: Path) -> None:
        (model.save_adapter if adapted else model.save_pretrained)(folder)
        tokenizer.save(folder)

    run.train(trainer, tokenizer, export, math.ceil(epoch))
    run.finish("adapter" if adapted else "model")
    run.console.print(
        f"Try it: opwright sample {shlex.quote(str(run.out))} {'--chat' if data.rows.has_chats else '--prompt TEXT'}"
    )
    return Result(model.eval(), run.history)
