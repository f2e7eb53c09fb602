"""PyTorch's side: its timing, and comparing its results with ours."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

import opwright as ow

from .harness import Bench

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_REPEATS = 8


def seconds(bench: Bench, work: Callable[[], object]) -> float:
    return bench.seconds(work, torch.cuda.synchronize if DEVICE == "cuda" else lambda: None)


def replayed(bench: Bench, ours: Callable[[], object], peer: Callable[[], object]) -> tuple[float, float]:
    """Seconds a call on each side without its Python: as a replay, and as a CUDA graph, of several calls."""
    captured = ow.capture(lambda: _repeat(ours))
    captured()
    return bench.seconds(captured) / _REPEATS, seconds(bench, graphed(lambda: _repeat(peer))) / _REPEATS


def _repeat(work: Callable[[], object]) -> None:
    for _ in range(_REPEATS):
        work()


def memory_meter() -> Callable[[], float]:
    """Returns a reader of the peak GiB that PyTorch's tensors have taken since now. It gives 0 on the CPU."""
    if DEVICE != "cuda":
        return float
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()  # workspaces that earlier benchmarks left
    return lambda: (torch.cuda.max_memory_allocated() - before) / 2**30


def llama(config: dict[str, Any], dtype: torch.dtype = torch.float32) -> Any:
    """transformers' model, made on the device."""
    from transformers import AutoConfig, AutoModelForCausalLM

    settings = AutoConfig.for_model(**{"model_type": "llama", **config}, bos_token_id=None, eos_token_id=None)
    with torch.device(DEVICE):
        return AutoModelForCausalLM.from_config(settings, dtype=dtype)


def training_step(
    parameters: Any, loss_of: Callable[[], torch.Tensor], lr: float, bfloat16: bool, graph: bool = False
) -> Callable[[], torch.Tensor]:
    optimizer = torch.optim.AdamW(parameters, lr=lr, fused=True, capturable=graph and DEVICE == "cuda")

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        with torch.autocast(DEVICE, torch.bfloat16, enabled=bfloat16, cache_enabled=not graph):
            loss = loss_of()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def language_loss(model: Any, batch: Any) -> Callable[[], torch.Tensor]:
    ids, targets = torch.tensor(batch, device=DEVICE)
    entropy = torch.nn.functional.cross_entropy
    return lambda: entropy(model(ids, use_cache=False).logits.flatten(0, 1).float(), targets.flatten())


def passes(
    what: str, ours: Callable[..., ow.Tensor], peer: Callable[..., torch.Tensor], values: Sequence[torch.Tensor]
) -> tuple[Callable[[], object], Callable[[], object]]:
    """Forward plus backward on each side, once their results and gradients have agreed."""
    leaves = [ow.tensor(x.cpu().numpy(), requires_grad=True) for x in values]
    peer_leaves = [x.detach().requires_grad_() for x in values]
    upstream, peer_upstream = pair(*ours(*leaves).shape)

    def our_pass() -> tuple[ow.Tensor, ...]:
        for leaf in leaves:
            leaf.grad = None
        result = ours(*leaves)
        result.backward(upstream)
        return result, *(leaf.grad for leaf in leaves)

    def peer_pass() -> tuple[torch.Tensor, ...]:
        result = peer(*peer_leaves)
        return result.detach(), *torch.autograd.grad(result, peer_leaves, peer_upstream)

    for found, expected in zip(our_pass(), peer_pass(), strict=True):
        agree(what, found, expected)
    return our_pass, peer_pass


def graphed(work: Callable[[], object]) -> Callable[[], object]:
    """The work as a CUDA graph. It runs once first, off the main stream, as PyTorch asks."""
    if DEVICE != "cuda":
        return work
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph.replay


def pair(*shape: int, requires_grad: bool = False) -> tuple[ow.Tensor, torch.Tensor]:
    """The same random values on both sides."""
    theirs = torch.randn(shape, device=DEVICE)
    return ow.tensor(theirs.cpu().numpy(), requires_grad=requires_grad), theirs.requires_grad_(requires_grad)


def agree(what: str, ours: ow.Tensor, theirs: Any, tolerance: float = 1e-4) -> None:
    """Stop unless the results are the same, relative to the norm of the peer's."""
    expected = theirs.detach().float()
    error = float((torch.from_numpy(ours.numpy()).to(DEVICE) - expected).norm() / expected.norm())
    if not (math.isfinite(error) and error <= tolerance):
        raise ValueError(f"{what}: opwright and PyTorch differ by {error:.2e}, so nothing was timed")
