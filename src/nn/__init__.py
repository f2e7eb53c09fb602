"""Modules and layers, named as in PyTorch where it has them."""

from opwright import _missing
from opwright.nn import functional, utils
from opwright.nn.activations import ELU, GELU, LeakyReLU, LogSoftmax, Mish, ReLU, Sigmoid, SiLU, Softmax, Softplus, Tanh
from opwright.nn.attention import Attention
from opwright.nn.blocks import GatedMLP
from opwright.nn.caches import PagedCache, StateCache
from opwright.nn.containers import ModuleList, Sequential
from opwright.nn.convolution import Conv1d, Conv2d
from opwright.nn.experts import Experts, GroupedLinear, LoRAExperts, MoE
from opwright.nn.layers import Dropout, Embedding, Linear, MergedLinear
from opwright.nn.lora import LoRALinear
from opwright.nn.losses import BCEWithLogitsLoss, CrossEntropyLoss, KLDivLoss, L1Loss, MSELoss, NLLLoss, SmoothL1Loss
from opwright.nn.module import Module, Parameter
from opwright.nn.norms import BatchNorm2d, GroupNorm, LayerNorm, RMSNorm
from opwright.nn.pooling import (
    AdaptiveAvgPool2d,
    AvgPool2d,
    MaxPool2d,
    Upsample,
    UpsamplingBilinear2d,
    UpsamplingNearest2d,
)
from opwright.nn.recurrent import GatedConv, GatedDeltaNet, ShortConv
from opwright.nn.rotary import LongRoPE, ProportionalRoPE, YaRN
from opwright.nn.shapes import Flatten, Identity, PixelShuffle, PixelUnshuffle

__all__ = [
    "ELU",
    "GELU",
    "AdaptiveAvgPool2d",
    "Attention",
    "AvgPool2d",
    "BCEWithLogitsLoss",
    "BatchNorm2d",
    "Conv1d",
    "Conv2d",
    "CrossEntropyLoss",
    "Dropout",
    "Embedding",
    "Experts",
    "Flatten",
    "GatedConv",
    "GatedDeltaNet",
    "GatedMLP",
    "GroupNorm",
    "GroupedLinear",
    "Identity",
    "KLDivLoss",
    "L1Loss",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "LoRAExperts",
    "LoRALinear",
    "LogSoftmax",
    "LongRoPE",
    "MSELoss",
    "MaxPool2d",
    "MergedLinear",
    "Mish",
    "MoE",
    "Module",
    "ModuleList",
    "NLLLoss",
    "PagedCache",
    "Parameter",
    "PixelShuffle",
    "PixelUnshuffle",
    "ProportionalRoPE",
    "RMSNorm",
    "ReLU",
    "Sequential",
    "ShortConv",
    "SiLU",
    "Sigmoid",
    "SmoothL1Loss",
    "Softmax",
    "Softplus",
    "StateCache",
    "Tanh",
    "Upsample",
    "UpsamplingBilinear2d",
    "UpsamplingNearest2d",
    "YaRN",
    "functional",
    "utils",
]

_missing.explain(globals())
