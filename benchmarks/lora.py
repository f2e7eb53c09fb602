"""Decoding against transformers' `generate`, and a LoRA step on every projection against PEFT's.

The larger models have bfloat16 frozen weights, and both sides train them under autocast. The 135M model is float32 on
both sides. A mixture has LoRA on every expert, which PEFT calls `target_parameters`.
"""

from __future__ import annotations

import math
import time
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

import opwright as ow
from opwright import models
from opwright.models.families import parse_config

from .harness import Bench, Result, by_kernel
from .llamas import LR, Hybrid, Llama, Mixture, Trained, first_losses, has_units, our_step, reserved_gib, shape_of

PROMPT, NEW_TOKENS, RANK = 32, 128, 16
FLOORS = {"1B": 0.6, "8B": 0.45, "moe-7B": 0.6, "hybrid-2B": 0.6}
PROJECTIONS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
DELTA_PROJECTIONS = ["in_proj_qkv", "in_proj_z", "in_proj_b", "in_proj_a", "out_proj"]
STACKS = ["experts.gate_up_proj", "experts.down_proj"]


@dataclass(frozen=True)
class Measured:
    tokens: list[int]
    rates: dict[str, float]
    """Tokens a second, for each way of decoding."""
    trained: Trained


def _fill(bench: Bench, weights: Mapping[str, Any], upload: Callable[[Any], Any]) -> None:
    """Give either side's matrices the same random values, with little sent to the device.

    Each is a window on one repeating sequence, at a place that follows from its name. The period is a prime,
    so rows differ.
    """
    period = 1021 if bench.quick else 4_194_301
    matrices = {name: weight for name, weight in weights.items() if weight.ndim > 1 and "lora_B" not in name}
    repeats = max(math.prod(weight.shape) for weight in matrices.values()) // period + 2
    values = upload(np.random.default_rng(0).normal(0, 0.02, (1, period)).astype(np.float32))
    sequence = values.expand(repeats, period).contiguous().view(-1)
    for name, weight in matrices.items():
        start = zlib.crc32(name.encode()) % period // 8 * 8
        weight.copy_(sequence[start : start + math.prod(weight.shape)].view(*weight.shape))
        if "embed_tokens" in name and any(".experts." in other for other in matrices):
            weight.mul_(64)  # or attention makes the tokens alike, and they all choose the same few experts
    for name, weight in weights.items():
        if name.endswith(("A_log", "dt_bias")):  # each side draws its own
            weight.zero_()


def _own(weights: Mapping[str, Any], shape: Llama, adapter: bool) -> dict[str, Any]:
    """The base's weights or the adapter's, each once, under our names."""
    named = {name.removeprefix("base_model.model.").replace(".default", ""): w for name, w in weights.items()}
    return {n: w for n, w in named.items() if ("lora_" in n) == adapter and not (shape.tied and "lm_head" in n)}


def _prompt(shape: Llama) -> Any:
    return np.random.default_rng(0).integers(shape.vocabulary, size=(1, PROMPT))


def _ours(bench: Bench, shape: Llama, bfloat16: bool) -> Measured:
    dtype, profiled = ow.bfloat16 if bfloat16 else ow.float32, isinstance(shape, Mixture | Hybrid)
    model = models.CausalLM(parse_config(shape.config), dtype)  # its matrices have no values yet

    def fill(adapter: bool) -> None:
        _fill(bench, _own(model.state_dict(), shape, adapter), lambda array: ow.tensor(array).to(dtype))
        bench.free_memory()

    fill(adapter=False)
    ids, count = ow.tensor(_prompt(shape)), bench.size(NEW_TOKENS)
    ways = {
        "generate": lambda: model.generate(ids, count)[0, PROMPT:].tolist(),
        "stream": lambda: [token.item() for token in model.stream(ids, count)],
    }
    tokens = ways["generate"]()
    rates = {way: count / bench.seconds(decode) for way, decode in ways.items()}
    if profiled:
        by_kernel("16 tokens after a prompt of one", lambda: model.generate(ids[:, :1], 16))
    model.add_adapter(RANK)
    fill(adapter=True)
    step = our_step(model, shape, mixed=bfloat16)
    trained = Trained(first_losses(step, 1 if bfloat16 else 3), bench.seconds(step), reserved_gib())
    if profiled:
        by_kernel("a LoRA step", step)
    return Measured(tokens, rates, trained)


def _theirs(bench: Bench, shape: Llama, bfloat16: bool) -> Measured:
    import torch
    from peft import LoraConfig, get_peft_model

    from . import peers

    peak, dtype = peers.memory_meter(), torch.bfloat16 if bfloat16 else torch.float32
    model = peers.llama(shape.config, dtype).eval()

    def fill(adapter: bool) -> None:
        weights = _own(model.state_dict(), shape, adapter)
        _fill(bench, weights, lambda array: torch.from_numpy(array).to(peers.DEVICE, dtype))

    def decode(count: int) -> list[int]:
        return model.generate(ids, max_new_tokens=count, do_sample=False)[0, PROMPT:].tolist()

    fill(adapter=False)
    ids, count = torch.tensor(_prompt(shape), device=peers.DEVICE), bench.size(NEW_TOKENS)
    tokens = decode(count)
    start = time.perf_counter()  # once, since it takes seconds
    decode(count)
    rate = count / (time.perf_counter() - start)
    modules, stacks = (PROJECTIONS[:4], STACKS) if isinstance(shape, Mixture) else (PROJECTIONS, None)
    modules = [*modules, *DELTA_PROJECTIONS] if isinstance(shape, Hybrid) else modules
    settings = LoraConfig(r=RANK, lora_alpha=RANK, target_modules=modules, target_parameters=stacks)
    model = get_peft_model(model, settings).train()
    fill(adapter=True)
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    step = peers.training_step(trainable, peers.language_loss(model, shape.batch), LR, bfloat16)
    losses = first_losses(step, 1 if bfloat16 else 3)
    return Measured(tokens, {"generate": rate}, Trained(losses, peers.seconds(bench, step), peak()))


def run(bench: Bench, name: str) -> None:
    shape, bfloat16 = shape_of(name, bench.quick), name != "135M"
    kind = "bfloat16" if bfloat16 else "float32"
    peer = bench.peer(
        f"{name}, transformers and PEFT", lambda: _theirs(bench, shape, bfloat16)
    )  # first: both may not fit
    ours, theirs = _ours(bench, shape, bfloat16), peer and peer.trained
    count = len(ours.tokens)
    if peer and not bfloat16:  # transformers' bfloat16 activations break ties between tokens differently
        agreed = sum(a == b for a, b in zip(ours.tokens, peer.tokens, strict=True))
        bench.report(Result(f"{name}, tokens that agree", agreed, count, "tokens", agreed / count, 1, checks=True))
    for way, rate in ours.rates.items():
        work = f"{name} {way}, {count} tokens at batch 1, against transformers in {kind}"
        bench.amounts(work, rate, peer and peer.rates["generate"], "tokens/s")
    work, own = f"{name} LoRA step", ours.trained
    bench.losses(work, own.losses, theirs and theirs.losses, 1e-2 if bfloat16 else 1e-3)
    floor = FLOORS.get(name) if has_units() else None
    size = f"{shape.rows} x {shape.tokens} tokens"
    bench.times(f"{work}, {size}, against PEFT in {kind}", own.seconds, theirs and theirs.seconds, floor)
    bench.amounts(f"{work}, peak memory, as a share of PEFT's", own.gib, theirs and theirs.gib, "GiB")
