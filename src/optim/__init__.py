"""Optimizers and learning-rate schedules."""

from opwright import _missing
from opwright.optim import lr_scheduler
from opwright.optim.adam import Adam, AdamW
from opwright.optim.muon import Muon
from opwright.optim.optimizer import Optimizer
from opwright.optim.sgd import SGD

__all__ = ["SGD", "Adam", "AdamW", "Muon", "Optimizer", "lr_scheduler"]

_missing.explain(globals())
