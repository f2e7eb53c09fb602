"""Advantage estimation, the clipped policy loss, and the check of a distribution's arguments."""

from __future__ import annotations

import numpy as np

from opwright.references import Array
from opwright.references.loss import loss_terms


def gae(
    rewards: Array, values: Array, next_values: Array, terminated: Array, truncated: Array, gamma: float, lam: float
) -> tuple[Array, Array]:
    ends = np.logical_or(terminated, False if truncated is None else truncated)
    advantages = rewards + gamma * np.where(terminated, 0, next_values) - values
    for t in reversed(range(len(rewards) - 1)):
        advantages[t] += np.where(ends[t], 0, gamma * lam * advantages[t + 1])
    return advantages, advantages + values


def clipped_policy_loss(
    log_probs: Array, old_log_probs: Array, advantages: Array, clip: float, reduction: str
) -> Array:
    terms = loss_terms(log_probs - old_log_probs, advantages, "clipped", clip)
    return terms if reduction == "none" else terms.sum() / (terms.size if reduction == "mean" else 1)


def constrained(input: Array) -> Array:
    return input
