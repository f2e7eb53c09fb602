"""`opwright finetune`."""

from __future__ import annotations

import argparse

from opwright.cli.arguments import keywords
from opwright.training.finetuning import finetune
from opwright.training.options import FinetuneOptions


def run(arguments: argparse.Namespace) -> int:
    finetune(arguments.model, arguments.data, eval_data=arguments.eval_data, **keywords(arguments, FinetuneOptions))
    return 0
