"""The options of the training commands, which are also the keywords of their Python functions.

A field is all that an option needs: the command line and the checks are made from it. One that decides a run's losses
is also a field of `Settings`, so that it is kept in the checkpoint.
"""

# ruff: noqa: RUF009  (`option` returns a field)
from __future__ import annotations

import dataclasses
import math
import numbers
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from opwright.errors import ArgumentError, ArgumentTypeError


@dataclass(frozen=True)
class Kind:
    """The values that an option takes."""

    wanted: str
    metavar: str
    given_as: Any
    """The types that Python may pass."""
    convert: Callable[[Any], Any]
    """From one of those, or from a word of the command line."""
    fits: Callable[[Any], bool] = lambda _: True
    many: bool = False
    """Whether it is one or more of these, as a tuple."""

    def checked(self, name: str, value: Any) -> Any:
        if self is COLUMNS and isinstance(value, Mapping):
            value = [f"{field}={'' if column is None else column}" for field, column in value.items()]
        items = list(value) if self.many and isinstance(value, list | tuple | set) else [value]
        fault = f"{name} must be {self.wanted} (got {value!r:.60})"
        if not all(isinstance(x, self.given_as) and isinstance(x, bool) == (self.given_as is bool) for x in items):
            raise ArgumentTypeError(fault)
        items = list(map(self.convert, items))
        if not (items and all(map(self.fits, items))):
            raise ArgumentError(fault)
        return tuple(items) if self.many else items[0]


def number(wanted: str, fits: Callable[[float], bool]) -> Kind:
    return Kind(wanted, "X", numbers.Real, float, fits)


def choice(*words: str) -> Kind:
    return Kind(f"one of {', '.join(words)}", f"{{{','.join(words)}}}", str, str, words.__contains__)


FLAG = Kind("True or False", "", bool, bool)
POSITIVE = Kind("a positive integer", "N", numbers.Integral, int, lambda n: n > 0)
NATURAL = Kind("an integer, 0 or more", "N", numbers.Integral, int, lambda n: n >= 0)
RATE = number("a positive number", lambda x: 0 < x < math.inf)
AMOUNT = number("a number, 0 or more", lambda x: 0 <= x < math.inf)
FILE = Kind("a path", "FILE", str | os.PathLike, Path)
NAME = Kind("a folder or a hub id", "FOLDER", str | os.PathLike, os.fspath)
PROBABILITY = number("0 or more, and below 1", lambda x: 0 <= x < 1)
WORDS = Kind("one or more names", "NAME", str, str, bool, many=True)
COLUMNS = Kind("FIELD=NAME, such as prompt=question", "FIELD=NAME", str, str, lambda x: "=" in x[1:], many=True)
PRECISION = choice("auto", "mixed", "float32")
QUANTIZE = choice("nf4", "none")
QUANTIZE_HELP = (
    "nf4 holds the projections in 4 bits; none unpacks them (default: as stored, or as the adapter was trained)"
)
TOKENIZER_HELP = "a folder or a hub id whose tokenizer to use, as some GGUF files need"


def option(kind: Kind, help: str, metavar: str = "") -> Any:
    """Unless it is given, it is None, or False for a flag."""
    about = {"kind": kind, "help": help, "metavar": metavar or kind.metavar}
    return dataclasses.field(default=False if kind is FLAG else None, metadata=about)


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True)
class Options:
    @classmethod
    def checked(cls, caller: str, given: Mapping[str, Any]) -> Self:
        kinds = {field.name: field.metadata["kind"] for field in dataclasses.fields(cls)}
        if unknown := given.keys() - kinds.keys():
            raise ArgumentTypeError(f"{caller}: there is no option {min(unknown)!r}; there are {', '.join(kinds)}")
        return cls(**{name: kinds[name].checked(f"{caller}: {name}", x) for name, x in given.items() if x is not None})


@dataclass(frozen=True)
class DataOptions(Options):
    columns: tuple[str, ...] | None = option(COLUMNS, "the data's own names for the fields, as in prompt=question")
    batch_size: int | None = option(POSITIVE, "sequences in a batch, on each rank")
    seq_len: int | None = option(POSITIVE, "tokens in a sequence")
    precision: str | None = option(PRECISION, "default: auto, which is mixed where there are matrix units")
    quiet: bool = option(FLAG, "print only warnings")


@dataclass(frozen=True)
class ModelOptions(Options):
    adapter: str | None = option(NAME, "a LoRA adapter to put on the model, ours or PEFT's")
    chat_template: Path | None = option(FILE, "a Jinja template in place of the model's")
    quantize: str | None = option(QUANTIZE, QUANTIZE_HELP)
    tokenizer: str | None = option(NAME, TOKENIZER_HELP)


@dataclass(frozen=True)
class EvalOptions(DataOptions, ModelOptions):
    pass


@dataclass(frozen=True)
class TrainOptions(DataOptions):
    steps: int | None = option(POSITIVE, "optimizer steps")
    accumulate: int | None = option(POSITIVE, "batches whose gradients make one step (default: 1)")
    lr: float | None = option(RATE, "the peak learning rate; it falls to a tenth along a cosine")
    warmup_steps: int | None = option(NATURAL, "default: a twentieth of the steps")
    weight_decay: float | None = option(AMOUNT, "AdamW's, for matrices")
    checkpoint_activations: bool = option(FLAG, "save memory by running each layer twice")
    seed: int | None = option(NATURAL, "seeds new weights, dropout and the batches (default: 0)")
    out: Path | None = option(FILE, "where the run goes (default: a new folder under runs/)", "FOLDER")
    resume: bool = option(FLAG, "go on from the checkpoint in --out, with its settings")
    save_every: int | None = option(POSITIVE, "steps between checkpoints (default: every five minutes)")
    eval_every: int | None = option(POSITIVE, "steps between held-out losses (default: an epoch's; for train, all)")
    probe: Path | None = option(FILE, "a JSON file of probes; their readings go to probes.jsonl")
    detect_anomaly: bool = option(FLAG, "stop at the first op that gives a NaN or an Inf; it is slow")
    profile: bool = option(FLAG, "also show a step's device time by op, and write trace.json")


@dataclass(frozen=True)
class FinetuneOptions(TrainOptions, ModelOptions):
    epochs: float | None = option(RATE, "passes over the data (default: 1, or up to 3 to reach 100 steps)")
    lora: int | None = option(POSITIVE, "train an adapter over the frozen weights", "RANK")
    lora_alpha: float | None = option(RATE, "default: twice the rank")
    lora_targets: tuple[str, ...] | None = option(WORDS, "the projections to adapt, such as q_proj (default: all)")
    lora_dropout: float | None = option(PROBABILITY, "of the adapter's input (default: 0)")
    beta: float | None = option(RATE, "DPO's, for records with chosen and rejected (default: 0.1)")
    dry_run: bool = option(FLAG, "show what would be trained on; load no weights and write nothing")
