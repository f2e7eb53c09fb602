"""The command line's grammar."""

from __future__ import annotations

import argparse
import contextlib
import math
from collections.abc import Callable
from pathlib import Path

from opwright._version import VERSION

PRECISIONS = ("auto", "mixed", "float32")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"must be a positive integer (got {text!r})")
    return int(text)


def _natural(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"must be an integer, 0 or more (got {text!r})")
    return int(text)


def _number(wanted: str, fits: Callable[[float], bool]) -> Callable[[str], float]:
    def parse(text: str) -> float:
        with contextlib.suppress(ValueError):
            if fits(float(text)):
                return float(text)
        raise argparse.ArgumentTypeError(f"must be {wanted} (got {text!r})")

    return parse


_rate = _number("a positive number", lambda x: 0 < x < math.inf)
_amount = _number("a number, 0 or more", lambda x: 0 <= x < math.inf)
_share = _number("above 0 and at most 1", lambda x: 0 < x <= 1)
_fraction = _number("from 0 to 1", lambda x: 0 <= x <= 1)


def _training_options(command: argparse.ArgumentParser, data: str, needs_data: bool) -> None:
    add = command.add_argument
    add("--data", nargs="+", action="extend", type=Path, required=needs_data, metavar="FILE", help=data)
    add("--steps", type=_positive, metavar="N", help="optimizer steps")
    add("--batch-size", type=_positive, metavar="N", help="sequences in one pass, on each rank")
    add("--accumulate", type=_positive, metavar="N", help="passes whose gradients make one step (default: 1)")
    add("--seq-len", type=_positive, metavar="N", help="tokens in a sequence")
    add("--precision", choices=PRECISIONS, help="default: auto, which is mixed where there are matrix units")
    add("--lr", type=_rate, metavar="X", help="the peak learning rate; it falls to a tenth along a cosine")
    add("--warmup-steps", type=_natural, metavar="N", help="default: a twentieth of the steps")
    add("--weight-decay", type=_amount, metavar="X", help="AdamW's, for matrices")
    add("--checkpoint-activations", action="store_true", help="save memory by running each layer twice")
    add("--seed", type=_natural, metavar="N", help="seeds new weights, dropout and the batches (default: 0)")
    add("--out", type=Path, metavar="FOLDER", help="where the run goes (default: a new folder under runs/)")
    add("--resume", action="store_true", help="go on from the checkpoint in --out, with its settings")
    add("--save-every", type=_positive, metavar="N", help="steps between checkpoints (default: every five minutes)")
    add("--eval-every", type=_positive, metavar="N", help="steps between held-out losses (default: only at the end)")
    add("--probe", type=Path, metavar="FILE", help="a JSON file of probes; their readings go to probes.jsonl")
    add("--detect-anomaly", action="store_true", help="stop at the first op that gives a NaN or an Inf; it is slow")
    add("--profile", action="store_true", help="also show a step's device time by op, and write trace.json")


def _model_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", metavar="MODEL", help="a hub id or a folder; an adapter's brings its base model")
    command.add_argument("--adapter", metavar="FOLDER", help="a LoRA adapter, ours or PEFT's")


def _sampling_options(command: argparse.ArgumentParser) -> None:
    _model_options(command)
    add = command.add_argument
    add("--prompt", metavar="TEXT", help="the text to continue; with --chat, one question")
    add("--chat", action="store_true", help="use the chat template; with no --prompt, talk until Ctrl-D")
    add("--system", metavar="TEXT", help="the system message of a chat")
    add("--max-new-tokens", type=_natural, default=128, metavar="N", help="default: 128")
    add("--temperature", type=_amount, metavar="X", help="0 is greedy (default: as in generation_config.json, or 0)")
    add("--top-k", type=_natural, metavar="N", help="draw from so many of the likeliest tokens")
    add("--top-p", type=_share, metavar="X", help="draw from the likeliest tokens that add up to so much")
    add(
        "--min-p",
        type=_fraction,
        metavar="X",
        help="draw from tokens that are at least X times as likely as the best",
    )
    add("--repetition-penalty", type=_rate, metavar="X", help="above 1, tokens that were seen become less likely")
    add("--stop", action="append", default=[], metavar="TEXT", help="end before this text, as at the model's end token")
    add("--probe", type=Path, metavar="FILE", help="a JSON file of probes; their readings go to standard error")
    add("--seed", type=_natural, metavar="N", help="makes the draws repeat")


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(prog="opwright", description="GPU training ops without CUDA.")
    root.add_argument("--version", action="version", version=f"opwright {VERSION}")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    train = command("train", "train a small byte-level Llama from scratch")
    _training_options(train, "text, JSON Lines or JSON files, or folders (default: Python's help topics)", False)

    finetune = command("finetune", "fine-tune a model on your own data")
    finetune.add_argument("model", metavar="MODEL", help="a Hugging Face hub id, or a folder")
    finetune.add_argument("--lora", type=_positive, metavar="RANK", help="train an adapter over the frozen weights")
    finetune.add_argument("--lora-alpha", type=_rate, metavar="X", help="default: twice the rank")
    finetune.add_argument(
        "--chat-template", type=Path, metavar="FILE", help="a Jinja template in place of the model's; it is saved too"
    )
    _training_options(finetune, "text files or folders; records with text, prompt and completion, or messages", True)

    _sampling_options(command("sample", "stream text from a model"))

    merge = command("merge", "add an adapter into its model's weights")
    _model_options(merge)
    merge.add_argument("--out", type=Path, required=True, metavar="FOLDER", help="a new folder for the merged model")

    codegen = command("codegen", "regenerate the project in this folder from its schema")
    mode = codegen.add_mutually_exclusive_group()
    mode.add_argument("--check", action="store_true", help="write nothing; print a diff and exit 1 on drift")
    mode.add_argument("--watch", action="store_true", help="regenerate whenever the schema or a kernel changes")

    verify = command("verify", "check ops on the device: values, gradients, rejects, variants and random shapes")
    verify.add_argument("ops", nargs="*", metavar="OP", help="default: every op of the project in this folder")
    verify.add_argument("--seed", type=_natural, default=0, metavar="N", help="seeds the values and the random shapes")
    verify.add_argument(
        "--random", type=_natural, default=6, metavar="N", help="random shapes for each op (default: 6)"
    )
    verify.add_argument("--case", metavar="JSON", help="check one op on these arguments only, written like a sample")

    new = command("new", "start an op pack of your own, with one working op")
    new.add_argument("folder", type=Path, metavar="FOLDER", help="its name becomes the package's")

    diff = command("diff", "sort the changes between two schemas into breaking and compatible; exit 1 if any breaks")
    for side in ("old", "new"):
        diff.add_argument(side, metavar=side.upper(), help="a root schema file, a git revision, or REVISION:PATH")

    command("info", "list the adapters, with their features and limits")
    return root
