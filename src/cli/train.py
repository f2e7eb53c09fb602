"""`opwright train`."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import itertools
import json
import time
from pathlib import Path
from typing import TextIO

from rich.console import Console

import opwright as ow
from opwright.errors import InputFileError
from opwright.runtime.device import current
from opwright.training import corpus, display
from opwright.training.plan import default_plan
from opwright.training.trainer import Trainer


def run(arguments: argparse.Namespace) -> int:
    started = time.perf_counter()
    console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
    text = corpus.read_text(arguments.data) if arguments.data else corpus.default_text()
    device = current()
    chosen = {name: getattr(arguments, name) for name in ("steps", "batch_size", "seq_len", "lr")}
    plan = dataclasses.replace(default_plan(device), **{name: value for name, value in chosen.items() if value})
    trainer = Trainer(plan, corpus.Corpus.split(text, plan.seq_len), arguments.seed)
    size = sum(parameter.numel() for parameter in trainer.model.parameters())
    out = arguments.out or _new_run_folder()
    losses = []
    with _open_metrics(out) as log, contextlib.ExitStack() as profiling:
        console.print(f"Training a byte-level Llama of {size:,} parameters on {len(text):,} bytes of text")
        console.print(
            f"on {device.adapter.name} ({device.adapter.api}), {plan.batch_size} x {plan.seq_len} bytes a step"
        )
        profile = None
        with display.progress(console, plan.steps, plan.batch_size * plan.seq_len) as show:
            for first, last in ((1, plan.steps - 1), (plan.steps, plan.steps)):
                if arguments.profile and last == plan.steps:
                    profile = profiling.enter_context(ow.profile())
                for metrics in trainer.run(first, last):
                    print(json.dumps(dataclasses.asdict(metrics)), file=log, flush=True)
                    losses.append(metrics.loss)
                    show(metrics)
    trainer.model.save_pretrained(out)
    console.print("\nLoss, in nats a byte", style="bold")
    console.print(
        display.loss_curve(losses, min(64, max(console.width - 10, 10)), ascii_only=console.options.ascii_only)
    )
    console.print(f"\nHeld-out loss: {trainer.held_out_loss():.3f} nats a byte (training began at {losses[0]:.3f})")
    console.print("\nSample", style="bold")
    console.print(trainer.sample())
    if profile is not None:
        profile.export_chrome_trace(out / "trace.json")
        console.print("\nDevice time of the last step", style="bold")
        console.print(f"{profile}\n\nOpen {out / 'trace.json'} in Perfetto to see it on a timeline.")
    console.print(f"\nDone in {time.perf_counter() - started:.0f} s. The model and metrics.jsonl are in {out}")
    return 0


def _new_run_folder() -> Path:
    return next(path for number in itertools.count(1) if not (path := Path("runs") / f"train-{number}").exists())


def _open_metrics(out: Path) -> TextIO:
    for name in ("metrics.jsonl", "config.json", "model.safetensors"):
        if (out / name).exists():
            raise InputFileError(f"{out} already holds a run ({name}); choose another --out, or remove it")
    try:
        out.mkdir(parents=True, exist_ok=True)
        return (out / "metrics.jsonl").open("x", encoding="utf-8")
    except OSError as error:
        raise InputFileError(f"cannot write to {out}: {error.strerror}") from None
