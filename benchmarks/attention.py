"""Causal attention, forward plus backward, against PyTorch's SDPA; and how its memory grows."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import torch
from torch.nn import functional as F

import opwright as ow
from opwright import ops

from .harness import DEVICE, Result, Scale, passes

HEADS = 9


def _speed(scale: Scale, batch: int, tokens: int, depth: int, floor: float | None) -> Result:
    shape = (batch, HEADS, scale.size(tokens), depth)
    work = f"attention {batch} x {shape[2]} tokens, {HEADS} heads of {depth}"
    sides = (functools.partial(side.scaled_dot_product_attention, is_causal=True) for side in (ops, F))
    both = passes(work, *sides, [torch.randn(shape, device=DEVICE) for _ in range(3)])
    times = [1e3 * seconds for seconds in scale.replayed(*both)]
    return Result(work, *times, "ms", times[1] / times[0], floor)


def _peak_mib(tokens: int) -> float:
    before = ow.memory_stats().allocated
    ow.reset_peak_memory()
    inputs = [ops.randn(1, HEADS, tokens, 64, requires_grad=True) for _ in range(3)]
    ops.scaled_dot_product_attention(*inputs, is_causal=True).sum().backward()
    ow.synchronize()
    return (ow.memory_stats().peak - before) / 2**20


def run(scale: Scale) -> Iterator[Result]:
    yield _speed(scale, 8, 512, 64, 0.50)
    yield _speed(scale, 1, 4096, 64, 0.50)
    for depth in () if scale.quick else (32, 128, 256):
        yield _speed(scale, 4, 1024, depth, None)
    short, long = scale.size(1024), scale.size(16384)
    sizes = _peak_mib(long), _peak_mib(short)
    yield Result(
        f"attention's peak memory at {long} and at {short} tokens", *sizes, "MiB", sizes[0] / sizes[1], 17, True
    )
