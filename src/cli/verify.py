"""`opwright verify`."""

from __future__ import annotations

import argparse
import json
import shlex

from opwright.cli.subjects import read_case, subjects


def run(arguments: argparse.Namespace) -> int:
    found = subjects(arguments.ops, arguments.seed)
    from opwright.verify.report import check_ops

    def command(op: str, case: object) -> str:
        rest = f"--case {shlex.quote(json.dumps(case))}" if case else f"--random {arguments.random}"
        return f"opwright verify {op} --seed {arguments.seed} {rest}"

    return int(bool(check_ops(found, arguments.random, read_case(arguments.case), command)))
