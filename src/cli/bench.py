"""`opwright bench`."""

from __future__ import annotations

import argparse

from opwright.cli.subjects import read_case, subjects


def run(arguments: argparse.Namespace) -> int:
    (subject,) = subjects([arguments.op])
    from opwright.verify.bench import bench

    bench(subject, read_case(arguments.case), arguments.autocast)
    return 0
