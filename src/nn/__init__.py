"""Modules and layers, named as in PyTorch where it has them."""

from opwright.nn import utils
from opwright.nn.attention import Attention
from opwright.nn.blocks import GatedMLP
from opwright.nn.caches import PagedCache, StateCache
from opwright.nn.containers import ModuleList, Sequential
from opwright.nn.convolution import Conv1d, Conv2d
from opwright.nn.experts import Experts, GroupedLinear, LoRAExperts, MoE
from opwright.nn.layers import Dropout, Embedding, Linear, MergedLinear
from opwright.nn.lora import LoRALinear
from opwright.nn.module import Module, Parameter
from opwright.nn.norms import BatchNorm2d, GroupNorm, LayerNorm, RMSNorm
from opwright.nn.recurrent import GatedConv, GatedDeltaNet, ShortConv
from opwright.nn.rotary import LongRoPE, ProportionalRoPE, YaRN

__all__ = [
    "Attention",
    "BatchNorm2d",
    "Conv1d",
    "Conv2d",
    "Dropout",
    "Embedding",
    "Experts",
    "GatedConv",
    "GatedDeltaNet",
    "GatedMLP",
    "GroupNorm",
    "GroupedLinear",
    "LayerNorm",
    "Linear",
    "LoRAExperts",
    "LoRALinear",
    "LongRoPE",
    "MergedLinear",
    "MoE",
    "Module",
    "ModuleList",
    "PagedCache",
    "Parameter",
    "ProportionalRoPE",
    "RMSNorm",
    "Sequential",
    "ShortConv",
    "StateCache",
    "YaRN",
    "utils",
]
