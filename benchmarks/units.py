"""Products, attention and a convolution on the matrix units, against our own float32 kernels."""

from __future__ import annotations

import functools
from collections.abc import Callable

import opwright as ow
from opwright import ops

from .harness import Bench, Result
from .llamas import has_units

_REPEATS = 8


def _both(bench: Bench, work: str, call: Callable[[], list[ow.Tensor]]) -> tuple[float, float]:
    """Seconds a call as a replay, under autocast and outside it, once their results have agreed."""
    sides = ow.autocast()(call), call
    for found, expected in zip(*(side() for side in sides), strict=True):
        gap = found.to(ow.float32) - expected.to(ow.float32)
        if not (error := ((gap * gap).sum() / (expected.to(ow.float32) ** 2).sum()).item() ** 0.5) < 2e-3:
            raise ValueError(f"{work}: the two differ by {error:.2e}, so nothing was timed")

    def repeat(side: Callable[[], object]) -> None:
        for _ in range(_REPEATS):
            side()

    mixed, plain = (bench.seconds(ow.capture(functools.partial(repeat, side))) / _REPEATS for side in sides)
    return mixed, plain


def _product(bench: Bench, layout: str) -> None:
    """The float32 side reads float32 operands, at which it is fastest."""
    size, flags = bench.size(4096), {"transpose_a": layout[0] == "T", "transpose_b": layout[1] == "T"}
    halves = [ops.randn(size, size).to(ow.float16) for _ in "ab"]
    floats = [half.to(ow.float32) for half in halves]
    work = f"GEMM {size}³, {layout}, 16-bit operands against float32"
    mixed, _ = _both(bench, work, lambda: [ops.matmul(*halves, **flags)])
    plain = bench.seconds(lambda: ops.matmul(*floats, **flags))
    bench.report(Result(work, 2e-12 * size**3 / mixed, 2e-12 * size**3 / plain, "TFLOP/s", plain / mixed, 4))


def _passes(
    bench: Bench, work: str, op: Callable[..., ow.Tensor], floor: float | None, *shapes: tuple[int, ...]
) -> None:
    leaves = [ops.randn(shape, requires_grad=True) for shape in shapes]
    upstream = ops.randn(op(*leaves).shape)

    def call() -> list[ow.Tensor]:
        for leaf in leaves:
            leaf.grad = None
        result = op(*leaves)
        result.backward(upstream)
        return [result.detach(), *(leaf.grad for leaf in leaves)]

    work = f"{work}, mixed against float32"
    bench.times(work, *_both(bench, work, call), floor)


def run(bench: Bench) -> None:
    if not has_units():
        return
    for layout in ("NN", "NT", "TN", "TT"):
        _product(bench, layout)
    causal = functools.partial(ops.scaled_dot_product_attention, is_causal=True)
    for batch, tokens, depth in ((4, 1024, 64), (1, 2048, 128), (1, 2048, 256)):
        shape = (batch, bench.size(32, 1), bench.size(tokens), depth)
        work = f"attention {batch} x {shape[2]} tokens, {shape[1]} heads of {depth}"
        _passes(bench, work, causal, 2 if depth <= 128 else None, shape, shape, shape)
    width, side = bench.size(128, 16), bench.size(56)
    padded = functools.partial(ops.conv2d, padding=1)
    shapes = (bench.size(32, 1), width, side, side), (width, width, 3, 3)
    _passes(bench, f"conv2d 3 x 3, {width} channels of {side} x {side}", padded, None, *shapes)
