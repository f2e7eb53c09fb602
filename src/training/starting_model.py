"""The model that `finetune` and `eval` are given. Its tokenizer is at hand before its weights are loaded."""

from __future__ import annotations

import datetime
import os
import sys

from opwright.errors import TrainingError
from opwright.models import CausalLM, loading
from opwright.models.source import Source
from opwright.models.tokenizer import load_tokenizer
from opwright.runtime.device import current
from opwright.runtime.dtypes import DType
from opwright.training import folder
from opwright.training.options import ModelOptions
from opwright.training.rows import Encoding


def saved_source(name: str | os.PathLike[str]) -> Source:
    """A run that was killed has its last weights only in its checkpoint, and the user is told how to get them."""
    source = Source(name)
    if source.folder and (warning := folder.check_saved(source.folder)):
        print(f"opwright: {warning}", file=sys.stderr)
    return source


class StartingModel:
    def __init__(self, name: str | os.PathLike[str], options: ModelOptions) -> None:
        self._source = saved_source(name)
        self._adapter = saved_source(options.adapter) if options.adapter else None
        self._outline = loading.outline(self._source, self._adapter)
        self.has_adapter = self._outline.adapter is not None
        self.tokenizer = load_tokenizer(self._outline, (self._adapter or self._source).name, chosen=options.tokenizer)
        self._quantize = options.quantize

    @property
    def default_length(self) -> int:
        return min(128 if current().facts.software else 512, self._outline.config.max_position_embeddings)

    def encoding(self, length: int, today: datetime.date) -> Encoding:
        config = self._outline.config
        if length > config.max_position_embeddings:
            raise TrainingError(
                f"--seq-len {length} is more than the model's {config.max_position_embeddings} positions"
            )
        return Encoding(self.tokenizer, length, config.vocab_size, today)

    def load(self, dtype: DType | None) -> CausalLM:
        return loading.load(self._source, dtype, self._adapter, self._quantize)


def default_batch_size() -> int:
    return 1 if current().facts.software else 4
