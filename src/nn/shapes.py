"""Modules that only rearrange or pad their input."""

from __future__ import annotations

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.nn.module import Module
from opwright.nn.wrappers import Unary


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for any layer's class."""

    def __init__(self, *args: object, **kwargs: object) -> None: ...

    def forward(self, input: Tensor) -> Tensor:
        return input


class Flatten(Unary, op=ops.flatten):
    start_dim: int = 1
    end_dim: int = -1


class PixelShuffle(Unary, op=ops.pixel_shuffle):
    upscale_factor: int


class PixelUnshuffle(Unary, op=ops.pixel_unshuffle):
    downscale_factor: int
