"""`opwright export`."""

from __future__ import annotations

import argparse

from opwright.errors import InputFileError
from opwright.models import adapters, loading
from opwright.models.gguf.export import write_adapter
from opwright.training.starting_model import saved_source


def run(arguments: argparse.Namespace) -> int:
    if arguments.gguf.exists():
        raise InputFileError(f"{arguments.gguf} exists already; choose another --gguf")
    outline = loading.outline(
        saved_source(arguments.model), saved_source(arguments.adapter) if arguments.adapter else None
    )
    if outline.adapter is None:
        raise InputFileError(f"{arguments.model} has no adapter; llama.cpp's convert_hf_to_gguf.py takes whole models")
    saved = adapters.read(outline.adapter, outline.config)
    stored = {
        name.removeprefix(adapters._PREFIX).replace(".language_model.", "."): item
        for name, item in saved.stored.items()
    }
    write_adapter(arguments.gguf, stored, saved.rank, saved.alpha, saved.stacks, outline.config)
    print(f"The adapter is in {arguments.gguf}, for llama.cpp's --lora with a GGUF file of {outline.name_or_path}")
    return 0
