"""Mixtures of experts."""

from __future__ import annotations

from opwright.composites.products import as_rows
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.v1 import float32


def balancing_loss(logits: Tensor, k: int, mask: Tensor | None) -> Tensor:
    num_experts = logits.shape[-1]
    experts, probabilities = ops.moe_route(logits.detach(), k).experts, ops.softmax(ops.to(logits, float32), -1)
    if mask is not None:  # the routes that are left out go to a spare expert
        experts = ops.where(ops.unsqueeze(mask, -1), experts, num_experts)
        probabilities = ops.where(ops.unsqueeze(mask, -1), probabilities, 0.0)
    counts = ops.to(ops.moe_plan(experts, num_experts + 1).counts[:-1], float32)
    tokens = ops.clamp(ops.sum(counts) / k, min=1)
    return ops.sum(ops.sum(as_rows(probabilities), 0) * (counts * num_experts / (tokens * tokens)))
