"""NF4 against our own 16-bit weights: a LoRA step's memory and time, decoding, and the host's memory for loading."""

from __future__ import annotations

import dataclasses
import json
import math
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path

import opwright as ow
from opwright.models import CausalLM, pretrained, quantization, tensor_files
from opwright.models.families import parse_config

from .harness import Bench, Result, by_kernel
from .llamas import Llama, has_units, our_step, reserved_gib, shape_of
from .lora import NEW_TOKENS, PROMPT, RANK

LONG = 16384
_LOAD = """
import resource, sys, opwright
opwright.models.from_pretrained(sys.argv[1], quantize="nf4")
opwright.synchronize()
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""
_APART = "import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]))"  # a child starts with its parent's peak


class _Drawn(tensor_files.Stored):
    """In place of a checkpoint's tensor, values that are drawn on the device."""

    def load(self) -> ow.Tensor:
        if len(self.shape) == 1:
            return ow.ops.ones(self.shape)
        ow.manual_seed(zlib.crc32(self.name.encode()))
        return ow.ops.randn(self.shape, dtype=ow.bfloat16).mul_(0.02)


def _hollow(shape: Llama) -> tuple[CausalLM, dict[str, tuple[int, ...]]]:
    model = CausalLM(parse_config(shape.config), ow.bfloat16, hollow=True)
    return model, {name: weight.shape for name, weight in pretrained.weights_of(model).items()}


def _measure(bench: Bench, shape: Llama, quantize: str | None) -> dict[str, float]:
    model, shapes = _hollow(shape)
    drawn = {name: _Drawn(Path(), name, "BF16", size, 0) for name, size in shapes.items()}
    quantization.fill(model, drawn, quantize, None, "the benchmark")
    bench.free_memory()
    ids, count = ow.tensor(shape.batch[0, :1, :PROMPT]), bench.size(NEW_TOKENS)
    found = {"weights": reserved_gib(), "rate": count / bench.seconds(lambda: model.generate(ids, count).tolist())}
    if quantize:
        by_kernel("NF4, 16 tokens after a prompt of one", lambda: model.generate(ids[:, :1], 16))
        model.gradient_checkpointing_enable(dtype=ow.bfloat16)
    model.add_adapter(RANK)
    bench.free_memory()
    step = our_step(model, shape, mixed=True)
    found |= {"loss": step().item(), "seconds": bench.seconds(step), "gib": reserved_gib()}
    if quantize:
        by_kernel("NF4, a LoRA step with checkpointing", step)
        del step
        model.zero_grad()
        bench.free_memory()
        with bench.trying("a long row"):
            step = our_step(model, dataclasses.replace(shape, rows=1, tokens=bench.size(LONG)), mixed=True)
            for _ in range(2):  # the second has the optimizer's state from its start
                step().item()
            found["long"] = reserved_gib()
    return found


def _ceiling(bench: Bench, work: str, gib: float, most: float) -> None:
    bench.report(Result(work, gib, most, "GiB", gib / most, 1, at_most=True))


def _training(bench: Bench, shape: Llama, name: str) -> None:
    ours = _measure(bench, shape, "nf4")
    bench.amounts(f"{name} in NF4, weights", ours["weights"], None, "GiB")
    _ceiling(bench, f"{name} QLoRA step of {shape.tokens} tokens, reserved, against the floor", ours["gib"], 7.5)
    if "long" in ours:
        bench.amounts(f"{name} QLoRA step of {bench.size(LONG)} tokens, reserved", ours["long"], None, "GiB")
    bench.free_memory()
    plain = _measure(bench, shape, None)
    work = f"{name} QLoRA step with checkpointing, against our 16-bit step without"
    bench.times(work, ours["seconds"], plain["seconds"], 0.55 if has_units() else None)
    bench.losses(f"{name} in NF4, against 16 bits", [ours["loss"]], [plain["loss"]], 0.2)
    work = f"{name} decoding in NF4 at batch 1, against our 16-bit decoding"
    bench.report(Result(work, ours["rate"], plain["rate"], "tokens/s", ours["rate"] / plain["rate"], 1.4))


def _loading(bench: Bench, shape: Llama, name: str) -> None:
    """In a new process, from a checkpoint of zeros that takes no room on the disk."""
    header, end = {}, 0
    for key, size in _hollow(shape)[1].items():
        start, end = end, end + 2 * math.prod(size)
        header[key] = {"dtype": "BF16", "shape": size, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(shape.config), encoding="utf-8")
        with Path(folder, "model.safetensors").open("wb") as file:
            file.truncate(file.write(len(text).to_bytes(8, "little") + text) + end)
        start = time.perf_counter()
        peak = int(subprocess.check_output([sys.executable, "-c", _APART, sys.executable, "-c", _LOAD, folder]))
        bench.amounts(f"{name}, loading bfloat16 into NF4", time.perf_counter() - start, None, "s")
    _ceiling(bench, f"{name}, the host's peak memory while loading, against the floor", peak / 2**30, 3)


def run(bench: Bench, name: str, what: str) -> None:
    shape = shape_of(name, bench.quick)
    shape = dataclasses.replace(shape, width=64, mlp=128) if bench.quick else shape
    (_loading if what == "loading" else _training)(bench, shape, name)
