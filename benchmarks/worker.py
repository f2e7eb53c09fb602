"""Runs parts in a process of their own, since a lost device can end it."""

from __future__ import annotations

import importlib
from multiprocessing.connection import Connection

from .harness import Bench

MODEL_PARTS = {
    "step-small": ("step", "small"),
    "step-135M": ("step", "135M"),
    "resnet": ("resnet",),
    "lora-135M": ("lora", "135M"),
    "lora-1B": ("lora", "1B"),
    "lora-8B": ("lora", "8B"),
    "qlora-8B": ("qlora", "8B", "training"),
    "loading-8B": ("qlora", "8B", "loading"),
    "lora-hybrid-2B": ("lora", "hybrid-2B"),
    "lora-moe-7B": ("lora", "moe-7B"),
    "chats-135M": ("chats", "135M"),
}
"""Each is a module and its argument."""
KERNEL_PARTS = {
    name: (name,)
    for name in ("bandwidth", "gemm", "fused", "units", "attention", "convolution", "sequence", "lstm", "mamba")
}


def _setting(bench: Bench) -> str:
    import opwright as ow
    from opwright.runtime.device import current

    ours = current().adapter
    setting = f"opwright {ow.__version__} on {ours.description}, through {ours.runtime}"
    if not bench.peers:
        return setting
    import torch

    theirs = torch.cuda.get_device_name() if torch.cuda.is_available() else "the CPU"
    if ours.name != theirs and not bench.quick:
        raise SystemExit(f"opwright is on {ours.name} and PyTorch on {theirs}; both must be on one GPU")
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.manual_seed(0)
    return f"{setting}; PyTorch {torch.__version__} on {theirs}; float32 with TF32 off, unless bfloat16 is named"


def serve(parts: list[str], quick: bool, peers: bool, connection: Connection) -> None:
    bench = Bench(quick, peers, connection.send)
    connection.send({"setting": _setting(bench)})
    for part in parts:
        connection.send(part)
        module, *arguments = (MODEL_PARTS | KERNEL_PARTS)[part]
        with bench.trying(part):
            bench.free_memory()
            importlib.import_module(f"{__package__}.{module}").run(bench, *arguments)
        if bench.failed:  # the device may be in any state, so the other parts get a new process
            return
