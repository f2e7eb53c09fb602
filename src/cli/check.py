"""`opwright info --check`: a short `verify` and a few timings, as text for a bug report."""

from __future__ import annotations

import functools
import importlib.metadata
import itertools
import json
import math
import platform
import statistics
import time
import timeit
from collections.abc import Callable, Iterator

import opwright as ow
from opwright import ops
from opwright.gen import project
from opwright.gen.pipeline import built_in_schema
from opwright.runtime.device import current
from opwright.runtime.observe import timing
from opwright.verify.compare import Mismatch
from opwright.verify.subject import Subject
from opwright.verify.trials import Trial, trials

# What a training step and decoding rest on, and then a member of each other family of kernels.
_OPS = (
    *("gemm", "linear", "scaled_dot_product_attention", "rms_norm", "cross_entropy", "embedding", "adamw_step"),
    *("swiglu", "rope", "softmax", "sum", "add", "paged_attention", "sample", "layer_norm", "cumsum", "conv2d"),
    *("max_pool2d", "scatter_add", "topk", "pow"),
)
_ROUNDS = (("values", 3), ("autocast", 3), ("gradients", 2), ("16-bit", 1), ("variants", 6), ("strided", 2))


def run(seconds: float) -> int:
    device, began = current(), time.monotonic()
    device.programs.progress.quiet = True
    runtime = {"wgpu": "wgpu", "dawn": "wgpudawn"}[device.adapter.runtime]
    print(
        f"\n{platform.platform()}, Python {platform.python_version()}, {runtime} {importlib.metadata.version(runtime)}"
    )
    print(f"{device.autocast_facts}\ntuned: {'yes' if device.tuning != device.untuned else 'no'}\n", flush=True)
    passed = failed = 0
    for name, trial in _trials():
        try:
            trial.run(trial.spec)
            passed += 1
        except Exception as error:  # whatever it is, the report should have it
            failed += 1
            print(
                f"FAILED {name}, {trial.how}: {type(error).__name__}: {error}\n    {json.dumps(trial.spec)}", flush=True
            )
        if time.monotonic() - began > seconds:
            print(f"The time ran out after {name}, {trial.how}.")
            break
    compiled = device.programs.progress
    print(f"{passed} checks passed, {failed} failed")
    print(f"{compiled.kernels} kernels held them up for {compiled.seconds:.1f} s while they compiled\n")
    for line in _timings():
        print(line, flush=True)
    return int(bool(failed))


def _trials() -> Iterator[tuple[str, Trial]]:
    """A little of each op before more of any, so that a slow compiler still shows the breadth."""
    yield "softmax", Trial("infinities and NaN", {}, _special_values)
    for (check, count), name in itertools.product(_ROUNDS, _OPS):
        subject = Subject(project.BUILT_IN, built_in_schema().op_by_name[name])
        try:
            for trial in itertools.islice(trials(subject, check), count):
                yield name, trial
        except Exception as error:  # raised while a trial was being chosen
            yield name, Trial(check, {}, functools.partial(_raise, error))


def _raise(error: Exception, _: object) -> None:
    raise error


def _special_values(_: object) -> None:
    """A compiler's fast maths could lose these."""
    found = ops.softmax(ow.tensor([[0.0, -math.inf], [0.0, math.nan]]), -1).tolist()
    if found[0] != [1, 0] or not all(map(math.isnan, found[1])):
        raise Mismatch(f"softmax of [[0, -inf], [0, nan]] is {found}")


def _timings() -> Iterator[str]:
    device = current()
    side = 256 if device.facts.software else 2048
    x, heads = ops.randn(side, side), ops.randn(1, 8, side, 64)
    wide = ops.randn(4 * side, side)

    def rate(name: str, work: Callable[[], object], amount: float, unit: str) -> str:
        return f"{name:<44}{amount / timing.seconds(timing.launches(work)):>12.4g} {unit}"

    def attention() -> object:
        return ops.scaled_dot_product_attention(heads, heads, heads, is_causal=True)

    yield rate(f"add, {4 * side} x {side}", lambda: wide + 1, 32 * side**2 / 1e9, "GB/s")
    for mixed in [False, True][: 1 + (device.autocast_facts.matrix is not None)]:
        precision, mode = "mixed" if mixed else "float32", ow.autocast(mixed)
        yield rate(f"product, {side}^3, {precision}", mode(lambda: x @ x), 2 * side**3 / 1e12, "TFLOP/s")
        yield rate(f"causal attention, {side} tokens, {precision}", mode(attention), 1024 * side**2 / 1e12, "TFLOP/s")
    one = ops.ones(1)
    turn = statistics.median(timeit.repeat(lambda: (one + one).item(), number=1, repeat=50))
    yield f"{'a launch and a read':<44}{1e6 * turn:>12,.0f} us"
