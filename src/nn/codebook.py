"""Vector quantisation, as in a VQ-VAE."""

from __future__ import annotations

from typing import NamedTuple

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.nn.module import Module
from opwright.nn.parameter import Parameter
from opwright.runtime.calls import check


class Quantization(NamedTuple):
    quantized: Tensor
    """The codes, in the input's shape. Its gradient goes straight through to the input."""
    indices: Tensor
    loss: Tensor
    """To add to the model's."""


class VectorQuantizer(Module):
    """Replaces each vector along `dim` by the nearest of `num_embeddings` codes.

    With a `decay`, the codes are a buffer, and each call in training mode moves them to the moving averages of their
    members. With `decay=None` they are a parameter, and the loss gains a term that draws them to their members.
    """

    codebook: Tensor
    counts: Tensor

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        commitment_cost: float = 0.25,
        decay: float | None = 0.99,
        dim: int = -1,
    ) -> None:
        name = "VectorQuantizer"
        shape = check.integers(name, "a size", num_embeddings, embedding_dim)
        if min(shape) <= 0:
            raise check.failure(name, "num_embeddings and embedding_dim must be positive", shape=shape)
        if not check.real(name, "commitment_cost", commitment_cost) >= 0:
            raise check.failure(name, "commitment_cost cannot be negative", commitment_cost=commitment_cost)
        if decay is not None and not 0 <= check.real(name, "decay", decay) < 1:
            raise check.failure(name, "decay must be at least 0 and below 1, or None", decay=decay)
        self.num_embeddings, self.embedding_dim = shape
        self.commitment_cost, self.decay, self.dim = commitment_cost, decay, check.integer(name, "dim", dim)
        # Near the origin, the nearest code depends on a vector's direction alone, so many codes get members.
        codes = (2 * ops.rand(shape) - 1) / num_embeddings
        if decay is None:
            self.codebook = Parameter(codes)
        else:
            self.register_buffer("codebook", codes)
            self.register_buffer("counts", ops.zeros(num_embeddings))

    def forward(self, input: Tensor) -> Quantization:
        check.tensor("VectorQuantizer", "input", input, check.FLOAT, min_rank=1)
        if input.shape[check.dim("VectorQuantizer", "dim", self.dim, input.ndim)] != self.embedding_dim:
            message = f"input's dimension {self.dim} must be embedding_dim"
            raise check.failure("VectorQuantizer", message, input=input, embedding_dim=self.embedding_dim)
        vectors = input.movedim(self.dim, -1).contiguous()
        fixed = vectors.detach()
        indices = ops.vq_assign(fixed, self.codebook)
        codes = ops.embedding(indices, self.codebook, dtype=input.dtype)
        loss = self.commitment_cost * ops.mse_loss(vectors, codes.detach())
        if self.decay is None:
            loss = loss + ops.mse_loss(codes, fixed)
        elif self.training:
            ops.vq_ema_update(self.codebook, self.counts, fixed, indices, self.decay)
        quantized = codes.detach() + (vectors - fixed)  # exactly the codes
        return Quantization(quantized.movedim(-1, self.dim), indices, loss)

    def decode(self, indices: Tensor) -> Tensor:
        """The codes of these indices, with their features along `dim`."""
        return ops.embedding(indices, self.codebook).movedim(-1, self.dim)

    def extra_repr(self) -> str:
        return (
            f"{self.num_embeddings}, {self.embedding_dim}, commitment_cost={self.commitment_cost}, decay={self.decay}"
        )
