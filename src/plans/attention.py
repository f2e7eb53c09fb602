"""Plans for attention and its gradients. The kernels are in kernels/attention."""

from __future__ import annotations

from dataclasses import dataclass

from opwright.plans.core import Candidate, DeviceFacts, planner, ranked


@dataclass(frozen=True)
class Serial(Candidate):
    """An invocation for each token, with no barriers."""

    threads = 32


@dataclass(frozen=True)
class Tiled(Candidate):
    """A workgroup of ty x tx invocations owns `tokens` of one side, and streams the other side past them."""

    c: int  # tokens of the other side that an invocation scores at a time, against r of its own
    tx: int
    ty: int
    dc: int  # features that pass through workgroup memory at a time
    stream: int  # vectors of the other side that the second product takes at a time
    r = 4

    @property
    def threads(self) -> int:
        return self.tx * self.ty

    @property
    def tokens(self) -> int:
        return self.r * self.ty

    @property
    def shared_bytes(self) -> int:
        others = self.c * self.tx
        return 16 * max((self.tokens + others) * (self.dc // 4 + 1), others * (self.tokens // 4 + 1) + self.stream)


@planner
def plan(tokens: int, depth: int, device: DeviceFacts) -> list[Serial | Tiled]:
    """`tokens` is the larger count, of queries or of keys, and `depth` the larger head size."""
    options: dict[Serial | Tiled, bool] = {}
    if tokens <= 16384:  # Mesa caps a loop's iterations
        options[Serial()] = device.software
    if depth <= 64:
        options[Tiled(c=8, tx=8, ty=16, dc=16, stream=256)] = True
    else:
        options[Tiled(c=4, tx=16, ty=8, dc=32, stream=256 if depth <= 128 else 512)] = True
    return ranked(options)
