"""Vector quantisation."""

from __future__ import annotations

import numpy as np

from opwright.references import Array


def vq_assign(input: Array, codebook: Array) -> Array:
    distances = np.square(input[..., None, :] - codebook).sum(-1)
    return np.argsort(distances, kind="stable")[..., 0]  # which puts NaN last


def vq_ema_update(codebook: Array, counts: Array, input: Array, indices: Array, decay: float) -> tuple[Array, Array]:
    members = np.bincount(indices.ravel(), minlength=len(codebook))
    sums = decay * counts[:, None] * codebook
    np.add.at(sums, indices, (1 - decay) * input)
    counts = decay * counts + (1 - decay) * members
    return np.where(members[:, None] > 0, sums / counts[:, None], codebook), counts
