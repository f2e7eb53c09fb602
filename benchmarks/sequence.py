"""The gated delta rule against transformers' PyTorch implementation, and paged attention against SDPA."""

from __future__ import annotations

import torch
from torch.nn import functional as F

import opwright as ow
from opwright import ops

from .harness import Bench
from .peers import DEVICE, agree, pair, passes, replayed, seconds


def _delta_rule(bench: Bench) -> None:
    from transformers.models.qwen3_next.modeling_qwen3_next import torch_chunk_gated_delta_rule

    shape = (1, bench.size(4096), bench.size(32, 2), bench.size(128))  # Qwen3-Next's heads
    q, k, v = (torch.randn(shape, device=DEVICE) for _ in range(3))
    g, beta = (torch.rand(shape[:3], device=DEVICE) for _ in range(2))
    values = [F.normalize(q, dim=-1), F.normalize(k, dim=-1), v, -0.1 * g, beta]
    ours, peer = (lambda *x, rule=rule: rule(*x)[0] for rule in (ops.gated_delta_rule, torch_chunk_gated_delta_rule))
    work = f"delta rule, {shape[1]} tokens, {shape[2]} heads of {shape[3]}"
    tensors = [ow.tensor(x.cpu().numpy()) for x in values]
    contenders = {
        "forward": (lambda: ours(*tensors), lambda: peer(*values)),
        "with backward": passes(work, ours, peer, values),
    }
    for name, (our_work, peer_work) in contenders.items():
        bench.times(f"{work}, {name}", bench.seconds(our_work), seconds(bench, peer_work))


def _paged(bench: Bench, batch: int) -> None:
    heads, depth, tokens = 8, 64, bench.size(4096, 32)
    q, peer_q = pair(batch, heads, 1, depth)
    (keys, peer_keys), (values, peer_values) = (pair(batch * tokens // 16, 16, heads, depth) for _ in range(2))
    order = torch.randperm(len(keys), device=DEVICE).view(batch, -1)
    table, lengths = ow.tensor(order.cpu().numpy()), ops.full((batch,), tokens)
    joined = [pages[order].flatten(1, 2).transpose(1, 2).contiguous() for pages in (peer_keys, peer_values)]
    both = (
        lambda: ops.paged_attention(q, keys, values, table, lengths),
        lambda: F.scaled_dot_product_attention(peer_q, *joined),
    )
    work = f"paged attention, {batch} x {tokens} keys, {heads} heads of {depth}"
    agree(work, both[0](), both[1]())
    bench.times(work, *replayed(bench, *both))


def run(bench: Bench) -> None:
    for batch in (1, 16):
        _paged(bench, batch)
    _delta_rule(bench)
