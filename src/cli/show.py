"""`opwright show`."""

from __future__ import annotations

import argparse

from opwright.cli.subjects import read_case, subjects
from opwright.errors import ArgumentError


def run(arguments: argparse.Namespace) -> int:
    if not arguments.wgsl and (arguments.case or arguments.autocast):
        raise ArgumentError("--case and --autocast choose the shaders, so they go with --wgsl")
    (subject,) = subjects([arguments.op])
    from opwright.verify.show import entry, shaders

    print(shaders(subject, read_case(arguments.case), arguments.autocast) if arguments.wgsl else entry(subject))
    return 0
