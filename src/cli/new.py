"""`opwright new`."""

from __future__ import annotations

import argparse
import shlex

from opwright.gen.scaffolding import EXAMPLE_OP, create_pack


def run(arguments: argparse.Namespace) -> int:
    project = create_pack(arguments.folder)
    print(f"Created the op pack '{project.package}' in {arguments.folder}, with one op, {EXAMPLE_OP}.\n")
    print(f"    cd {shlex.quote(str(arguments.folder))}")
    print("    opwright verify     # check it on the device")
    print("    opwright codegen    # after each edit of schema/ops.json")
    return 0
