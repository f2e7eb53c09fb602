"""The `opwright` command. A subcommand's module is imported only when it runs."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from opwright.cli.arguments import parser
from opwright.errors import OpwrightError, OutOfMemoryError

_SAVES_MEMORY = {
    "train": ("--checkpoint-activations", "a lower --batch-size with --accumulate", "a lower --seq-len"),
    "finetune": ("--lora RANK", "--quantize nf4", "a lower --seq-len"),
    "eval": ("--quantize nf4", "a lower --batch-size", "a lower --seq-len"),
    "sample": ("--quantize nf4", "a shorter --prompt", "a lower --max-new-tokens"),
}


def _remedies(arguments: argparse.Namespace) -> str:
    """Without the options that are already on."""
    given = {f"--{name.replace('_', '-')}" for name, value in vars(arguments).items() if value}
    left = [remedy for remedy in _SAVES_MEMORY.get(arguments.command, ()) if remedy.split()[0] not in given]
    return f"; try {', or '.join(left)}" if left else ""


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 1 for a failed check, 2 for a mistake in what it was given."""
    arguments = parser().parse_args(argv)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # a narrow console encoding must not end a command
            stream.reconfigure(errors="replace")
    try:
        status: int = importlib.import_module(f"opwright.cli.{arguments.command}").run(arguments)
        print(end="", flush=True)  # there may be no standard output
    except OutOfMemoryError as error:
        print(f"opwright: {error}{_remedies(arguments)}", file=sys.stderr)
        return 2
    except OpwrightError as error:
        print(error if hasattr(error, "problems") else f"opwright: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except SystemExit as stop:  # a run that a signal stopped, and that is saved
        return int(stop.code or 0)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails too
        return 1
    except OSError as error:
        print(f"opwright: {error}", file=sys.stderr)
        return 2
    return status
