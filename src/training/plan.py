"""How large a model to train, and for how long, on each kind of adapter."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from opwright.runtime.device import Device


@dataclass(frozen=True)
class Plan:
    layers: int
    width: int
    heads: int
    batch_size: int
    seq_len: int
    steps: int
    lr: float
    sample_bytes: int

    def config(self) -> dict[str, Any]:
        return {
            "model_type": "llama",
            "vocab_size": 256,
            "hidden_size": self.width,
            "intermediate_size": 3 * self.width,
            "num_hidden_layers": self.layers,
            "num_attention_heads": self.heads,
            "max_position_embeddings": self.seq_len,
            "rms_norm_eps": 1e-5,
        }


def default_plan(device: Device) -> Plan:
    if device.facts.software:
        return Plan(layers=2, width=48, heads=3, batch_size=16, seq_len=32, steps=300, lr=4e-3, sample_bytes=200)
    if device.adapter.kind == "DiscreteGPU":
        return Plan(layers=4, width=256, heads=4, batch_size=16, seq_len=256, steps=600, lr=2e-3, sample_bytes=500)
    return Plan(layers=4, width=128, heads=2, batch_size=16, seq_len=128, steps=1000, lr=3e-3, sample_bytes=400)
