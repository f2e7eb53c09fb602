"""The command line's grammar."""

from __future__ import annotations

import argparse
import math
from pathlib import Path

from opwright._version import VERSION


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"must be a positive integer (got {text!r})")
    return int(text)


def _natural(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"must be an integer, 0 or more (got {text!r})")
    return int(text)


def _rate(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"must be a positive number (got {text!r})")


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(prog="opwright", description="GPU training ops without CUDA.")
    root.add_argument("--version", action="version", version=f"opwright {VERSION}")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    train = command("train", "train a small byte-level Llama from scratch")
    train.add_argument(
        "--data",
        nargs="+",
        action="extend",
        type=Path,
        metavar="FILE",
        help="text files or folders (default: Python's help topics)",
    )
    train.add_argument("--steps", type=_positive, metavar="N", help="optimizer steps (default: follows the adapter)")
    train.add_argument("--batch-size", type=_positive, metavar="N", help="sequences in a step")
    train.add_argument("--seq-len", type=_positive, metavar="N", help="bytes in a sequence")
    train.add_argument("--lr", type=_rate, metavar="X", help="the peak learning rate")
    train.add_argument("--seed", type=_natural, default=0, metavar="N", help="seeds the weights and the batches")
    train.add_argument(
        "--out",
        type=Path,
        metavar="FOLDER",
        help="where the metrics and the model go (default: a new folder under runs/)",
    )
    train.add_argument(
        "--profile", action="store_true", help="also show a step's device time by op, and write trace.json"
    )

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
