"""Optimizers and learning-rate schedules."""

from opwright.optim import lr_scheduler
from opwright.optim.adamw import AdamW
from opwright.optim.optimizer import Optimizer

__all__ = ["AdamW", "Optimizer", "lr_scheduler"]
