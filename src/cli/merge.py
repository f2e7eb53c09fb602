"""`opwright merge`."""

from __future__ import annotations

import argparse
import contextlib

from opwright.errors import InputFileError, OpwrightError
from opwright.models import loading, merging
from opwright.models.sampling import Stops
from opwright.models.tokenizer import load_tokenizer
from opwright.runtime.dtypes import BY_NAME
from opwright.training.starting_model import saved_source


def run(arguments: argparse.Namespace) -> int:
    if arguments.out.exists() and any(arguments.out.iterdir()):
        raise InputFileError(f"{arguments.out} is not empty; choose another --out")
    adapter = saved_source(arguments.adapter) if arguments.adapter else None
    model, stored = loading.hollow(saved_source(arguments.model), BY_NAME[arguments.dtype], adapter)
    tokenizer = load_tokenizer(model, arguments.adapter or arguments.model)
    with contextlib.suppress(OpwrightError):  # a model need not have a chat template that works
        # Only tokens: a stop text could cut plain text short, and an adapter tuned on chats here has its own.
        ends = Stops(tokenizer.turn_end(tokenizer.chat()).tokens)
        model.generation_config = ends.added_to(model.generation_config)
    merging.write(model, stored, arguments.out)
    tokenizer.save(arguments.out)
    print(f"The merged model is in {arguments.out}, in {arguments.dtype}")
    return 0
