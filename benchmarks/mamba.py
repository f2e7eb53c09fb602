"""The selective scan against transformers' PyTorch implementation."""

from __future__ import annotations

import torch

import opwright as ow
from opwright import ops

from .harness import Bench, by_kernel
from .peers import DEVICE, passes, replayed

MODELS = [(80, 1), (24, 1), (128, 8)]  # the heads and groups of Mamba-2 2.7B and 130M, and of Codestral Mamba


def _values(bench: Bench, heads: int, groups: int) -> list[torch.Tensor]:
    """x, dt, A, B, C and D, with steps and rates as in a new model."""
    tokens, heads = bench.size(4096, 130), bench.size(heads, 2)
    x = torch.randn(1, tokens, heads, bench.size(64, 4), device=DEVICE)
    dt = 0.001 * 100 ** torch.rand(1, tokens, heads, device=DEVICE)
    b, c = (torch.randn(1, tokens, groups, bench.size(128), device=DEVICE) for _ in range(2))
    return [x, dt, -1 - 15 * torch.rand(heads, device=DEVICE), b, c, torch.randn(heads, device=DEVICE)]


def _ours(*values: ow.Tensor) -> ow.Tensor:
    return ops.selective_scan(*values)[0]


def _peer(*values: torch.Tensor) -> torch.Tensor:
    from transformers.models.mamba2.modeling_mamba2 import mamba2_chunk_scan

    # With the models' own chunks of 256, its gradient for 80 heads does not fit in 80 GiB.
    return mamba2_chunk_scan(*values[:5], chunk_size=64, D=values[5])


def _mamba2(bench: Bench, values: list[torch.Tensor]) -> None:
    (_, tokens, heads, depth), (groups, size) = values[0].shape, values[3].shape[2:]
    work = f"Mamba-2 scan, {tokens} x {heads} x {depth}, state {groups} x {size}"
    tensors = [ow.tensor(x.cpu().numpy()) for x in values]
    both = passes(work, _ours, _peer, values)
    bench.times(f"{work}, forward", *replayed(bench, lambda: _ours(*tensors), lambda: _peer(*values)), 1.0)
    bench.times(f"{work}, with backward", *replayed(bench, *both), 1.0)
    by_kernel(work, both[0])


def _mamba3(bench: Bench, values: list[torch.Tensor]) -> None:
    leaves = [ow.tensor(x.cpu().numpy(), requires_grad=True) for x in values]
    shape, upstream = leaves[1].shape, ops.randn(leaves[0].shape)
    more = {"trapezoid": ops.rand(shape), "angles": ops.randn(*shape, leaves[3].shape[3] // 4)}

    def both_passes() -> None:
        for leaf in (*leaves, *more.values()):
            leaf.requires_grad_().grad = None
        ops.selective_scan(*leaves, **more)[0].backward(upstream)

    work = f"Mamba-3 scan, {shape[1]} x {shape[2]} x {upstream.shape[3]}, with backward"
    captured = ow.capture(both_passes)
    captured()
    bench.times(work, bench.seconds(captured), None)
    by_kernel(work, both_passes)


def run(bench: Bench) -> None:
    for model in MODELS[: 1 if bench.quick else None]:
        _mamba2(bench, _values(bench, *model))
        bench.free_memory()
    _mamba3(bench, _values(bench, *MODELS[0]))
