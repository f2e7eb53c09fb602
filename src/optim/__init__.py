"""Optimizers and learning-rate schedules."""

from opwright import _missing
from opwright.optim import lr_scheduler
from opwright.optim.adam import Adam, AdamW
from opwright.optim.muon import Muon
from opwright.optim.optimizer import Optimizer
from opwright.optim.rmsprop import Adadelta, RMSprop
from opwright.optim.sgd import SGD

__all__ = ["SGD", "Adadelta", "Adam", "AdamW", "Muon", "Optimizer", "RMSprop", "lr_scheduler"]

_missing.explain(globals())
