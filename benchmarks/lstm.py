"""A two-layer LSTM, forward plus backward, against cuDNN; and the time of a step with each of the planner's tiles."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import torch

import opwright as ow
from opwright.generated import ops
from opwright.plans import recurrences
from opwright.plans.core import Offer
from opwright.runtime.calls.variants import deciding

from .harness import Bench, by_kernel
from .peers import DEVICE, agree, graphed, pair, seconds

FLOOR = 0.4


def _captured(bench: Bench, work: Callable[[], object]) -> float:
    captured = ow.capture(work)
    captured()
    return bench.seconds(captured)


def _tiles(bench: Bench, tokens: int, batch: int, width: int) -> None:
    weight, projected = ops.randn(4 * width, width) / width, ops.randn(tokens, batch, 4 * width)
    grad, tape = ops.randn(tokens, batch, width), ops.rand(6, tokens + 1, batch, width)
    scans = {
        "forward, with no tape": lambda: ops.lstm_scan(projected, weight),
        "backward": lambda: ops.recurrence_backward("lstm", grad, grad[0], tape, weight, False, grad[0]),
    }

    def decide(index: int, taken: list[Any], _: str, offer: Offer[Any]) -> Any:
        tiles = [one for one in offer.again(slack=math.inf) if isinstance(one, recurrences.Tiled)]
        taken += tiles[index : index + 1]
        return (tiles[index:] or offer)[0]

    print("\nA step in a replay, in microseconds, with each tile in the planner's order", file=sys.stderr)
    for name, scan in scans.items():
        for index in range(1 if bench.quick else len(recurrences.GATED_TILES + recurrences.PLAIN_TILES)):
            taken: list[Any] = []
            with deciding(functools.partial(decide, index, taken)):
                scan()
                if not taken:
                    break
                print(f"{name:<24}{1e6 * _captured(bench, scan) / tokens:8.2f}  {taken[0]}", file=sys.stderr)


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
    ours = _captured(bench, our_pass)
    by_kernel(work, our_pass)
    with bench.trying("the tiles of a recurrence"):
        _tiles(bench, tokens, batch, width)
    graph = bench.peer("cuDNN as a CUDA graph", lambda: seconds(bench, graphed(peer_pass)))
    bench.times(f"{work}, captured, against cuDNN's best", ours, min(eager, graph or eager), FLOOR)
