"""A two-layer LSTM, forward plus backward, against cuDNN."""

from __future__ import annotations

import torch

import opwright as ow

from .harness import Bench, by_kernel
from .peers import DEVICE, agree, graphed, pair, seconds

FLOOR = 0.4


def run(bench: Bench) -> None:
    tokens, batch, width = bench.size(256, 4), bench.size(64, 2), bench.size(512)
    work = f"LSTM, 2 layers of {width}, {batch} x {tokens} tokens"
    layer, peer_layer = ow.nn.LSTM(width, width, 2), torch.nn.LSTM(width, width, 2, device=DEVICE)
    layer.load_state_dict({name: x.cpu().numpy() for name, x in peer_layer.state_dict().items()})
    x, peer_x = pair(tokens, batch, width, requires_grad=True)
    upstream, peer_upstream = pair(tokens, batch, width)

    def our_pass() -> tuple[ow.Tensor, ...]:
        y, _ = layer(x)
        return y.detach(), *ow.autograd.grad(y, [x, *layer.parameters()], upstream)

    def peer_pass() -> tuple[torch.Tensor, ...]:
        y, _ = peer_layer(peer_x)
        return y.detach(), *torch.autograd.grad(y, [peer_x, *peer_layer.parameters()], peer_upstream)

    for found, expected in zip(our_pass(), peer_pass(), strict=True):
        agree(work, found, expected)
    eager = seconds(bench, peer_pass)
    bench.times(f"{work}, eager", bench.seconds(our_pass), eager)
    captured = ow.capture(our_pass)
    captured()
    ours = bench.seconds(captured)
    by_kernel(work, our_pass)
    graph = bench.peer("cuDNN as a CUDA graph", lambda: seconds(bench, graphed(peer_pass)))
    bench.times(f"{work}, captured, against cuDNN's best", ours, min(eager, graph or eager), FLOOR)
