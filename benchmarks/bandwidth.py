"""Memory-bound ops on 256 MiB, against the bandwidth of PyTorch's device-to-device copy."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch.nn import functional as F

from opwright import ops

from .harness import DEVICE, Result, Scale, agree, pair
from .lean_llama import rotary_tables, rotate


def run(scale: Scale) -> Iterator[Result]:
    rows, width = scale.size(16384), scale.size(4096, 64)
    (x, peer_x), (y, peer_y), (weight, peer_weight) = pair(rows, width), pair(rows, width), pair(width)
    size = 4 * rows * width
    target = torch.empty_like(peer_x)
    copy = 2e-9 * size / scale.peer(lambda: target.copy_(peer_x))
    cos, sin = (table[:, None] for table in rotary_tables(rows, 64, 10000.0, DEVICE))
    gate, up = peer_x.chunk(2, -1)
    cases = {
        "add": (3, lambda: x + y, peer_x + peer_y),
        "rms_norm": (2, lambda: ops.rms_norm(x, width, weight, 1e-6), F.rms_norm(peer_x, (width,), peer_weight, 1e-6)),
        "swiglu": (1.5, lambda: ops.swiglu(x), F.silu(gate) * up),
        "rope": (2, lambda: ops.rope(x, width // 64, 64), rotate(peer_x.view(rows, -1, 64), cos, sin).flatten(1)),
    }
    for name, (passes, work, expected) in cases.items():
        agree(name, work(), expected)
        rate = 1e-9 * passes * size / scale.ours(work)
        yield Result(f"{name} on {size >> 20} MiB, against a copy", rate, copy, "GB/s", rate / copy, 0.80)
