"""The tutorial's relu(x @ w)², as its page has it, against the plain product."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import opwright as ow
from opwright.plans import gemm
from opwright.runtime.device import current
from opwright.runtime.observe import Launched, timing

from .harness import Bench, Result


def _defined() -> Any:
    page = (Path(__file__).parent.parent / "docs/tutorial.md").read_text("utf-8")
    blocks = dict(re.findall(r"```(wgsl|json)\n(.*?)```", page.partition("## An op on the GEMM")[2], re.DOTALL))
    schema = json.loads(blocks["json"])
    return ow.define(schema, {schema["kernels"][0]["source"]: blocks["wgsl"]})


def _passes(op: Callable[..., ow.Tensor], x: ow.Tensor, w: ow.Tensor, grad: ow.Tensor) -> list[list[Launched]]:
    x.grad = w.grad = None
    results = []
    forward = timing.launches(lambda: results.append(op(x, w)))
    return [forward, timing.launches(functools.partial(results[0].backward, grad))]


def _compare(bench: Bench, work: str, ours: list[Launched], plain: list[Launched], limit: float | None) -> None:
    rounds = [[timing.seconds(side, 0 if bench.quick else 0.1) for side in (ours, plain)] for _ in range(3)]
    seconds, peer = (sorted(side)[1] for side in zip(*rounds, strict=True))
    bench.report(Result(f"{work}, time over x @ w", 1e3 * seconds, 1e3 * peer, "ms", seconds / peer, limit, True))
    for one in (*ours, *plain):
        bench.report(Result(f"    {one.work.kernel.label}", 1e3 * timing.seconds([one]), None, "ms", None))


def run(bench: Bench) -> None:
    size, op = bench.size(4096, 32), _defined().squared_relu
    x, w, grad = (ow.ops.randn(size, size) for _ in range(3))
    x.requires_grad_(), w.requires_grad_()
    for mixed in (False, True)[: 1 + bool(current().autocast_facts.matrix)]:
        work = f"relu(x @ w)² at {size}³, {'autocast' if mixed else 'float32'}"
        with ow.autocast(mixed):
            ours, plain = _passes(op, x, w, grad), _passes(ow.ops.matmul, x, w, grad)
        _compare(bench, f"{work}, forward", ours[0], plain[0], 1.1)
        _compare(bench, f"{work}, backward", ours[1], plain[1], 1.1)
        if not mixed:  # the route of smaller products, which shows whether the threshold is right
            with mock.patch.object(gemm, "computes_operand_first", return_value=False):
                _compare(bench, f"{work}, backward in the tiles", _passes(op, x, w, grad)[1], plain[1], None)
