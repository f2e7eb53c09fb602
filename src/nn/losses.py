"""Losses and similarities as modules."""

from __future__ import annotations

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.nn.wrappers import Loss, Wrapper


class MSELoss(Loss, op=ops.mse_loss):
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"


class L1Loss(Loss, op=ops.l1_loss):
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"


class SmoothL1Loss(Loss, op=ops.smooth_l1_loss):
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"
    beta: float = 1.0


class HuberLoss(Loss, op=ops.huber_loss):
    reduction: str = "mean"
    delta: float = 1.0


class KLDivLoss(Loss, op=ops.kl_div):
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"
    log_target: bool = False


class NLLLoss(Loss, op=ops.nll_loss):
    weight: Tensor | None = None
    size_average: bool | None = None
    ignore_index: int = -100
    reduce: bool | None = None
    reduction: str = "mean"


class CrossEntropyLoss(Loss, op=ops.cross_entropy):
    weight: Tensor | None = None
    size_average: bool | None = None
    ignore_index: int = -100
    reduce: bool | None = None
    reduction: str = "mean"
    label_smoothing: float = 0.0


class BCELoss(Loss, op=ops.binary_cross_entropy):
    weight: Tensor | None = None
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"


class BCEWithLogitsLoss(Loss, op=ops.binary_cross_entropy_with_logits):
    weight: Tensor | None = None
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"
    pos_weight: Tensor | None = None


class CosineSimilarity(Wrapper, op=ops.cosine_similarity):
    dim: int = 1
    eps: float = 1e-8

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return ops.cosine_similarity(x1, x2, self.dim, self.eps)
