"""Transposed convolutions, which are also the gradients of convolutions' inputs.

With a stride of 2 on both axes, an output is reached by only a quarter of the filter, and one product for all outputs
multiplies zeros for the rest. Outputs with the same place in a stride, a phase, are reached by the same taps, so each
phase is a convolution of stride 1 with a part of the filter.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.plans.convolution import pays_for_phases
from opwright.runtime.v1 import device, empty


def transposed(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> Tensor:
    outputs = len(input) * groups * weight.shape[1] * math.prod(size)
    taps = len(weight) // groups * math.prod(weight.shape[2:])
    if max(dilation) == 1 and pays_for_phases(outputs, taps, math.prod(map(min, stride, size)), device()):
        return ops.convolution_in_phases(input, weight, size, stride, padding, groups, bias)
    return ops.convolution(
        input,
        weight,
        bias,
        size=size,
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
        transposed=True,
    )


def in_phases(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    groups: int,
) -> Tensor:
    input, channels = ops.contiguous(input), groups * weight.shape[1]
    result = empty(Tensor, (len(input), channels, *size), input.dtype)
    for y, x in itertools.product(*map(range, map(min, stride, size))):
        (top, i), (left, j) = divmod(y + padding[0], stride[0]), divmod(x + padding[1], stride[1])
        phase, taps = result[..., y :: stride[0], x :: stride[1]], weight[..., i :: stride[0], j :: stride[1]]
        if taps.numel():
            geometry = {"size": phase.shape[2:], "stride": (1, 1), "padding": (top, left), "dilation": (1, 1)}
            phase.copy_(ops.convolution(input, taps, bias, **geometry, groups=groups, transposed=True))
        elif bias is not None:
            phase.copy_(ops.view(bias, (channels, 1, 1)))
        else:
            phase.zero_()
    return result
