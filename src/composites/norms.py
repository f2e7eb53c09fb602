"""The norms that take one launch or several, by their size.

Group and batch normalisation see their input as [batch, groups, channels in a group, plane]. In the second,
each channel is a group, and the statistics also run over the batch.
"""

from __future__ import annotations

import math

from opwright.composites import reductions
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.plans import rows
from opwright.runtime.device import facts
from opwright.runtime.v1 import float32


def linear_rms_norm(
    x: Tensor, weight: Tensor, norm_weight: Tensor, eps: float, offset: float, residual: Tensor | None, learning: bool
) -> Tensor:
    if not learning and rows.projects_in_one_launch(math.prod(x.shape[:-1]), *weight.shape):
        return ops.projected_rms_norm(x, weight, norm_weight, eps, weight_offset=offset, residual=residual)
    return ops.rms_norm(ops.linear(x, weight), len(weight), norm_weight, eps, weight_offset=offset, residual=residual)


def _grouped(tensor: Tensor, groups: int) -> Tensor:
    batch, channels, *plane = tensor.shape
    return ops.reshape(tensor, (batch, groups, channels // max(groups, 1), math.prod(plane)))


def group_norm(
    input: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, and each group's mean and 1 / deviation."""
    x = ops.contiguous(_grouped(input, groups))
    if x.numel() and rows.in_one_launch(math.prod(x.shape[:2]), math.prod(x.shape[2:]), 1, facts()):
        result, centres, scales = ops.group_norm_rows(x, eps, weight, bias)
        return ops.view(result, input.shape), centres, scales
    centres, spread = reductions.pair("moments", x, (2, 3))
    scales = ops.rsqrt(ops.add(eps, spread, alpha=1 / max(math.prod(x.shape[2:]), 1)))
    return ops.view(ops.standardize(x, centres, scales, weight, bias), input.shape), centres, scales


def _by_batch(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The result, and each channel's mean, 1 / deviation and variance."""
    batch, channels, _, plane = x.shape
    if x.numel() and rows.channel_in_one_launch(batch, channels, plane, facts()):
        return ops.batch_norm_rows(x, eps, weight, bias)
    centres, variances = reductions.pair("moments", x, (0, 2, 3), scale=1 / max(batch * plane, 1))
    scales = ops.rsqrt(variances + eps)
    return ops.standardize(x, centres, scales, weight, bias), centres, scales, variances


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, and each channel's mean and 1 / deviation."""
    x = ops.contiguous(_grouped(input, input.shape[1]))
    count = x.shape[0] * x.shape[3]
    if training:
        result, centres, scales, variances = _by_batch(x, weight, bias, eps)
        if running_mean is not None and running_var is not None and count:
            ops.move_statistics(running_mean, running_var, centres.flatten(), variances.flatten(), momentum, count)
    else:
        assert running_mean is not None
        assert running_var is not None
        # A copy, because training may move the running mean before this call's backward pass.
        centres = ops.view(ops.clone(ops.to(running_mean, float32)), (1, x.shape[1], 1, 1))
        scales = ops.view(ops.rsqrt(ops.to(running_var, float32) + eps), centres.shape)
        result = ops.standardize(x, centres, scales, weight, bias)
    return ops.view(result, input.shape), centres, scales


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    momentum: float,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, and the mean and 1 / deviation of each channel of each sample."""
    result, centres, scales = group_norm(input, input.shape[1], weight, bias, eps)
    if running_mean is not None and running_var is not None and input.numel():
        means, variances = (ops.mean(each, 0).flatten() for each in (centres, ops.relu(scales**-2 - eps)))
        ops.move_statistics(running_mean, running_var, means, variances, momentum, math.prod(input.shape[2:]))
    return result, centres, scales


def gradients(
    grad: Tensor,
    input: Tensor,
    centres: Tensor,
    scales: Tensor,
    weight: Tensor | None,
    over_batch: bool,
    measured: bool,
    input_needs: bool,
) -> tuple[Tensor | None, Tensor, Tensor]:
    """For the input, the weight and the bias. `measured` says that the statistics came from the input."""
    g, x = (ops.contiguous(_grouped(tensor, centres.shape[1])) for tensor in (grad, input))
    levels, alongs = reductions.pair("dot", g, (0, 3) if over_batch else (3,), x, centres)
    of_weight, of_bias = ((part if over_batch else ops.sum(part, 0)).flatten() for part in (alongs * scales, levels))
    if not input_needs:
        return None, of_weight, of_bias
    if measured and x.shape[2] > 1:
        factor = None if weight is None else ops.reshape(weight, (*x.shape[1:3], 1))
        levels, alongs = (ops.sum(part if factor is None else part * factor, 2, True) for part in (levels, alongs))
    sums = {"levels": levels, "alongs": alongs} if measured else {}
    share = 1 / max(x.numel() // max(centres.numel(), 1), 1)
    of_input = ops.standardize_backward(g, x, centres, scales, weight, **sums, share=share)
    return ops.view(of_input, input.shape), of_weight, of_bias
