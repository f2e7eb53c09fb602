"""A decoder with a head that predicts the next token. Its state dict has the names of Hugging Face's checkpoints."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from opwright import nn
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.models import adapters, generation, pretrained
from opwright.models.config import Config
from opwright.models.decoder import Decoder
from opwright.models.source import Source
from opwright.nn.layers import unfilled
from opwright.runtime.autograd import no_grad
from opwright.runtime.calls import check
from opwright.runtime.dtypes import DType
from opwright.runtime.tensor import from_host

_GPT2_NAMES = {
    "model.embed_tokens": "transformer.wte",
    "model.embed_positions": "transformer.wpe",
    "model.layers": "transformer.h",
    "model.norm": "transformer.ln_f",
    "input_layernorm": "ln_1",
    "post_attention_layernorm": "ln_2",
    "self_attn": "attn",
    "o_proj": "c_proj",
    "up_proj": "c_fc",
    "down_proj": "c_proj",
}


class CausalLM(nn.Module):
    """`models.from_config` and `models.from_pretrained` make one."""

    def __init__(self, config: Config, dtype: DType) -> None:
        self.config = config
        self.name_or_path = ""
        self.generation_config: dict[str, Any] = {}
        with unfilled(dtype):
            self.model = Decoder(config)
            self.lm_head = nn.Linear(config.hidden_size, 0 if config.tie_word_embeddings else config.vocab_size, False)
        if config.tie_word_embeddings:
            self.lm_head.weight, self.lm_head.out_features = self.model.embed_tokens.weight, config.vocab_size

    def _randomise(self) -> None:
        with no_grad():
            for name, parameter in self.named_parameters():
                if parameter.ndim == 2:
                    ops.randn(parameter.shape, out=parameter).mul_(self.config.initializer_range)
                    if self.config.classic and name.endswith(("o_proj.weight", "down_proj.weight")):
                        parameter.mul_((2 * self.config.num_hidden_layers) ** -0.5)
                elif name.endswith("bias"):
                    parameter.zero_()
            if self.config.padding_idx is not None:
                self.model.embed_tokens.weight[self.config.padding_idx] = 0

    def _checkpoint_name(self, name: str) -> str:
        for own, theirs in _GPT2_NAMES.items() if self.config.classic else ():
            name = name.replace(own, theirs)
        return name

    def _state(self, path: str) -> Iterator[tuple[str, Tensor]]:
        for name, tensor in super()._state(""):
            # GPT-2 stores its layers' matrices as [in, out].
            turned = self.config.classic and tensor.ndim == 2 and ".layers." in name and ".lora_" not in name
            yield f"{path}.{self._checkpoint_name(name)}".lstrip("."), tensor.mT if turned else tensor

    @property
    def _has_dropout(self) -> bool:
        rates = self.config.attention_dropout, self.config.embedding_dropout, self.config.residual_dropout
        return any(rates) or any(isinstance(module, nn.Dropout) and module.p for module in self.modules())

    def forward(self, ids: Tensor) -> Tensor:
        """Logits `[batch, tokens, vocab]` for int32 `ids` of `[batch, tokens]`."""
        logits: Tensor = self.lm_head(self.model(ids))
        return logits

    def loss(self, ids: Tensor, targets: Tensor) -> Tensor:
        """The mean cross entropy of `targets`, which are already shifted. Targets of -100 are ignored."""
        return ops.linear_cross_entropy(self.model(ids), self.lm_head.weight, targets, linear_bias=self.lm_head.bias)

    def gradient_checkpointing_enable(self) -> None:
        """Keep only each layer's input for the backward pass, and run the layer again there."""
        self.model.checkpointing = True

    def gradient_checkpointing_disable(self) -> None:
        self.model.checkpointing = False

    def save_pretrained(self, folder: str | os.PathLike[str], *, max_shard_size: int = 5_000_000_000) -> None:
        """Write the config and the weights as they are held, in files of at most so many bytes, for transformers."""
        if adapters.attached(self):
            raise check.failure(
                "save_pretrained", "the model has an adapter; call save_adapter, or merge_adapter first"
            )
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
        adapters.merge(self)

    def stream(
        self,
        ids: Tensor,
        max_new_tokens: int = 32,
        temperature: float = 0.0,
        *,
        top_k: int = 0,
        top_p: float = 1.0,
        repetition_penalty: float = 1.0,
        suppress: Sequence[int] = (),
        stop_tokens: Sequence[int] = (),
    ) -> Iterator[Tensor]:
        """Yield each new token as `[batch, 1]`. The sampling settings are those of `ops.sample`.

        A row that has drawn one of `stop_tokens` repeats it, and the stream ends once every row has. Past
        `max_position_embeddings`, the context starts again from its later half.
        """
        check.tensor("generate", "ids", ids, check.INT32, rank=2)
        if check.integer("generate", "max_new_tokens", max_new_tokens) < 0 or not ids.numel():
            message = "the prompt needs a token, and max_new_tokens cannot be negative"
            raise check.failure("generate", message, ids=ids, max_new_tokens=max_new_tokens)
        stops = check.integers("generate", "stop_tokens", stop_tokens)
        banned = check.integers("generate", "suppress", suppress)
        settings = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "suppress": banned}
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
