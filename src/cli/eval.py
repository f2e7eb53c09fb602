"""`opwright eval`."""

from __future__ import annotations

import argparse
import json

from opwright.cli.arguments import keywords
from opwright.training.evaluation import evaluate
from opwright.training.options import EvalOptions


def run(arguments: argparse.Namespace) -> int:
    found = evaluate(arguments.model, arguments.data, **keywords(arguments, EvalOptions))
    lines = "loss        {loss:.4f}\nperplexity  {perplexity:.3f}\ntokens      {tokens}"
    print(json.dumps(found) if arguments.json else lines.format(**found))
    return 0
