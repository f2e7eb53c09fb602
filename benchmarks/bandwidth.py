"""Memory-bound ops at the shapes of language and vision models, against PyTorch's.

The batches make each input larger than a GPU's cache. Where PyTorch has no such op, it composes several.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional as F

import opwright as ow
from opwright import ops

from .harness import Bench
from .lean_llama import rotary_tables, rotate
from .peers import DEVICE, agree, pair, replayed

FLOOR = 0.9


@dataclass(frozen=True)
class Operands:
    """One side's library and tensors."""

    f: Any
    x: Any
    y: Any
    """Of x's shape."""
    floats: Any
    """Weights are taken from its start."""
    ids: Any
    """As many as x has rows, each below `Case.id_axis`'s size."""


@dataclass(frozen=True)
class Case:
    name: str
    shape: tuple[int, ...]
    work: Callable[[Operands], Any]
    peer: Callable[[Operands], Any] | None = None
    id_axis: int = 1


def _rms_norm(t: Operands) -> Any:
    return t.f.rms_norm(t.x, t.x.shape[-1:], t.floats[: t.x.shape[-1]], 1e-6)


def _batch_norm(t: Operands) -> Any:
    weight = t.floats[: t.x.shape[1]]
    return t.f.batch_norm(t.x, None, None, weight, weight, True)


def _cross_entropy(t: Operands) -> Any:
    return t.f.cross_entropy(t.x, t.ids, reduction="none")


@functools.cache
def _turns(tokens: int) -> list[torch.Tensor]:
    return [table[:, None] for table in rotary_tables(tokens, 128, 10000.0, DEVICE)]


CASES = [
    Case("Llama 8B, residual add", (16384, 4096), lambda t: t.x + t.y),
    Case("Llama 8B, rms_norm", (16384, 4096), _rms_norm),
    Case("Llama 8B, cast to bfloat16", (16384, 4096), lambda t: t.x.to(ow.bfloat16), lambda t: t.x.bfloat16()),
    Case(
        "Llama 8B, swiglu",
        (2048, 28672),
        lambda t: ops.swiglu(t.x),
        lambda t: F.silu(t.x[:, :14336]) * t.x[:, 14336:],
    ),
    Case(
        "Llama 8B, rope",
        (8192, 4096),
        lambda t: ops.rope(t.x, 32, 128),
        lambda t: rotate(t.x.view(-1, 32, 128), *_turns(len(t.x))).flatten(1),
    ),
    Case("Llama 8B, heads before tokens", (32, 512, 32, 128), lambda t: t.x.transpose(1, 2).contiguous()),
    Case("Llama 3, cross_entropy", (512, 128256), _cross_entropy),
    Case("Llama 3, softmax of logits", (512, 128256), lambda t: t.x.softmax(-1)),
    Case("Llama 3, argmax of logits", (512, 128256), lambda t: t.x.argmax(-1)),
    Case("SmolLM2, rms_norm", (65536, 576), _rms_norm),
    Case("Qwen3, rms_norm of heads", (16384, 32, 128), _rms_norm),
    Case(
        "Qwen3-Next, gated_rms_norm",
        (16384, 32, 128),
        lambda t: ops.gated_rms_norm(t.x, t.y, t.floats[:128]),
        lambda t: _rms_norm(t) * F.silu(t.y),
    ),
    Case("GPT-2, embedding", (50257, 768), lambda t: t.f.embedding(t.ids, t.x), id_axis=0),
    Case("GPT-2, layer_norm", (65536, 768), lambda t: t.f.layer_norm(t.x, (768,), t.floats[:768], t.floats[:768])),
    Case("GPT-2, gelu", (16384, 3072), lambda t: t.f.gelu(t.x, approximate="tanh")),
    Case("GPT-2, a bias's gradient", (16384, 3072), lambda t: t.x.sum(0)),
    Case("GPT-2, cross_entropy", (1024, 50257), _cross_entropy),
    Case("ViT-B, softmax of scores", (128, 12, 197, 197), lambda t: t.x.softmax(-1)),
    Case("ResNet-50, batch_norm", (64, 64, 112, 112), _batch_norm),
    Case("ResNet-50, batch_norm", (64, 256, 56, 56), _batch_norm),
    Case("ResNet-50, batch_norm", (256, 1024, 14, 14), _batch_norm),
    Case("ResNet-50, relu", (64, 256, 56, 56), lambda t: t.f.relu(t.x)),
    Case("ResNet-50, max_pool2d", (64, 64, 112, 112), lambda t: t.f.max_pool2d(t.x, 3, 2, 1)),
    Case("ResNet-50, mean of planes", (512, 2048, 7, 7), lambda t: t.x.mean((2, 3))),
    Case("U-Net, group_norm", (32, 320, 64, 64), lambda t: t.f.group_norm(t.x, 32, t.floats[:320], t.floats[:320])),
    Case("U-Net, interpolate", (32, 640, 32, 32), lambda t: t.f.interpolate(t.x, scale_factor=2)),
]


def run(bench: Bench) -> None:
    shapes = [(2, *case.shape[1:]) if bench.quick else case.shape for case in CASES]
    (x, peer_x), (y, peer_y) = (pair(max(map(math.prod, shapes))) for _ in range(2))
    for case, shape in zip(CASES, shapes, strict=True):
        name, count = f"{case.name}, {' x '.join(map(str, shape))}", math.prod(shape)
        with bench.trying(name):
            ids = torch.randint(shape[case.id_axis], shape[:1], device=DEVICE)
            own = Operands(ops, x[:count].view(shape), y[:count].view(shape), y, ow.tensor(ids.cpu().numpy()))
            theirs = Operands(F, peer_x[:count].view(shape), peer_y[:count].view(shape), peer_y, ids)
            work, peer = functools.partial(case.work, own), functools.partial(case.peer or case.work, theirs)
            agree(name, work(), peer())
            bench.times(name, *replayed(bench, work, peer), FLOOR)
