"""Causal attention, forward plus backward, against PyTorch's SDPA; and how its memory grows."""

from __future__ import annotations

import functools

import torch
from torch.nn import functional as F

import opwright as ow
from opwright import ops

from .harness import Bench
from .peers import DEVICE, passes, replayed

HEADS = 9


def _speed(bench: Bench, batch: int, tokens: int, depth: int, floor: float | None) -> None:
    shape = (batch, HEADS, bench.size(tokens), depth)
    work = f"attention {batch} x {shape[2]} tokens, {HEADS} heads of {depth}"
    sides = (functools.partial(side.scaled_dot_product_attention, is_causal=True) for side in (ops, F))
    both = passes(work, *sides, [torch.randn(shape, device=DEVICE) for _ in range(3)])
    bench.times(work, *replayed(bench, *both), floor)


def _peak_mib(tokens: int) -> float:
    before = ow.memory_stats().allocated
    ow.reset_peak_memory()
    inputs = [ops.randn(1, HEADS, tokens, 64, requires_grad=True) for _ in range(3)]
    ops.scaled_dot_product_attention(*inputs, is_causal=True).sum().backward()
    ow.synchronize()
    return (ow.memory_stats().peak - before) / 2**20


def run(bench: Bench) -> None:
    _speed(bench, 8, 512, 64, 0.50)
    _speed(bench, 1, 4096, 64, 0.50)
    for depth in () if bench.quick else (32, 128, 256):
        _speed(bench, 4, 1024, depth, None)
    short, long = bench.size(1024), bench.size(16384)
    bench.amounts(
        f"attention's peak memory at {long} and at {short} tokens", _peak_mib(long), _peak_mib(short), "MiB", 17
    )
