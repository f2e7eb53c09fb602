"""A decoder with a head that predicts the next token. Its state dict has the names of Hugging Face's checkpoints."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from opwright import nn
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.models import layout
from opwright.models.config import Config
from opwright.models.families import FAMILIES
from opwright.nn.hooks import has_hooks
from opwright.nn.layers import unfilled
from opwright.nn.weights import linear_cross_entropy
from opwright.runtime.autograd import no_grad
from opwright.runtime.calls import check
from opwright.runtime.dtypes import DType, bfloat16, int32


class LanguageModel(nn.Module):
    """What a `CausalLM` computes. Saving, adapters and decoding are written against this."""

    def __init__(self, config: Config, dtype: DType, hollow: bool = False) -> None:
        self.config = config
        self.name_or_path = ""
        self.revision: str | None = None
        self._quantize: str | None = None  # the format that its projections were given as they were loaded
        self.generation_config: dict[str, Any] = {}
        with unfilled(dtype, hollow):
            self.model = FAMILIES[config.model_type](config)
            self.lm_head = nn.Linear(config.hidden_size, 0 if config.tie_word_embeddings else config.vocab_size, False)
        if config.tie_word_embeddings:
            self.lm_head.weight, self.lm_head.out_features = self.model.embed_tokens.weight, config.vocab_size
        self._layout = layout.Layout()
        self._shapes = self._base_shapes()
        self._kinds = {path: type(module) for path, module in self.named_modules()}
        self._stored_writes: list[tuple[int, int]] = []

    def _base_shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: tensor.shape for name, tensor in self.state_dict().items() if ".lora_" not in name}

    def _check_layout(self, caller: str) -> None:
        """Loading builds the model from its config, which tells of no change to the modules but an adapter."""
        shapes = self._base_shapes()
        changed = [name for name in shapes | self._shapes if shapes.get(name) != self._shapes.get(name)]
        for path, module in self.named_modules():
            kind = type(module.base if isinstance(module, nn.LoRALinear | nn.LoRAExperts) else module)
            changed += [path] * (self._kinds.get(path, kind) is not kind)
        if changed:
            raise check.failure(caller, f"{changed[0]} is not as the config describes it, so it would not load again")

    def _writes(self) -> list[tuple[int, int]]:
        """While this stays equal, so do the weights under the adapter."""
        storages = (parameter._storage for name, parameter in self.named_parameters() if ".lora_" not in name)
        return [(storage.born, storage.version) for storage in storages]

    def _stored_in(self, name_or_path: str, revision: str | None = None) -> None:
        self.name_or_path, self.revision, self._stored_writes = name_or_path, revision, self._writes()

    def _randomise(self) -> None:
        with no_grad():
            for name, parameter in self.named_parameters():
                if name.endswith(".bias"):
                    parameter.zero_()
                elif parameter.ndim > 1:
                    self.model.initialise(name, parameter)
            if self.config.padding_idx is not None:
                self.model.embed_tokens.weight[self.config.padding_idx] = 0

    def _checkpoint_name(self, name: str) -> str:
        return layout.state_name(self.config, name)

    def _state(self, path: str) -> Iterator[tuple[str, Tensor]]:
        for name, tensor in super()._state(""):
            turned = self.model.transposed and tensor.ndim == 2 and ".layers." in name and ".lora_" not in name
            yield f"{path}.{self._checkpoint_name(name)}".lstrip("."), tensor.mT if turned else tensor

    @property
    def _has_dropout(self) -> bool:
        rates = self.config.attention_dropout, self.config.embedding_dropout, self.config.residual_dropout
        return any(rates) or any(isinstance(module, nn.Dropout) and module.p for module in self.modules())

    def forward(self, ids: Tensor, *, examples: Tensor | None = None) -> Tensor:
        """Logits `[batch, tokens, vocab]` for int32 `ids` of `[batch, tokens]`.

        `examples` numbers each token's example, in rising order along a row. Each then gives what it would alone.
        """
        return self._logits(self.model(ids, examples=examples))

    def _logits(self, hidden: Tensor) -> Tensor:
        logits: Tensor = self.lm_head(hidden)
        return self._capped(logits)

    def _capped(self, logits: Tensor) -> Tensor:
        cap = self.config.logit_softcap
        return logits if cap is None else ops.tanh(logits / cap) * cap

    def loss(self, ids: Tensor, targets: Tensor, *, examples: Tensor | None = None, reduction: str = "mean") -> Tensor:
        """The cross entropy of `targets`, which are already shifted. Targets of -100 are ignored.

        While training, a mixture whose config has `output_router_logits` adds its load-balancing loss to the mean.
        """
        head, cap, mixture, routing = self.lm_head, self.config.logit_softcap, self.config.mixture, list[Tensor]()
        balanced = mixture and mixture.balancing and self.training and reduction == "mean"
        hidden = self.model(ids, examples=examples, routing=routing if balanced else None)
        if has_hooks(head):
            loss = ops.cross_entropy(self._logits(hidden).flatten(0, 1), targets.flatten(), reduction=reduction)
            loss = loss.view(targets.shape) if loss.ndim else loss
        else:
            loss = linear_cross_entropy(
                hidden, head.weight, targets, linear_bias=head.bias, softcap=cap, reduction=reduction
            )
        if mixture is None or not routing:
            return loss
        counted = (targets != -100).to(int32)
        text = counted.cumsum(1) - counted < counted.sum(1, keepdim=True)  # what follows a row's last target is padding
        return loss + mixture.balancing * ops.load_balancing_loss(ops.stack(routing), mixture.k, text)

    def gradient_checkpointing_enable(self, *, dtype: DType | None = None) -> None:
        """Keep only each layer's input for the backward pass, and run the layer again there.

        With `dtype=bfloat16` those inputs take half the memory. The loss stays the same, and gradients nearly so.
        """
        if dtype not in (None, bfloat16):
            raise check.failure("gradient_checkpointing_enable", "dtype must be None or bfloat16", dtype=dtype)
        self.model.checkpointing, self.model.checkpoint_dtype = True, dtype

    def gradient_checkpointing_disable(self) -> None:
        self.model.checkpointing = False
