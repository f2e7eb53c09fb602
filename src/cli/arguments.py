"""The command line's grammar."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from opwright._version import VERSION
from opwright.training import options


def _parsed(kind: options.Kind) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        with contextlib.suppress(ValueError):
            if kind.fits(value := kind.convert(text)):
                return value
        raise argparse.ArgumentTypeError(f"must be {kind.wanted} (got {text!r})")

    return parse


_positive, _natural, _rate, _amount = map(_parsed, (options.POSITIVE, options.NATURAL, options.RATE, options.AMOUNT))
_share = _parsed(options.number("above 0 and at most 1", lambda x: 0 < x <= 1))
_fraction = _parsed(options.number("from 0 to 1", lambda x: 0 <= x <= 1))


def _data_options(command: argparse.ArgumentParser, of: type[options.Options], data: str, required: bool) -> None:
    add = command.add_argument
    add("--data", nargs="+", action="extend", type=Path, required=required, metavar="FILE", help=data)
    if issubclass(of, options.TrainOptions):
        add("--eval-data", nargs="+", action="extend", type=Path, metavar="FILE", help="files or folders to hold out")
    for field in dataclasses.fields(of):
        kind, flag, about = field.metadata["kind"], options.flag_of(field.name), field.metadata["help"]
        if kind is options.FLAG:
            add(flag, action="store_true", help=about)
        else:
            many: dict[str, Any] = {"nargs": "+", "action": "extend"} if kind.many else {}
            add(flag, type=_parsed(kind), metavar=field.metadata["metavar"], help=about, **many)


def keywords(arguments: argparse.Namespace, of: type[options.Options]) -> dict[str, Any]:
    """A command's options, for its Python function."""
    return {field.name: getattr(arguments, field.name) for field in dataclasses.fields(of)}


def _model_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", metavar="MODEL", help="a hub id, a folder or a GGUF file; an adapter brings its base")
    command.add_argument("--adapter", metavar="FOLDER", help="a LoRA adapter, ours or PEFT's")


def _sampling_options(command: argparse.ArgumentParser) -> None:
    _model_options(command)
    add = command.add_argument
    add("--quantize", type=_parsed(options.QUANTIZE), metavar=options.QUANTIZE.metavar, help=options.QUANTIZE_HELP)
    add("--tokenizer", metavar="FOLDER", help=options.TOKENIZER_HELP)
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
    _data_options(train, options.TrainOptions, "files or folders (default: Python's help topics)", False)

    finetune = command("finetune", "fine-tune a model on your own data")
    finetune.add_argument(
        "model", metavar="MODEL", help="a hub id, a folder or a GGUF file; an adapter is trained further"
    )
    _data_options(finetune, options.FinetuneOptions, "files or folders, of text or of records", True)

    evaluate = command("eval", "measure a model's loss and perplexity on your data")
    evaluate.add_argument(
        "model", metavar="MODEL", help="a hub id, a folder or a GGUF file; an adapter brings its base"
    )
    evaluate.add_argument("--json", action="store_true", help="print one JSON object")
    _data_options(evaluate, options.EvalOptions, "files or folders, of text or of records", True)

    _sampling_options(command("sample", "stream text from a model"))

    merge = command("merge", "add an adapter into its model's weights")
    _model_options(merge)
    merge.add_argument("--out", type=Path, required=True, metavar="FOLDER", help="a new folder for the merged model")
    dtypes = ("float32", "bfloat16", "float16")
    merge.add_argument("--dtype", choices=dtypes, default="float32", help="of its matrices (default: float32)")

    export = command("export", "write an adapter for llama.cpp and Ollama")
    _model_options(export)
    export.add_argument("--gguf", type=Path, required=True, metavar="FILE", help="a new file for the adapter")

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

    show = command("show", "print an op's entry with its forms expanded, and where each part is written")
    show.add_argument("--wgsl", action="store_true", help="print the whole shaders of one call instead")
    bench = command("bench", "time an op with each variant and candidate, and backward")
    for one, sample in ((show, "first"), (bench, "largest")):
        one.add_argument("op", metavar="OP", help="an op of the project in this folder, or else of opwright")
        one.add_argument("--case", metavar="JSON", help=f"its arguments, written like a sample (default: the {sample})")
        one.add_argument("--autocast", action="store_true", help="call it under autocast")

    new = command("new", "start an op pack of your own, with one working op")
    new.add_argument("folder", type=Path, metavar="FOLDER", help="its name becomes the package's")

    diff = command("diff", "sort the changes between two schemas into breaking and compatible; exit 1 if any breaks")
    for side in ("old", "new"):
        diff.add_argument(side, metavar=side.upper(), help="a root schema file, a git revision, or REVISION:PATH")

    tune = command("tune", "time the planners' candidates on this GPU, and keep the fastest for later runs")
    tune.add_argument(
        "ops", nargs="*", metavar="OP", help="default: a pack's planned ops, then the usual models' sizes"
    )
    tune.add_argument("--case", action="append", default=[], metavar="JSON", help="arguments for one op, like a sample")
    tune.add_argument("--seconds", type=_rate, default=60, metavar="X", help="when to stop (default: 60)")
    tune.add_argument("--reset", action="store_true", help="forget this adapter's tuning")

    info = command("info", "list the adapters, with their features and limits")
    info.add_argument("--check", action="store_true", help="also check and time the adapter in use, for a bug report")
    info.add_argument("--seconds", type=_rate, default=50, metavar="X", help="for those checks (default: 50)")
    return root
