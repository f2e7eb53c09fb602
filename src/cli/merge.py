"""`opwright merge`."""

from __future__ import annotations

import argparse

from opwright import models
from opwright.errors import InputFileError
from opwright.models.tokenizer import load_tokenizer


def run(arguments: argparse.Namespace) -> int:
    if arguments.out.exists() and any(arguments.out.iterdir()):
        raise InputFileError(f"{arguments.out} is not empty; choose another --out")
    model = models.from_pretrained(arguments.model)
    if arguments.adapter:
        model.load_adapter(arguments.adapter)
    tokenizer = load_tokenizer(model, arguments.adapter or arguments.model)
    model.merge_adapter()
    model.save_pretrained(arguments.out)
    tokenizer.save(arguments.out)
    print(f"The merged model is in {arguments.out}, in float32")
    return 0
