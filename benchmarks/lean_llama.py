"""The peer: a plain PyTorch Llama with merged projections, F.rms_norm and SDPA. Its parameters have our names."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch.nn import functional as F


def rotary_tables(tokens: int, depth: int, base: float, device: Any) -> tuple[torch.Tensor, torch.Tensor]:
    angles = torch.arange(tokens).double()[:, None] * base ** (-torch.arange(0, depth, 2).double() / depth)
    return angles.cos().float().to(device), angles.sin().float().to(device)


def rotate(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    a, b = x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, a * sin + b * cos], -1).to(x.dtype)


class LeanLlama(nn.Module):
    def __init__(self, config: Any, weights: dict[str, Any], tokens: int, device: Any) -> None:
        super().__init__()
        self.config = config
        self.weights = {name: nn.Parameter(torch.tensor(array, device=device)) for name, array in weights.items()}
        self.registered = nn.ParameterList(self.weights.values())
        self.cos, self.sin = rotary_tables(tokens, config.head_dim, config.layers[0].rope.theta, device)

    def loss(self, ids: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        config, weights = self.config, self.weights
        heads = [config.num_attention_heads, config.num_key_value_heads, config.num_key_value_heads]

        def norm(x: torch.Tensor, name: str) -> torch.Tensor:
            return F.rms_norm(x, x.shape[-1:], weights[f"model.{name}.weight"], config.norm_eps)

        def linear(x: torch.Tensor, name: str) -> torch.Tensor:
            return F.linear(x, weights[f"model.{name}.weight"])

        table = weights["model.embed_tokens.weight"]
        x = F.embedding(ids, table)
        for layer in (f"layers.{index}" for index in range(config.num_hidden_layers)):
            qkv = linear(norm(x, f"{layer}.input_layernorm"), f"{layer}.self_attn.qkv_proj")
            q, k, v = (part.transpose(1, 2) for part in qkv.unflatten(-1, (-1, config.head_dim)).split(heads, 2))
            q, k = rotate(q, self.cos, self.sin), rotate(k, self.cos, self.sin)
            if heads[0] != heads[1]:  # with enable_gqa, float32 would fall back to the slow math kernel
                k, v = (part.repeat_interleave(heads[0] // heads[1], 1) for part in (k, v))
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + linear(mixed.transpose(1, 2).flatten(2), f"{layer}.self_attn.o_proj")
            gate, up = linear(norm(x, f"{layer}.post_attention_layernorm"), f"{layer}.mlp.gate_up_proj").chunk(2, -1)
            x = x + linear(F.silu(gate) * up, f"{layer}.mlp.down_proj")
        logits = F.linear(norm(x, "norm"), weights.get("lm_head.weight", table))
        return F.cross_entropy(logits.flatten(0, 1), targets.flatten())
