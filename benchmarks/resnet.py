"""A training step of ResNet-18 with SGD, against cuDNN's fastest float32 algorithms. One text serves both libraries."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import opwright as ow

from .harness import Bench, by_kernel
from .llamas import first_losses

BATCH, SIDE, WIDTH, CLASSES = 128, 64, 64, 200
CHECKED_STEPS = 2
FLOOR = 0.6


def resnet18(nn: Any, width: int = WIDTH) -> Any:
    def convolution(inputs: int, outputs: int, size: int, stride: int) -> Any:
        return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))

    class Block(nn.Module):
        def __init__(self, inputs: int, outputs: int, stride: int) -> None:
            super().__init__()
            self.first, self.second = convolution(inputs, outputs, 3, stride), convolution(outputs, outputs, 3, 1)
            self.shortcut = convolution(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()
            self.relu = nn.ReLU()

        def forward(self, x: Any) -> Any:
            return self.relu(self.second(self.relu(self.first(x))) + self.shortcut(x))

    layers = [convolution(3, width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    for stride in (1, 2, 2, 2):
        layers += [Block(width, width * stride, stride), Block(width * stride, width * stride, 1)]
        width *= stride
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, CLASSES))


def training_step(torch: Any, model: Any, images: Any, labels: Any, **settings: bool) -> Callable[[], Any]:
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9, weight_decay=5e-4, **settings)
    criterion = torch.nn.CrossEntropyLoss()

    def step() -> Any:
        optimizer.zero_grad()
        loss = criterion(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def _peer(bench: Bench, width: int, state: dict[str, Any], batch: tuple[Any, Any]) -> tuple[list[float], float, float]:
    """PyTorch's first losses, and its seconds a step: eager, and as a CUDA graph."""
    import torch

    from . import peers

    torch.backends.cudnn.benchmark = True
    model = resnet18(torch.nn, width).to(peers.DEVICE)
    model.load_state_dict({key: torch.tensor(array) for key, array in state.items()})
    step = training_step(torch, model, *(torch.tensor(array, device=peers.DEVICE) for array in batch), fused=True)
    return first_losses(step, CHECKED_STEPS), peers.seconds(bench, step), peers.seconds(bench, peers.graphed(step))


def run(bench: Bench) -> None:
    count, side, width = bench.size(BATCH), bench.size(SIDE, 32), bench.size(WIDTH, 4)
    work = f"ResNet-18 step, {count} images of {side} x {side}"
    rng = np.random.default_rng(0)
    batch = rng.standard_normal((count, 3, side, side), np.float32), rng.integers(CLASSES, size=count)
    ow.manual_seed(0)
    model = resnet18(ow.nn, width)
    state = {key: tensor.numpy() for key, tensor in model.state_dict().items()}
    eager = training_step(ow, model, *map(ow.tensor, batch))
    step = ow.capture(eager)
    losses, seconds = first_losses(step, CHECKED_STEPS), bench.seconds(step)
    by_kernel(work, step)
    our_eager = bench.seconds(eager)
    peer = bench.peer(work, functools.partial(_peer, bench, width, state, batch))
    peer_losses, peer_eager, peer_graph = peer or (None, None, None)
    bench.losses(work, losses, peer_losses, 1e-3)
    bench.times(f"{work}, eager, against eager", our_eager, peer_eager)
    bench.times(f"{work}, captured, against eager", seconds, peer_eager)
    bench.times(f"{work}, captured, against a CUDA graph", seconds, peer_graph, FLOOR)
