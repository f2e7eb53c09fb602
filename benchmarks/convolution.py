"""Convolutions, forward plus backward, against cuDNN's fastest float32 algorithms."""

from __future__ import annotations

import functools

import torch
from torch.nn import functional as F

from opwright import ops

from .harness import Bench
from .peers import DEVICE, passes, replayed

CASES = [  # channels in and out, the image's side, the filter's, other arguments, the floor
    ("conv2d 3x3, 128 channels, 56 x 56", 128, 128, 56, 3, {"padding": 1}, 0.40),
    ("conv2d 3x3, 256 channels, 14 x 14", 256, 256, 14, 3, {"padding": 1}, None),
    ("conv2d 3x3, stride 2, 64 to 128 channels, 56 x 56", 64, 128, 56, 3, {"padding": 1, "stride": 2}, None),
    ("conv2d 3x3, depthwise, 128 channels, 56 x 56", 128, 128, 56, 3, {"padding": 1, "groups": 128}, None),
]


def run(bench: Bench) -> None:
    torch.backends.cudnn.benchmark = True
    for work, inputs, outputs, side, size, settings, floor in CASES[: 1 if bench.quick else None]:
        image = bench.size(32, 1), inputs, bench.size(side), bench.size(side)
        filters = outputs, inputs // settings.get("groups", 1), size, size
        sides = (functools.partial(library.conv2d, **settings) for library in (ops, F))
        both = passes(work, *sides, [torch.randn(shape, device=DEVICE) for shape in (image, filters)])
        bench.times(work, *replayed(bench, *both), floor)
