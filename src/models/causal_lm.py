"""A language model with what its users do besides training it: saving, adapting and generating."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.models import adapters, generation, pretrained, quantization, saving
from opwright.models.language_model import LanguageModel
from opwright.models.source import Source
from opwright.runtime.calls import check
from opwright.runtime.tensor import from_host


class CausalLM(LanguageModel):
    """`models.from_config` and `models.from_pretrained` make one."""

    def save_pretrained(self, folder: str | os.PathLike[str], *, max_shard_size: int = pretrained.SHARD_SIZE) -> None:
        """Write the config and the weights as they are held, in files of at most so many bytes, for transformers."""
        if adapters.attached(self):
            raise check.failure(
                "save_pretrained", "the model has an adapter; call save_adapter, or merge_adapter first"
            )
        if quantization.matrices(self):
            raise check.failure("save_pretrained", 'the weights are quantised; load the model with quantize="none"')
        if saving.find(Path(folder), adapters.CONFIG):
            message = f"{folder} holds an adapter, which would be put on this model when it loads; use another folder"
            raise check.failure("save_pretrained", message)
        pretrained.save(self, Path(folder), check.integer("save_pretrained", "max_shard_size", max_shard_size))

    def add_adapter(
        self, rank: int, alpha: float | None = None, *, targets: Collection[str] | None = None, dropout: float = 0.0
    ) -> None:
        """Freeze the model, and give its layers' projections LoRA weights to train.

        `targets` are their names in a checkpoint, such as "q_proj"; None means all. `alpha` defaults to `rank`.
        """
        adapters.add(self, rank, alpha, targets, dropout)

    def load_adapter(self, adapter: str | os.PathLike[str]) -> None:
        """Freeze the model, and add a PEFT LoRA adapter from a folder or the hub."""
        adapters.load(self, Source(adapter))

    def save_adapter(self, folder: str | os.PathLike[str]) -> None:
        """Write the adapter alone, for PEFT or `load_adapter`."""
        adapters.save(self, Path(folder))

    def merge_adapter(self) -> None:
        """Add the adapter into the weights, rounded to their dtype, and remove it. The model is trainable again."""
        if quantization.matrices(self):
            raise check.failure("merge_adapter", 'the weights are quantised; load the model with quantize="none"')
        adapters.merge(self)

    def stream(
        self,
        ids: Tensor,
        max_new_tokens: int = 32,
        temperature: float = 0.0,
        *,
        top_k: int = 0,
        top_p: float = 1.0,
        min_p: float = 0.0,
        repetition_penalty: float = 1.0,
        suppress: Sequence[int] = (),
        stop_tokens: Sequence[int] = (),
    ) -> Iterator[Tensor]:
        """Yield each new token as `[batch, 1]`. The sampling settings are those of `ops.sample`.

        A row that has drawn one of `stop_tokens` repeats it, and the stream ends once every row has. The prompt must
        fit in `max_position_embeddings`; once new tokens fill that, the context starts again from its later half.
        """
        check.tensor("generate", "ids", ids, check.INT32, rank=2)
        if check.integer("generate", "max_new_tokens", max_new_tokens) < 0 or not ids.numel():
            message = "the prompt needs a token, and max_new_tokens cannot be negative"
            raise check.failure("generate", message, ids=ids, max_new_tokens=max_new_tokens)
        if ids.shape[1] > (positions := self.config.max_position_embeddings):
            message = f"the prompt has {ids.shape[1]:,} tokens, and the model has {positions:,} positions; shorten it"
            raise check.failure("generate", message)
        stops = check.integers("generate", "stop_tokens", stop_tokens)
        banned = check.integers("generate", "suppress", suppress)
        settings = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p, "suppress": banned}
        tokens = generation.decode(self, ids, max_new_tokens, {**settings, "repetition_penalty": repetition_penalty})
        return _until(tokens, stops) if stops else tokens

    def generate(self, ids: Tensor, max_new_tokens: int = 32, temperature: float = 0.0, **settings: Any) -> Tensor:
        """Return each prompt with its continuation. It takes the arguments of `stream`."""
        return ops.cat([ids, *self.stream(ids, max_new_tokens, temperature, **settings)], 1)


def _until(tokens: Iterator[Tensor], stops: Sequence[int]) -> Iterator[Tensor]:
    last: Any = -1
    for token in tokens:
        stopped = np.isin(last, stops)
        last = np.where(stopped, last, token.numpy())
        yield from_host(Tensor, last) if stopped.any() else token
        if np.isin(last, stops).all():
            return
