"""Memory-bound ops on 256 MiB, against the bandwidth of PyTorch's device-to-device copy, and beside its own ops."""

from __future__ import annotations

import functools
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional as F

import opwright as ow
from opwright import ops

from .harness import DEVICE, Result, Scale, agree, pair
from .lean_llama import rotary_tables, rotate

_REDUCTIONS = ("sum", "amax", "argmax", "var", "logsumexp")


@dataclass(frozen=True)
class Case:
    name: str
    passes: float
    """The bytes of its inputs and outputs, each counted once, as a multiple of x's."""
    work: Callable[..., Any]
    """Takes a library and its operands."""
    peer: Callable[..., Any] | None = None
    """The same for PyTorch, where it has no such op."""
    floor: float | None = 0.70
    lines: tuple[int, int] | None = None
    """If it takes x as `Operands.lines` of this length and inner size, only the part that fills them counts."""
    weights: int = 0
    """Floats that it reads besides, where they are enough to matter."""

    def floats(self, operands: Operands) -> float:
        x = operands.lines(*self.lines) if self.lines else operands.x
        return self.passes * x.numel() + self.weights


class Operands:
    """One side's tensors. `x` is also seen as a cube and as images."""

    def __init__(self, x: Any, y: Any, weight: Any, filters: Any, cos: Any, sin: Any, rows: Any) -> None:
        self.x, self.y, self.weight, self.filters, self.cos, self.sin = x, y, weight, filters, cos, sin
        self.rows, self.width = rows, x.shape[1]
        self.cube = x.view(64, -1, self.width)
        side = int(self.width**0.5)
        self.images = x.view(-1, 64, 2 * side, 2 * side)
        self.channels = weight[:64]
        self._indices: dict[tuple[tuple[int, ...], int], Any] = {}
        self.picks = self.indices(tuple(x.shape), self.width)

    def lines(self, length: int, inner: int = 1) -> Any:
        """As much of `x` as fills [n, length, inner], or [n, length] if `inner` is 1."""
        inner = min(inner, self.width**2)  # these limits serve a quick run
        block = min(length, self.x.numel() // inner - 1) * inner
        return self.x.view(-1)[: self.x.numel() // block * block].view(-1, block // inner, inner).squeeze(2)

    def indices(self, shape: tuple[int, ...], bound: int) -> Any:
        """Random indices below `bound`. They are the same on both sides, and made once."""
        if (shape, bound) not in self._indices:
            drawn = torch.randint(bound, shape, generator=torch.Generator().manual_seed(0))
            ours = isinstance(self.x, ow.Tensor)
            self._indices[shape, bound] = ow.tensor(drawn.int().numpy()) if ours else drawn.to(DEVICE)
        return self._indices[shape, bound]


def _elementwise() -> Iterator[Case]:
    yield Case("add", 3, lambda f, t: t.x + t.y, floor=0.80)
    yield Case("maximum", 3, lambda f, t: t.x.maximum(t.y))
    for name in ("gelu", "tanh", "softplus"):
        yield Case(name, 2, lambda f, t, name=name: getattr(f, name)(t.x))
    yield Case("swiglu", 1.5, lambda f, t: f.swiglu(t.x), lambda f, t: _swiglu(*t.x.chunk(2, -1)), 0.80)


def _swiglu(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    return F.silu(gate) * up


def _reductions() -> Iterator[Case]:
    for name in _REDUCTIONS:
        for where, dim in (("rows", 1), ("columns", 0)):
            yield Case(f"{name} of {where}", 1, lambda f, t, name=name, dim=dim: getattr(t.x, name)(dim))
    yield Case("sum of everything", 1, lambda f, t: t.x.sum())
    yield Case("sum over a middle axis", 1, lambda f, t: t.cube.sum(1))
    yield Case("mean over the outer and inner axes", 1, lambda f, t: t.images.mean((0, 2, 3)))
    for name in ("cumsum", "softmax"):
        yield Case(f"{name} of rows", 2, lambda f, t, name=name: getattr(t.x, name)(1))
        yield Case(f"{name} of rows of 4", 2, lambda f, t, name=name: getattr(t.x.view(-1, 4), name)(1))
        yield Case(f"{name} of long rows", 2, lambda f, t, name=name: getattr(t.x.view(-1, 8 * t.width), name)(1))
        yield Case(f"{name} along a middle axis", 2, lambda f, t, name=name: getattr(t.cube, name)(1))
        yield Case(f"{name} of columns", 2, lambda f, t, name=name: getattr(t.x, name)(0))


def _along(name: str, length: int, inner: int = 1) -> Case:
    """A method along the second axis of [n, length, inner]."""
    where = f"of rows of {length:,}" if inner == 1 else f"down blocks of {length:,} x {inner}"
    passes = 1 + 1 / length if name in _REDUCTIONS else 2
    return Case(f"{name} {where}", passes, lambda f, t: getattr(t.lines(length, inner), name)(1), lines=(length, inner))


def _row_norm(name: str, length: int, biased: bool = False) -> Case:
    def work(f: Any, t: Operands) -> Any:
        rows, flat = t.lines(length), t.y.view(-1)
        width = rows.shape[1]
        bias = {"bias": flat[-width:]} if biased else {}
        return getattr(f, name)(rows, (width,), flat[:width], eps=1e-6, **bias)

    label = f"{name} of rows of {length:,}{', with a bias' if biased else ''}"
    return Case(label, 2, work, lines=(length, 1), weights=length * (1 + biased))


def _batch_norm(channels: int, side: int) -> Case:
    def work(f: Any, t: Operands) -> Any:
        images = t.lines(channels, side * side)
        weight = t.y.view(-1)[: images.shape[1]]
        return f.batch_norm(images, None, None, weight, weight, True)

    return Case(f"batch_norm of {channels} planes of {side} x {side}", 2, work, lines=(channels, side * side))


def _odd_lines() -> Iterator[Case]:
    """Lines of these sizes cannot be loaded four elements at a time."""
    for name in ("sum", "amax", "cumsum", "softmax"):
        for length, inner in ((7, 1), (101, 1), (1001, 1), (20001, 1), (101, 7), (101, 33)):
            yield _along(name, length, inner)


def _hard_lines() -> Iterator[Case]:
    """Shapes that need kernels of their own: very long lines, very short ones, and long odd middle axes."""

    def gather(_: Any, t: Operands) -> Any:
        rows = t.lines(50257)
        return rows.gather(1, t.indices(tuple(rows.shape), rows.shape[1]))

    def cross_entropy(f: Any, t: Operands) -> Any:
        rows = t.lines(3)
        return f.cross_entropy(rows, t.indices((len(rows),), 3), reduction="none")

    def pixel_entropy(f: Any, t: Operands) -> Any:
        images = t.lines(21, 55 * 55)
        return f.cross_entropy(images, t.indices((len(images), 55 * 55), images.shape[1]), reduction="none")

    def group_norm(f: Any, t: Operands) -> Any:
        return f.group_norm(t.lines(4, 55 * 55), 1, t.channels[:4], t.channels[:4])

    for length in (50257, 1 << 20, 1000003):
        yield from (_along(name, length) for name in ("cumsum", "softmax"))
        yield from (_row_norm(name, length) for name in ("rms_norm", "layer_norm"))
    yield Case("cumsum of everything", 2, lambda f, t: t.x.view(-1).cumsum(0))
    yield from (_along("softmax", length) for length in (1 << 21, 1 << 23))
    yield _row_norm("rms_norm", 1 << 21)
    yield Case("gather within rows of 50,257", 3, gather, lines=(50257, 1))
    for length, inner in ((1001, 7), (1001, 33), (20001, 3), (1001, 1001), (8001, 1001), (16384, 4095), (65535, 1024)):
        yield from (_along(name, length, inner) for name in ("cumsum", "softmax"))
    yield from (_along(name, 262143, 256) for name in ("cumsum", "softmax"))
    yield Case("group_norm of planes of 55 x 55", 2, group_norm, lines=(4, 55 * 55))
    for channels, side in ((512, 7), (512, 55), (256, 13), (96, 27), (512, 4), (20, 112), (64, 111), (32, 149)):
        yield _batch_norm(channels, side)
    yield _row_norm("layer_norm", 3)
    yield Case("cross_entropy of rows of 3", 5 / 3, cross_entropy, lines=(3, 1))
    yield Case("cross_entropy of 21 classes a pixel", 23 / 21, pixel_entropy, lines=(21, 55 * 55))
    yield _along("argmax", 197)
    yield from (_along(name, 2) for name in ("argmax", "var", "logsumexp"))


def _slowest_lines() -> Iterator[Case]:
    """The shapes that the kernels suit least: lines that fill much of the chip, or that it cannot hold at all."""

    def batch_norm(f: Any, t: Operands) -> Any:
        return f.batch_norm(t.x.view(64, 16, -1), None, None, t.channels[:16], t.channels[:16], True)

    def group_norm(f: Any, t: Operands) -> Any:
        return f.group_norm(t.x.view(16, 4, -1), 1, t.channels[:4], t.channels[:4])

    for length, inner in ((32768, 2047), (65536, 1023), (196607, 320), (100001, 63), (300001, 101), (1000003, 7)):
        yield _along("softmax", length, inner)
    yield from (_along("softmax", length) for length in (1 << 24, 1 << 25))
    yield _row_norm("layer_norm", 1 << 21, biased=True)
    yield from (_row_norm("rms_norm", length) for length in (1 << 22, 1 << 23, (1 << 23) + 1))
    yield from (_batch_norm(channels, side) for channels, side in ((33, 149), (512, 111)))
    yield Case("batch_norm of channels of 4,194,304", 2, batch_norm)
    yield Case("group_norm of groups of 4,194,304", 2, group_norm)


def _drawn_lines() -> Iterator[Case]:
    """Shapes that no tuning has seen, with up to 2²⁰ elements in a block."""
    draw = random.Random(5)
    for name in ("softmax", "cumsum", "sum", "argmax", "var") * 4:
        length = round(2 ** draw.uniform(1, 20))
        yield _along(name, length, int(min(2**20 / length, 4096) ** draw.random()))


def _norms() -> Iterator[Case]:
    yield Case("rms_norm", 2, lambda f, t: f.rms_norm(t.x, (t.width,), t.weight, 1e-6), floor=0.80)
    yield Case("layer_norm", 2, lambda f, t: f.layer_norm(t.x, (t.width,), t.weight, t.weight))
    yield Case("normalize", 2, lambda f, t: f.normalize(t.x))
    yield Case("normalize along a middle axis", 2, lambda f, t: f.normalize(t.cube))
    yield Case(
        "gated_rms_norm",
        3,
        lambda f, t: f.gated_rms_norm(t.x, t.y, t.weight),
        lambda f, t: F.rms_norm(t.x, (t.width,), t.weight, 1e-6) * F.silu(t.y),
    )
    yield Case(
        "group_norm, small groups",
        2,
        lambda f, t: f.group_norm(t.x.view(-1, 64, t.width // 8), 8, t.channels, t.channels),
    )
    yield Case("group_norm", 2, lambda f, t: f.group_norm(t.images, 8, t.channels, t.channels))
    yield Case("batch_norm", 2, lambda f, t: f.batch_norm(t.images, None, None, t.channels, t.channels, True))


def _images() -> Iterator[Case]:
    yield Case("max_pool2d, 2 x 2", 1.25, lambda f, t: f.max_pool2d(t.images, 2))
    yield Case("avg_pool2d, 2 x 2", 1.25, lambda f, t: f.avg_pool2d(t.images, 2))
    for name in ("max_pool2d", "avg_pool2d"):
        for stride, passes in ((2, 1.25), (1, 2)):
            yield Case(
                f"{name}, 3 x 3, stride {stride}",
                passes,
                lambda f, t, name=name, stride=stride: getattr(f, name)(t.images, 3, stride, 1),
            )
    for mode in ("nearest", "bilinear"):
        yield Case(
            f"interpolate, {mode}, doubling",
            1.25,
            lambda f, t, mode=mode: f.interpolate(t.images[: len(t.images) // 4 or 1], scale_factor=2, mode=mode),
        )
    for name in ("pixel_shuffle", "pixel_unshuffle"):
        yield Case(name, 2, lambda f, t, name=name: getattr(f, name)(t.images, 2))
    yield Case("a transposing copy", 2, lambda f, t: t.x.mT.contiguous())


def _sequences() -> Iterator[Case]:
    def rope(_: Any, t: Operands) -> torch.Tensor:
        return rotate(t.x.view(len(t.x), -1, 64), *turns(len(t.x))).flatten(1)

    def partial_rope(_: Any, t: Operands) -> torch.Tensor:
        turned, kept = t.x.view(-1, len(t.cos), 64).chunk(2, -1)
        pairs = torch.view_as_complex(turned.unflatten(-1, (-1, 2))) * torch.complex(t.cos, t.sin)
        return torch.cat([torch.view_as_real(pairs).flatten(-2), kept], -1)

    def causal_conv(_: Any, t: Operands) -> torch.Tensor:
        padded = F.conv1d(t.cube.mT, t.filters[:, None], padding=3, groups=t.width)
        return F.silu(padded[..., :-3]).mT

    turns = functools.cache(lambda rows: [table[:, None] for table in rotary_tables(rows, 64, 10000.0, DEVICE)])
    yield Case("rope", 2, lambda f, t: f.rope(t.x, t.width // 64, 64), rope, 0.80)
    yield Case("partial_rope", 2, lambda f, t: f.partial_rope(t.x.view(-1, len(t.cos), 64), t.cos, t.sin), partial_rope)
    yield Case("causal_conv1d", 2, lambda f, t: f.causal_conv1d(t.cube, t.filters, activation="silu")[0], causal_conv)


def _indexing() -> Iterator[Case]:
    """The last two order their values as well as move them, so they have no floor."""
    yield Case("index_select of rows", 2, lambda f, t: t.x.index_select(0, t.rows))
    yield Case("gather within rows", 3, lambda f, t: t.x.gather(1, t.picks))
    yield Case("scatter_add within rows", 4, lambda f, t: t.x.scatter_add(1, t.picks, t.y), floor=None)
    yield Case("topk of rows, k = 8", 1, lambda f, t: t.x.topk(8).values, floor=None)


def run(scale: Scale) -> Iterator[Result]:
    rows, width = scale.size(16384), scale.size(4096, 64)
    floats = [pair(*shape) for shape in ((rows, width), (rows, width), (width,), (width, 4), (256, 16), (256, 16))]
    order = torch.randperm(rows, device=DEVICE)
    sides = zip(*floats, (ow.tensor(order.int().cpu().numpy()), order), strict=True)
    ours, theirs = (Operands(*side) for side in sides)
    size, target = 4 * rows * width, torch.empty_like(theirs.x)
    copy = 2e-9 * size / scale.peer(lambda: target.copy_(theirs.x))
    lines = (_reductions, _odd_lines, _hard_lines, _slowest_lines, _drawn_lines)
    for family in (_elementwise, *lines, _norms, _images, _sequences, _indexing):
        for case in family():
            work, peer = functools.partial(case.work, ops, ours), functools.partial(case.peer or case.work, F, theirs)
            agree(case.name, work(), peer())
            seconds = scale.captured(work)
            rate = 4e-9 * case.floats(theirs) / seconds
            name = f"{case.name}, against a copy"
            yield Result(name, rate, copy, "GB/s", rate / copy, case.floor, beside=scale.peer(peer) / seconds)
