"""The stack of layers under a language model's head, which each family subclasses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from opwright import nn
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.models import blocks
from opwright.models.blocks import Cache
from opwright.models.config import Config, Fields
from opwright.runtime.autograd.checkpointing import checkpoint_in
from opwright.runtime.calls import check
from opwright.runtime.dtypes import DType, float32
from opwright.runtime.observe import show
from opwright.runtime.state import local


class Decoder(nn.Module):
    """A family reads its config, and overrides the parts in which it differs from Llama.

    Activations are float32, whatever the weights are.
    """

    architecture: ClassVar[str]
    """Its class in transformers."""
    defaults: ClassVar[Mapping[str, Any]] = {}
    """What transformers takes for a field that a config leaves out."""
    renamed: ClassVar[Mapping[str, str]] = {}
    """Pieces of our parameters' paths, each with what checkpoints have in its place. They are replaced in order."""
    transposed: ClassVar[bool] = False
    """Whether checkpoints hold the layers' matrices as `[in, out]`."""
    unadapted: ClassVar[tuple[str, ...]] = ()
    """Projections that PEFT refuses to adapt, so that an adapter leaves them out."""
    layer_kind: ClassVar[type[blocks.DecoderLayer]] = blocks.DecoderLayer
    recurrent_name: ClassVar[str]
    """What a recurrent layer calls the block that it has in the place of `self_attn`."""

    @classmethod
    def read(cls, fields: Fields) -> Config:
        """It must refuse every setting that would change what the model computes and is not implemented."""
        raise NotImplementedError

    @classmethod
    def checkpoint_name(cls, name: str) -> str:
        for own, theirs in cls.renamed.items():
            name = name.replace(own, theirs)
        return name

    @classmethod
    def is_unused(cls, config: Config, name: str) -> bool:
        """Whether a checkpoint may hold this tensor, named without `model.`, for nothing. It is saved unchanged."""
        return False

    @classmethod
    def pieces(cls, config: Config) -> Mapping[str, Sequence[str]]:
        """Stored matrices that can be too large for a tensor, each with the parameters that share out its columns."""
        return {}

    def __init__(self, config: Config) -> None:
        self.config, self.checkpointing = config, False
        self.checkpoint_dtype: DType | None = None
        self.add_embeddings()
        self.layers = nn.ModuleList(map(self.new_layer, range(config.num_hidden_layers)))
        self.norm = self.new_norm()

    def add_embeddings(self) -> None:
        self.embed_tokens = nn.Embedding(self.config.vocab_size, self.config.hidden_size, self.config.padding_idx)

    def new_norm(self) -> nn.Module:
        return nn.RMSNorm(self.config.hidden_size, self.config.norm_eps, weight_offset=self.config.norm_offset)

    def new_mixer(self, index: int) -> nn.Module:
        return blocks.attention(self.config, index)

    def new_mlp(self, index: int) -> nn.Module:
        config = self.config
        return (
            blocks.moe(config, config.mixture) if config.mixture and config.layers[index].sparse else blocks.mlp(config)
        )

    def new_layer(self, index: int) -> nn.Module:
        layer = self.config.layers[index]
        kind = blocks.SparseLayer if layer.sparse else self.layer_kind
        name = self.recurrent_name if layer.recurrent else "self_attn"
        return kind(
            self.new_mixer(index), self.new_mlp(index), self.new_norm, name=name, dropout=self.config.residual_dropout
        )

    def initialise(self, name: str, matrix: Tensor) -> None:
        """Draw a matrix of a model that is trained from the start."""
        ops.randn(matrix.shape, out=matrix).mul_(self.config.initializer_range)

    def new_caches(self, batch: int, max_tokens: int) -> list[Cache]:
        return blocks.new_caches(self.layers, batch, max_tokens)

    @property
    def shares_rows(self) -> bool:
        """Whether it takes `examples`."""
        return all(getattr(layer, "keeps_examples_apart", False) for layer in self.layers)

    def forward(
        self,
        ids: Tensor,
        caches: Sequence[Cache] | None = None,
        examples: Tensor | None = None,
        routing: list[Tensor] | None = None,
    ) -> Tensor:
        """Each router's logits are appended to `routing`."""
        check.tensor("model", "ids", ids, check.INT32, rank=2)
        if examples is not None:
            check.tensor("model", "examples", examples, check.INT32)
            if examples.shape != ids.shape:
                raise check.failure("model", "examples must have the shape of ids", examples=examples, ids=ids)
            if caches or not self.shares_rows:
                raise check.failure("model", "examples cannot share a row with a cache, or a layer that would mix them")
        x = self.embed(ids, caches, examples)
        if local.watchers:
            show(self, "embedding", x)
        result: Tensor = self.norm(self.run_layers(x, ids, caches, examples, routing))
        return result if self.config.logit_scale == 1 else result * self.config.logit_scale

    def embed(self, ids: Tensor, caches: Sequence[Cache] | None, examples: Tensor | None) -> Tensor:
        x: Tensor = self.embed_tokens(ids, dtype=float32)
        return x if self.config.embedding_scale == 1 else x * self.config.embedding_scale

    def run_layers(
        self,
        x: Tensor,
        ids: Tensor,
        caches: Sequence[Cache] | None,
        examples: Tensor | None,
        routing: list[Tensor] | None,
    ) -> Tensor:
        apart = {} if examples is None else {"examples": examples}
        for index, layer in enumerate(self.layers):
            if caches:
                x = layer(x, caches[index])
            elif routing is not None and isinstance(layer, blocks.SparseLayer):
                x, logits = self.run(layer, x, routing=True, **apart)
                routing.append(logits)
            else:
                x = self.run(layer, x, **apart)
        return x

    def run(self, layer: nn.Module, x: Tensor, **arguments: Any) -> Any:
        return (
            checkpoint_in(self.checkpoint_dtype, layer, [x], arguments) if self.checkpointing else layer(x, **arguments)
        )
