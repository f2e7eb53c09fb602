"""Decoding against transformers' `generate`, and a LoRA step against PEFT, on SmolLM2-135M's shape."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

import opwright as ow
from opwright import models, optim

from .harness import DEVICE, Result, Scale
from .step import LR, MODELS, check_losses

PROMPT, NEW_TOKENS, RANK = 32, 128, 16


def _decoding(scale: Scale, model: models.CausalLM, peer: Any) -> Iterator[Result]:
    prompt, count = np.random.default_rng(0).integers(model.config.vocab_size, size=(1, PROMPT)), scale.size(NEW_TOKENS)
    ids, peer_ids = ow.tensor(prompt), torch.tensor(prompt, device=DEVICE)
    ways = {
        "generate": lambda: model.generate(ids, count)[0, PROMPT:].tolist(),
        "stream": lambda: [token.item() for token in model.stream(ids, count)],
    }

    def theirs() -> list[int]:
        return peer.generate(peer_ids, max_new_tokens=count, do_sample=False)[0, PROMPT:].tolist()

    expected = theirs()
    if any(ours() != expected for ours in ways.values()):
        raise SystemExit("decoding: opwright and transformers give different tokens, so nothing was timed")
    peer_rate = count / scale.long(theirs)
    for name, ours in ways.items():
        rate = count / scale.long(ours)
        work = f"{name}, {count} tokens at batch 1, against transformers"
        yield Result(work, rate, peer_rate, "tokens/s", rate / peer_rate, 8)


def _lora(scale: Scale, model: models.CausalLM, base: Any, folder: str, shape: tuple[int, int]) -> Result:
    from peft import PeftModel

    model.add_adapter(RANK)
    model.save_adapter(folder)
    peer = PeftModel.from_pretrained(base, folder, is_trainable=True)
    optimizer = optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=LR)
    peer_optimizer = torch.optim.AdamW([p for p in peer.parameters() if p.requires_grad], lr=LR, fused=True)
    batch = np.random.default_rng(0).integers(model.config.vocab_size, size=(2, *shape))
    (ids, targets), (peer_ids, peer_targets) = map(ow.tensor, batch), torch.tensor(batch, device=DEVICE)

    @ow.capture
    def ours() -> ow.Tensor:
        optimizer.zero_grad()
        loss = model.loss(ids, targets)
        loss.backward()
        optimizer.step()
        return loss

    def theirs() -> torch.Tensor:
        peer_optimizer.zero_grad()
        logits = peer(peer_ids, use_cache=False).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), peer_targets.flatten())
        loss.backward()
        peer_optimizer.step()
        return loss.detach()

    check_losses("PEFT", theirs, check_losses("opwright", ours, []))
    times = 1e3 * scale.ours(ours), 1e3 * scale.peer(theirs)
    return Result(
        f"LoRA step of rank {RANK}, {shape[0]} x {shape[1]} tokens, against PEFT", *times, "ms", times[1] / times[0]
    )


def run(scale: Scale) -> Iterator[Result]:
    from transformers import AutoModelForCausalLM

    config, *shape = MODELS["tiny" if scale.quick else "135M"]
    ow.manual_seed(0)
    model = models.from_config(config)
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        peer = AutoModelForCausalLM.from_pretrained(folder).to(DEVICE)
        yield from _decoding(scale, model, peer)
        yield _lora(scale, model, peer, folder, (shape[0], shape[1]))
