"""The models whose steps are timed, and our training step."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import opwright as ow
from opwright import models, optim
from opwright.runtime.device import current

LR = 3e-4


@dataclass(frozen=True)
class Llama:
    layers: int
    width: int
    heads: int
    kv_heads: int
    mlp: int
    vocabulary: int
    tied: bool
    rows: int
    tokens: int

    @property
    def config(self) -> dict[str, Any]:
        return {
            "num_hidden_layers": self.layers,
            "hidden_size": self.width,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.kv_heads,
            "intermediate_size": self.mlp,
            "vocab_size": self.vocabulary,
            "tie_word_embeddings": self.tied,
        }

    @property
    def batch(self) -> Any:
        """The ids and the targets."""
        return np.random.default_rng(0).integers(self.vocabulary, size=(2, self.rows, self.tokens))


@dataclass(frozen=True)
class Mixture(Llama):
    """Qwen3's mixture, in which `mlp` is each expert's."""

    experts: int
    chosen: int

    @property
    def config(self) -> dict[str, Any]:
        routing = {"num_experts": self.experts, "num_experts_per_tok": self.chosen, "norm_topk_prob": True}
        return {**super().config, "model_type": "qwen3_moe", "moe_intermediate_size": self.mlp, **routing}


@dataclass(frozen=True)
class Hybrid(Llama):
    """Qwen3.5, in which three layers in four have the delta rule."""

    head_dim: int
    delta_heads: int
    delta_dim: int

    @property
    def config(self) -> dict[str, Any]:
        delta = {f"linear_num_{side}_heads": self.delta_heads for side in ("key", "value")}
        delta |= {f"linear_{side}_head_dim": self.delta_dim for side in ("key", "value")}
        return {**super().config, "model_type": "qwen3_5_text", "head_dim": self.head_dim, **delta}


_LLAMAS = {
    "small": Llama(4, 256, 4, 4, 768, 256, False, 16, 256),
    "135M": Llama(30, 576, 9, 3, 1536, 49152, True, 8, 512),
    "1B": Llama(16, 2048, 32, 8, 8192, 128256, True, 4, 1024),
    "8B": Llama(32, 4096, 32, 8, 14336, 128256, False, 1, 2048),
    "moe-7B": Mixture(16, 2048, 16, 16, 1024, 50304, False, 4, 1024, experts=64, chosen=8),
    "hybrid-2B": Hybrid(24, 2048, 8, 2, 6144, 248320, True, 4, 1024, head_dim=256, delta_heads=16, delta_dim=128),
}


def shape_of(name: str, quick: bool) -> Llama:
    if quick and isinstance(_LLAMAS[name], Hybrid):
        return Hybrid(4, 32, 2, 1, 48, 64, True, 2, 16, head_dim=16, delta_heads=2, delta_dim=32)
    if quick and isinstance(_LLAMAS[name], Mixture):
        return Mixture(1, 32, 2, 1, 48, 64, False, 2, 16, experts=4, chosen=2)
    return Llama(1, 32, 2, 1, 48, 64, _LLAMAS[name].tied, 2, 16) if quick else _LLAMAS[name]


def has_units() -> bool:
    return current().autocast_facts.matrix is not None


def our_step(
    model: models.CausalLM, shape: Llama, captured: bool = True, mixed: bool = False
) -> Callable[[], ow.Tensor]:
    optimizer = optim.AdamW([parameter for parameter in model.parameters() if parameter.requires_grad], lr=LR)
    ids, targets = map(ow.tensor, shape.batch)

    def step(ids: ow.Tensor, targets: ow.Tensor) -> ow.Tensor:
        optimizer.zero_grad()
        with ow.autocast(mixed):
            loss = model.loss(ids, targets)
        loss.backward()
        optimizer.step()
        return loss

    call = ow.capture(step) if captured else step
    return lambda: call(ids, targets)


@dataclass(frozen=True)
class Trained:
    """A contender's first losses, its time for a step, and its memory."""

    losses: list[float]
    seconds: float
    gib: float


def first_losses(step: Callable[[], Any], count: int) -> list[float]:
    return [float(step().item()) for _ in range(count)]


def reserved_gib() -> float:
    return ow.memory_stats().reserved / 2**30
