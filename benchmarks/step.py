"""Whole training steps with AdamW, and the host's time for one tiny op."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

import opwright as ow
from opwright import models, optim

from .harness import DEVICE, Result, Scale, graphed, pair
from .lean_llama import LeanLlama

LR = 3e-4
CHECKED_STEPS = 3


def _config(
    layers: int, width: int, heads: int, kv_heads: int, mlp: int, vocabulary: int, tied: bool
) -> dict[str, Any]:
    return {
        "num_hidden_layers": layers,
        "hidden_size": width,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "intermediate_size": mlp,
        "vocab_size": vocabulary,
        "tie_word_embeddings": tied,
    }


MODELS = {
    "135M": (_config(30, 576, 9, 3, 1536, 49152, True), 8, 512),
    "small": (_config(4, 256, 4, 4, 768, 256, False), 16, 256),
    "tiny": (_config(1, 32, 2, 1, 48, 64, True), 2, 16),
}


def check_losses(who: str, step: Callable[[], Any], expected: list[float], tolerance: float = 1e-3) -> list[float]:
    """Take the first steps. Returns what the next contender must follow: `expected`, or else these losses."""
    losses = [float(step().item()) for _ in range(CHECKED_STEPS)]
    if expected and not np.allclose(losses, expected, rtol=0, atol=tolerance):
        raise SystemExit(f"{who}: the losses are {losses}, not {expected}, so nothing was timed")
    return expected or losses


class Race:
    """One model, with the same weights and batch for every contender."""

    def __init__(self, name: str, scale: Scale) -> None:
        config, batch, self._tokens = MODELS["tiny" if scale.quick else name]
        self._scale = scale
        self._batch = np.random.default_rng(0).integers(config["vocab_size"], size=(2, batch, self._tokens))
        ow.manual_seed(0)
        self._model = models.from_config(config)
        self._weights = {key: parameter.numpy() for key, parameter in self._model.named_parameters()}
        self._state = {key: tensor.numpy() for key, tensor in self._model.state_dict().items()}
        self._expected: list[float] = []

    def _check(self, who: str, step: Callable[[], Any], tolerance: float = 1e-3) -> None:
        self._expected = check_losses(who, step, self._expected, tolerance)

    def our_step(self, captured: bool) -> Callable[[], ow.Tensor]:
        model = self._model
        model.load_state_dict(self._state)
        optimizer = optim.AdamW(model.parameters(), lr=LR)
        ids, targets = map(ow.tensor, self._batch)

        def step(ids: ow.Tensor, targets: ow.Tensor) -> ow.Tensor:
            optimizer.zero_grad()
            loss = model.loss(ids, targets)
            loss.backward()
            optimizer.step()
            return loss

        call = ow.capture(step) if captured else step
        return lambda: call(ids, targets)

    def ours(self, captured: bool) -> tuple[float, float]:
        """Milliseconds a step, and the GiB that the pool reserved from the device."""
        self._model.zero_grad()
        gc.collect()
        ow.empty_cache()
        step = self.our_step(captured)
        self._check("opwright", step)
        return self._scale.ours(step) * 1e3, ow.memory_stats().reserved / 2**30

    def peer(self, graph: bool = False, bfloat16: bool = False, transformers: bool = False) -> tuple[float, float]:
        """Milliseconds a step, and the peak GiB that PyTorch's tensors took."""
        gc.collect()
        cuda = DEVICE == "cuda"
        if cuda:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()  # workspaces that earlier benchmarks left
        model, loss_of = self._transformers() if transformers else self._lean()
        optimizer = torch.optim.AdamW(model.parameters(), lr=LR, fused=True, capturable=graph and cuda)
        ids, targets = torch.tensor(self._batch, device=DEVICE)

        def step() -> torch.Tensor:
            optimizer.zero_grad()
            with torch.autocast(DEVICE, torch.bfloat16, enabled=bfloat16, cache_enabled=False):
                loss = loss_of(ids, targets)
            loss.backward()
            optimizer.step()
            return loss.detach()

        self._check("PyTorch", step, 5e-2 if bfloat16 else 1e-3)
        work = graphed(step) if graph else step
        return self._scale.peer(work) * 1e3, (torch.cuda.max_memory_allocated() - before) / 2**30 if cuda else float(
            "nan"
        )

    def _lean(self) -> tuple[torch.nn.Module, Callable[..., torch.Tensor]]:
        model = LeanLlama(self._model.config, self._weights, self._tokens, DEVICE)
        return model, model.loss

    def _transformers(self) -> tuple[torch.nn.Module, Callable[..., torch.Tensor]]:
        from transformers import LlamaConfig, LlamaForCausalLM

        with torch.device(DEVICE):
            model = LlamaForCausalLM(LlamaConfig(**self._model.config.given, use_cache=False))
        model.load_state_dict({key: torch.from_numpy(array) for key, array in self._state.items()})

        def loss(ids: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
            return torch.nn.functional.cross_entropy(model(ids).logits.flatten(0, 1), targets.flatten())

        return model, loss


def _race(name: str, scale: Scale, floors: dict[str, float]) -> Iterator[Result]:
    race = Race(name, scale)
    lean, lean_memory = race.peer()
    eager, (captured, memory) = race.ours(captured=False)[0], race.ours(captured=True)
    rows = [
        ("eager", eager, "lean eager", lean),
        ("captured", captured, "lean eager", lean),
        ("captured", captured, "lean CUDA graph", race.peer(graph=True)[0]),
        ("captured", captured, "transformers, eager", race.peer(transformers=True)[0]),
        ("captured", captured, "bfloat16 CUDA graph", race.peer(graph=True, bfloat16=True)[0]),
    ]
    for mode, ours, rival, theirs in rows:
        yield Result(
            f"{name} step, {mode}, against {rival}", ours, theirs, "ms", theirs / ours, floors.get(f"{mode} {rival}")
        )
    work = f"{name} step, peak memory, as a share of lean eager's"
    yield Result(work, memory, lean_memory, "GiB", memory / lean_memory, floors.get("memory"), at_most=True)


def _tiny_op(scale: Scale) -> Result:
    (a, peer_a), (b, peer_b) = pair(16, requires_grad=True), pair(16, requires_grad=True)
    times = scale.ours(lambda: a * b) * 1e6, scale.peer(lambda: peer_a * peer_b) * 1e6
    return Result(
        "a tiny op with autograd, as a multiple of PyTorch's time", *times, "us", times[0] / times[1], 2.5, True
    )


def run(scale: Scale) -> Iterator[Result]:
    yield _tiny_op(scale)
    yield from _race("small", scale, {"captured lean eager": 3.0})
    yield from _race("135M", scale, {"eager lean eager": 0.5, "captured lean CUDA graph": 0.8, "memory": 0.7})
