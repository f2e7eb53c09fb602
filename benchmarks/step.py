"""Whole training steps with AdamW, and the host's time for one tiny op."""

from __future__ import annotations

import functools

import opwright as ow
from opwright import models, ops

from .harness import Bench
from .llamas import LR, Trained, first_losses, has_units, our_step, reserved_gib, shape_of

CHECKED_STEPS = 3
RIVALS = {
    "lean eager": {},
    "lean CUDA graph": {"graph": True},
    "transformers, eager": {"transformers": True},
    "bfloat16 CUDA graph": {"graph": True, "bfloat16": True},
}


class Race:
    """One model, with the same weights and batch for every contender."""

    def __init__(self, bench: Bench, name: str) -> None:
        self._bench, self._shape = bench, shape_of(name, bench.quick)
        ow.manual_seed(0)
        self._model = models.from_config(self._shape.config)
        self._weights = {key: parameter.numpy() for key, parameter in self._model.named_parameters()}
        self._state = {key: tensor.numpy() for key, tensor in self._model.state_dict().items()}

    def ours(self, captured: bool, mixed: bool = False) -> Trained:
        self._model.zero_grad()
        self._model.load_state_dict(self._state)
        self._bench.free_memory()
        step = our_step(self._model, self._shape, captured, mixed)
        return Trained(first_losses(step, CHECKED_STEPS), self._bench.seconds(step), reserved_gib())

    def peer(self, graph: bool = False, bfloat16: bool = False, transformers: bool = False) -> Trained:
        import torch

        from . import peers
        from .lean_llama import LeanLlama

        shape, peak = self._shape, peers.memory_meter()
        if transformers:
            model = peers.llama(shape.config)
            model.load_state_dict({key: torch.from_numpy(array) for key, array in self._state.items()})
            loss = peers.language_loss(model, shape.batch)
        else:
            model = LeanLlama(self._model.config, self._weights, shape.tokens, peers.DEVICE)
            loss = functools.partial(model.loss, *torch.tensor(shape.batch, device=peers.DEVICE))
        step = peers.training_step(model.parameters(), loss, LR, bfloat16, graph)
        losses = first_losses(step, CHECKED_STEPS)
        return Trained(losses, peers.seconds(self._bench, peers.graphed(step) if graph else step), peak())


def _tiny_op(bench: Bench) -> None:
    def theirs() -> float:
        import torch

        from . import peers

        x = torch.ones(16, device=peers.DEVICE, requires_grad=True)
        return 1e6 * peers.seconds(bench, lambda: x * x)

    x, work = ops.ones(16).requires_grad_(), "a tiny op with autograd, as a multiple of PyTorch's time"
    bench.amounts(work, 1e6 * bench.seconds(lambda: x * x), bench.peer(work, theirs), "us")


def run(bench: Bench, name: str) -> None:
    if name == "small":
        _tiny_op(bench)
    race = Race(bench, name)
    ours = {"eager": race.ours(captured=False), "captured": race.ours(captured=True)}
    for mode, own in ours.items():
        bench.times(f"{name} step, {mode}", own.seconds, None)
    captured, floored = ours["captured"], name == "135M"  # the small step's time is largely the host's
    bench.losses(f"{name}, captured beside eager", captured.losses, ours["eager"].losses, 0)
    if has_units():
        mixed = ours["mixed"] = race.ours(captured=True, mixed=True)
        bench.losses(f"{name}, mixed beside float32", mixed.losses, captured.losses, 1e-2)
        bench.times(f"{name} step, mixed, beside float32", mixed.seconds, captured.seconds, 1.8 if floored else None)
        bench.amounts(f"{name} step, mixed, peak memory beside float32", mixed.gib, captured.gib, "GiB")
    rivals = {
        who: bench.peer(f"{name} step, {who}", functools.partial(race.peer, **how)) for who, how in RIVALS.items()
    }
    for who, rival in rivals.items():
        if rival is not None:
            bench.losses(f"{name}, beside {who}", captured.losses, rival.losses, 5e-2 if "bfloat16" in who else 1e-3)
            for mode in ours if who == "lean eager" else ["captured"]:
                floor = 0.8 if floored and who == "lean CUDA graph" else None
                bench.times(f"{name} step, {mode}, against {who}", ours[mode].seconds, rival.seconds, floor)
    lean, work = rivals["lean eager"], f"{name} step, peak memory, as a share of lean eager's"
    bench.amounts(work, captured.gib, lean and lean.gib, "GiB", 0.7 if floored else None)
