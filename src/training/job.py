"""What `opwright train` and `opwright finetune` share: settings, resuming, the loop and saving."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import functools
import hashlib
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, cast

from rich.console import Console

import opwright as ow
from opwright import debug
from opwright._files import read_text, write_bytes
from opwright.errors import InputFileError, OpwrightError, TrainingError
from opwright.models import CausalLM, quantization
from opwright.models.families import parse_config
from opwright.models.tokenizer import Tokenizer
from opwright.runtime.device import current
from opwright.training import display, fitting, folder, plot, precision, sources, stopping
from opwright.training.data import Data
from opwright.training.objectives import Objective
from opwright.training.options import TrainOptions, flag_of
from opwright.training.ranks import Ranks
from opwright.training.report import Report
from opwright.training.settings import Settings
from opwright.training.trainer import Trainer

_READ_EVERY = 0.1  # seconds; reading each loss at once would leave the device idle between steps
_MOST_UNREAD = 16
_MOST_EVALUATIONS = 10  # unless --eval-every is given
_SAVE_EVERY = 300  # seconds
_MOST_TOKENS = 1 << 27  # the host builds a step's whole batch, at about 20 bytes a token
_OLDER_READING = (
    "this run began with an earlier opwright, and its data gives other tokens now. If the files are the same, "
    "that is because a folder's validation, test and other files are no longer trained on, pipes are read whole, a "
    "prompt has the tokens that it has when sampled, opening and end tokens are not doubled, each answer is trained "
    "whole with its reasoning and tool calls, turns of weight 0 are context, text is tokenized as transformers does "
    "it, or the chat template writes the date. The run goes on with the data as it is read now, so its losses will "
    "differ from an unbroken run's."
)


Export = Callable[[Path], None]
Callback = Callable[[dict[str, Any]], object]


@contextlib.contextmanager
def start(
    command: str,
    options: TrainOptions,
    data: sources.Given,
    eval_data: sources.Given | None,
    callback: Callback | None = None,
    chat_template: Path | None = None,
) -> Iterator[Job]:
    """A signal that stopped the run goes on to its own handler. Under MPI, a rank that fails ends them all."""
    ranks = Ranks()
    try:
        job = Job(command, options, data, eval_data, ranks, callback, chat_template)
        with job.at_end:
            yield job
    except stopping.Stopped as stopped:
        stopped.pass_on()
    except BaseException as error:
        if ranks.size > 1:
            expected = isinstance(error, OpwrightError | KeyboardInterrupt)
            print(
                f"opwright: rank {ranks.rank}: {error if expected else traceback.format_exc()}",
                file=sys.stderr,
                flush=True,
            )
            time.sleep(0.2)  # or mpiexec may drop the message
            ranks.abort(130 if isinstance(error, KeyboardInterrupt) else 2 if expected else 1)
        raise


def _frozen_part(*models: CausalLM) -> str:
    """A fingerprint of the last few values of each weight that is not trained."""
    digest = hashlib.sha256()
    frozen = [p.detach() for model in models for p in model.parameters() if not p.requires_grad]
    frozen += [matrix.scales for model in models for matrix in quantization.matrices(model)]
    if corners := [tensor.flatten()[-64:] for tensor in frozen]:
        digest.update(ow.ops.cat(corners).to(ow.float32).numpy().tobytes())
    return digest.hexdigest()


def _best(history: list[dict[str, Any]]) -> dict[str, Any] | None:
    """The step with the lowest held-out loss. A run that an earlier opwright began has kept none."""
    measured = [row for row in history if "held_out_loss" in row and "initial_held_out_loss" in history[0]]
    return min(measured, key=lambda row: row["held_out_loss"], default=None)


class Job:
    def __init__(
        self,
        command: str,
        options: TrainOptions,
        data: sources.Given,
        eval_data: sources.Given | None,
        ranks: Ranks,
        callback: Callback | None,
        chat_template: Path | None,
    ) -> None:
        self.command, self.options, self.ranks = command, options, ranks
        self._callback, self._started = callback, time.perf_counter()
        self._output = display.Output()
        self.console = Console(
            file=cast(IO[str], self._output),
            highlight=False,
            markup=False,
            emoji=False,
            soft_wrap=True,
            quiet=options.quiet or not ranks.leads,
        )
        self.out: Path = ranks.gather(options.out or folder.default_folder(command, options.resume))[0]
        self._checkpoint = folder.find_checkpoint(self.out, options.resume)
        if self._checkpoint and self._checkpoint.origin.command != command:
            raise InputFileError(f"{self.out} holds a run of `opwright {self._checkpoint.origin.command}`")
        if len(set(ranks.gather(self._checkpoint and self._checkpoint.progress["step"]))) > 1:
            raise InputFileError(f"every rank must see the same {self.out / folder.CHECKPOINT}")
        self.reading = ranks.gather(self._reading(chat_template))[0]
        self.report = Report(self.reading.lenient)
        self.at_end = contextlib.ExitStack()
        self.sources = sources.find(data, self.out, eval_data)
        self._evaluates_whole = eval_data is not None
        self._failure: Exception | None = None
        """What the callback raised."""
        self.history: list[dict[str, Any]] = []
        self._probe: debug.Probe | None = None
        self._anomalies: contextlib.AbstractContextManager[object] = contextlib.nullcontext()

    def _reading(self, path: Path | None) -> folder.Reading:
        """That of the run being resumed, so that the same files give the same tokens on any day."""
        if self._checkpoint:
            reading = dataclasses.replace(self._checkpoint.reading, version=folder.Reading.version)
        else:
            reading = folder.Reading(datetime.datetime.now().date().isoformat())
        reading = dataclasses.replace(reading, columns=self.options.columns or reading.columns)
        return dataclasses.replace(reading, chat_template=read_text(path)) if path else reading

    def describe_data(self) -> None:
        for line in (*self.sources.listing(), *self.report.listing()):
            self.console.print(line)
        for warning in self.report.warnings:
            self.warn(warning)

    def warn(self, warning: str) -> None:
        if not self.options.quiet:
            self.console.print(f"Warning: {warning}", style="yellow")
        elif self.ranks.leads:
            print(f"Warning: {warning}", file=sys.stderr)

    @property
    def saved_config(self) -> Mapping[str, Any] | None:
        """The config of the model being resumed."""
        return self._checkpoint.origin.config if self._checkpoint else None

    def option(self, name: str, default: Any = None) -> Any:
        """The value that was given, or else that of the run being resumed, or else the default."""
        given = getattr(self.options, name, None)
        given = None if given == "auto" else " ".join(sorted(set(given))) if isinstance(given, tuple) else given
        if self._checkpoint is None:
            return default if given is None else given
        saved = getattr(self._checkpoint.settings, name)
        if given not in (None, saved) and name not in ("steps", "lr"):
            flag = flag_of(name)
            raise InputFileError(f"the run in {self.out} has {flag} {saved}, so it cannot be resumed with {given}")
        return saved if given is None else given

    def _settle_tuning(self) -> None:
        """A tuning decides the bits, so a run keeps the one that its first rank began with, on that kind of adapter."""
        device = current()
        wanted = (self._checkpoint.tuning or device.untuned) if self._checkpoint else device.tuning
        wanted = self.ranks.gather(wanted)[0]
        if wanted != device.tuning and wanted.adapter == device.tuning.adapter:
            self.at_end.callback(device.use, device.tuning)
            device.use(wanted)

    def trainer(self, objective: Objective, data: Data, **defaults: Any) -> Trainer:
        self._settle_tuning()
        model, steps = objective.model, self.option("steps", defaults["steps"])
        self._origin = folder.Origin(self.command, model.config.given, _frozen_part(*objective.models))
        defaults = {
            "warmup_steps": steps // 20,
            "accumulate": 1,
            "seed": 0,
            "share_rows": False,
            "passes": 1,
            "activations": "all",
            "precision": precision.default(),
            **defaults,
        }
        names = [field.name for field in dataclasses.fields(Settings) if field.name not in ("ranks", "data")]
        chosen = {name: self.option(name, defaults.get(name)) for name in names}
        settings = Settings(**chosen, ranks=self.ranks.size, data=data.fingerprint)
        if settings.warmup_steps > steps and not self._checkpoint:
            raise TrainingError(f"--warmup-steps {settings.warmup_steps} is more than the run's {steps} steps")
        if (tokens := settings.rows * settings.seq_len) > _MOST_TOKENS:
            remedy = "lower --batch-size, --accumulate or --seq-len"
            raise TrainingError(f"a step may read {_MOST_TOKENS:,} tokens, not {tokens:,}; {remedy}")
        if len(set(self.ranks.gather(settings))) > 1:
            raise TrainingError("the ranks do not have the same data, or their adapters give them different defaults")
        if self.options.checkpoint_activations and settings.activations == "all":
            settings = dataclasses.replace(settings, activations="inputs")
        if self.options.probe and self.ranks.leads:
            self._probe = debug.probes_from_file(model, self.options.probe)
        if self.options.detect_anomaly:
            self._anomalies = debug.detect_anomaly(model)
        new = functools.partial(Trainer, objective, data, ranks=self.ranks, probed=bool(self.options.probe))
        trainer = fitting.fit(model, settings, self.ranks, new) if self.command == "finetune" else new(settings)
        if saved := self._checkpoint:
            other_data, older = saved.settings.data != settings.data, saved.reading.version < self.reading.version
            faults = {
                "had other data": other_data and not older,
                f"had {saved.settings.ranks} ranks": saved.settings.ranks != settings.ranks,
                "began from another model": saved.origin.frozen != self._origin.frozen
                or parse_config(saved.origin.config, str(saved.path)) != parse_config(model.config.given),
                f"is already at step {saved.progress['step']}": saved.progress["step"] > steps,
            }
            if any(faults.values()):
                raise InputFileError(f"cannot resume: the run in {self.out} {max(faults, key=faults.__getitem__)}")
            trainer.restore(saved.tensors, saved.progress, saved.path)
            if other_data:
                self.warn(_OLDER_READING)
        return trainer

    def train(self, trainer: Trainer, tokenizer: Tokenizer, export: Export, epoch: int | None = None) -> None:
        """Take the steps that are left, and save. It does not return if a signal or the callback ends it early.

        With the steps of an `epoch`, the held-out loss is measured as they end, and the best weights are kept too.
        """
        settings, adapter = trainer.settings, current().adapter
        each = f" on each of {settings.ranks} ranks" * (settings.ranks > 1)
        self.console.print(
            f"on {adapter.name} ({adapter.api}), {settings.batch_size * settings.accumulate} x {settings.seq_len} "
            f"tokens a step{each}" + f", resuming after step {trainer.steps_taken}" * self.options.resume
        )
        self.console.print(precision.describe(settings.precision))
        if thrift := fitting.describe(settings, self.options.checkpoint_activations):
            self.console.print(thrift)
        with contextlib.ExitStack() as stack:
            caught = stack.enter_context(stopping.deferred_signals())
            files = None
            if self.ranks.leads:
                files = folder.RunFolder(self.out, self.options.resume, trainer.steps_taken)
                stack.callback(files.close)
                self.history = files.history
            every = epoch * -(-settings.steps // (epoch * _MOST_EVALUATIONS)) if epoch else settings.steps
            best = export if epoch and files else None
            stopped, profile = self._loop(trainer, tokenizer, files, caught, self.options.eval_every or every, best)
            if files:
                with files.exporting() as path:
                    export(path)
                if self.history:
                    write_bytes(self.out / folder.PLOT, plot.loss_plot(self.history).encode())
            self.ranks.gather(None)  # a rank that left early could make mpiexec end the one that is saving
        if stopped:
            self.console.print(f"Stopped after step {trainer.steps_taken}. Go on with --resume --out {self.out}")
        if self._failure or stopped:
            raise self._failure or stopping.Stopped(stopped)
        self._show_results(profile)

    def _step(self, trainer: Trainer, tokenizer: Tokenizer, files: folder.RunFolder | None) -> None:
        with self._anomalies, self._probe or contextlib.nullcontext():
            trainer.step()
        if files and self._probe:
            files.log_probes(x.to_json(tokenizer.decode, step=trainer.steps_taken) for x in self._probe.take())

    def _loop(
        self,
        trainer: Trainer,
        tokenizer: Tokenizer,
        files: folder.RunFolder | None,
        caught: list[int],
        eval_every: int,
        export_best: Export | None,
    ) -> tuple[int, Any]:
        options, steps = self.options, trainer.settings.steps
        stopped, profile, read_at, saved_at = 0, None, 0.0, time.monotonic()
        initial = self._evaluate(trainer, "initial_held_out_") if not trainer.steps_taken else {}
        with display.progress(self.console, trainer.steps_taken, steps) as show:
            while trainer.steps_taken < steps and not stopped:
                number = trainer.steps_taken + 1
                with ow.profile() if options.profile and number == steps else contextlib.nullcontext() as profile:
                    self._step(trainer, tokenizer, files)
                stopped = max(
                    self.ranks.gather(
                        caught[0] if caught else stopping.SIGPIPE * (self._output.lost or bool(self._failure))
                    )
                )
                evaluates = number == steps or not number % eval_every
                due = (
                    not number % options.save_every if options.save_every else time.monotonic() > saved_at + _SAVE_EVERY
                )
                saves = due or number == steps or stopped
                if not (
                    saves or evaluates or trainer.unread == _MOST_UNREAD or time.monotonic() > read_at + _READ_EVERY
                ):
                    continue
                read_at = time.monotonic()
                for metrics in trainer.read():
                    show(metrics)
                    row = metrics.row() | (initial if metrics.step == 1 else {})
                    if evaluates and metrics.step == number:
                        row |= self._evaluate(trainer, "held_out_")
                    if export_best and "held_out_loss" in row and _best([*self.history, row]) is row:
                        export_best(self.out / folder.BEST)
                    if files:
                        files.log(row)
                        self._call_back(row)
                if saves and files:
                    files.save(self._origin, trainer.settings, self.reading, current().tuning, *trainer.state())
                    saved_at = time.monotonic()
        return stopped, profile

    def _evaluate(self, trainer: Trainer, prefix: str) -> dict[str, float]:
        if means := trainer.held_out(self._evaluates_whole):
            self.console.print(
                f"step {trainer.steps_taken}/{trainer.settings.steps}  held-out {display.figures(means)}"
            )
        return {prefix + name: value for name, value in means.items()}

    def _call_back(self, row: dict[str, Any]) -> None:
        """What it raises stops the run as a signal does, and is raised again once the run is saved."""
        try:
            if self._callback and not self._failure:
                self._callback(dict(row))
        except Exception as error:
            self._failure = error

    def _show_results(self, profile: Any) -> None:
        console, losses = self.console, [row["loss"] for row in self.history]
        if not losses:
            return
        console.print("\nLoss, in nats a token", style="bold")
        width = min(64, max(console.width - 10, 10))
        console.print(display.loss_curve(losses, width, ascii_only=console.options.ascii_only))
        held_out = self.history[-1].get("held_out_loss")
        found = "not measured, since the data is too short" if held_out is None else f"{held_out:.3f}"
        console.print(f"\nHeld-out loss: {found} (training went from {losses[0]:.3f} to {losses[-1]:.3f})")
        if (best := _best(self.history)) and (self.out / folder.BEST).exists():
            console.print(
                f"It began at {self.history[0]['initial_held_out_loss']:.3f}. The lowest after a step, "
                f"{best['held_out_loss']:.3f} at step {best['step']}, is that of {self.out / folder.BEST}"
            )
        if profile is not None:
            profile.export_chrome_trace(self.out / folder.TRACE)
            console.print("\nDevice time of the last step", style="bold")
            console.print(f"{profile}\n\nOpen {self.out / folder.TRACE} in Perfetto to see it on a timeline.")

    def finish(self, what: str) -> None:
        seconds = time.perf_counter() - self._started
        self.console.print(f"\nDone in {seconds:.0f} s. The {what}, metrics.jsonl and loss.svg are in {self.out}")
