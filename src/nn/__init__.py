"""Modules and layers, named as in PyTorch where it has them."""

from opwright.nn import utils
from opwright.nn.blocks import Attention, GatedMLP
from opwright.nn.containers import ModuleList, Sequential
from opwright.nn.layers import Dropout, Embedding, Linear, MergedLinear, RMSNorm
from opwright.nn.module import Module, Parameter

__all__ = [
    "Attention",
    "Dropout",
    "Embedding",
    "GatedMLP",
    "Linear",
    "MergedLinear",
    "Module",
    "ModuleList",
    "Parameter",
    "RMSNorm",
    "Sequential",
    "utils",
]
