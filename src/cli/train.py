"""`opwright train`."""

from __future__ import annotations

import argparse

from opwright.cli.arguments import keywords
from opwright.training.from_scratch import train
from opwright.training.options import TrainOptions


def run(arguments: argparse.Namespace) -> int:
    train(arguments.data, arguments.eval_data, **keywords(arguments, TrainOptions))
    return 0
