"""The stack of layers under a language model's head, which each family subclasses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from opwright import nn
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.models import blocks
from opwright.models.blocks import Cache
from opwright.models.config import Config, Fields, Layer
from opwright.runtime.autograd import checkpoint
from opwright.runtime.calls import check
from opwright.runtime.dtypes import float32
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

    @classmethod
    def read(cls, fields: Fields) -> Config:
        """It must refuse every setting that would change what the model computes and is not implemented."""
        raise NotImplementedError

    @classmethod
    def checkpoint_name(cls, name: str) -> str:
        for own, theirs in cls.renamed.items():
            name = name.replace(own, theirs)
        return name

    def __init__(self, config: Config) -> None:
        self.config, self.checkpointing = config, False
        self.add_embeddings()
        self.layers = nn.ModuleList(map(self.new_layer, config.layers))
        self.norm = self.new_norm()

    def add_embeddings(self) -> None:
        self.embed_tokens = nn.Embedding(self.config.vocab_size, self.config.hidden_size, self.config.padding_idx)

    def new_norm(self) -> nn.Module:
        return nn.RMSNorm(self.config.hidden_size, self.config.norm_eps, weight_offset=self.config.norm_offset)

    def new_layer(self, layer: Layer) -> blocks.DecoderLayer:
        return blocks.DecoderLayer(blocks.attention(self.config, layer), blocks.mlp(self.config), self.new_norm)

    def initialise(self, name: str, matrix: Tensor) -> None:
        """Draw a matrix of a model that is trained from the start."""
        ops.randn(matrix.shape, out=matrix).mul_(self.config.initializer_range)

    def new_caches(self, batch: int, max_tokens: int) -> list[Cache]:
        """For each layer, the kind that its block makes. Those with pages count their tokens together."""
        makers = (next(part for part in layer.modules() if hasattr(part, "new_cache")) for layer in self.layers)
        caches: list[Cache] = [maker.new_cache(batch, max_tokens) for maker in makers]
        paged = [cache for cache in caches if isinstance(cache, nn.PagedCache)]
        for cache in paged[1:]:
            cache._follow(paged[0])
        return caches

    @property
    def shares_rows(self) -> bool:
        """Whether it takes `examples`."""
        return all(getattr(layer, "keeps_examples_apart", False) for layer in self.layers)

    def forward(self, ids: Tensor, caches: Sequence[Cache] | None = None, examples: Tensor | None = None) -> Tensor:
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
        result: Tensor = self.norm(self.run_layers(x, ids, caches, examples))
        return result

    def embed(self, ids: Tensor, caches: Sequence[Cache] | None, examples: Tensor | None) -> Tensor:
        x: Tensor = self.embed_tokens(ids, dtype=float32)
        return x if self.config.embedding_scale == 1 else x * self.config.embedding_scale

    def run_layers(self, x: Tensor, ids: Tensor, caches: Sequence[Cache] | None, examples: Tensor | None) -> Tensor:
        for index, layer in enumerate(self.layers):
            arguments = (x, caches[index]) if caches else (x,) if examples is None else (x, None, examples)
            x = checkpoint(layer, *arguments) if self.checkpointing and not caches else layer(*arguments)
        return x
