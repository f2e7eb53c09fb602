"""The Llama decoder. Its state dict has the names that Hugging Face checkpoints use."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from opwright import nn
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.models import saving
from opwright.models.config import Config
from opwright.runtime import check
from opwright.runtime.autograd import no_grad


class DecoderLayer(nn.Module):
    def __init__(self, config: Config) -> None:
        width = config.hidden_size
        self.self_attn = nn.Attention(
            width,
            config.num_attention_heads,
            config.num_key_value_heads,
            config.head_dim,
            theta_base=config.rope_theta,
            bias=config.attention_bias,
        )
        self.mlp = nn.GatedMLP(width, config.intermediate_size, activation=config.activation, bias=config.mlp_bias)
        self.input_layernorm = nn.RMSNorm(width, config.rms_norm_eps)
        self.post_attention_layernorm = nn.RMSNorm(width, config.rms_norm_eps)

    def forward(self, x: Tensor) -> Tensor:
        x = self.self_attn(self.input_layernorm(x), residual=x)
        result: Tensor = self.mlp(self.post_attention_layernorm(x), residual=x)
        return result


class Decoder(nn.Module):
    def __init__(self, config: Config) -> None:
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size, config.pad_token_id)
        self.layers = nn.ModuleList(DecoderLayer(config) for _ in range(config.num_hidden_layers))
        self.norm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)

    def forward(self, ids: Tensor) -> Tensor:
        check.tensor("model", "ids", ids, check.INT32, rank=2)
        x = self.embed_tokens(ids)
        for layer in self.layers:
            x = layer(x)
        result: Tensor = self.norm(x)
        return result


class CausalLM(nn.Module):
    """A decoder with a head that predicts the next token. `models.from_config` makes one."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.model = Decoder(config)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        if config.tie_word_embeddings:
            self.lm_head.weight = self.model.embed_tokens.weight
        with no_grad():
            for name, parameter in self.named_parameters():
                if parameter.ndim == 2:
                    ops.randn(parameter.shape, out=parameter).mul_(config.initializer_range)
                elif name.endswith("bias"):
                    parameter.zero_()
            if config.pad_token_id is not None:
                self.model.embed_tokens.weight[config.pad_token_id] = 0

    def forward(self, ids: Tensor) -> Tensor:
        """Logits `[batch, tokens, vocab]` for int32 `ids` of `[batch, tokens]`."""
        logits: Tensor = self.lm_head(self.model(ids))
        return logits

    def loss(self, ids: Tensor, targets: Tensor) -> Tensor:
        """The mean cross entropy of `targets`, which are already shifted. Targets of -100 are ignored."""
        return ops.linear_cross_entropy(self.model(ids), self.lm_head.weight, targets, linear_bias=self.lm_head.bias)

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Write config.json and model.safetensors, which transformers loads."""
        weights = self.state_dict()
        if self.config.tie_word_embeddings:
            del weights["lm_head.weight"]
        saving.save(Path(folder), self.config, weights)

    def generate(
        self,
        ids: Tensor,
        max_new_tokens: int = 32,
        temperature: float = 0.0,
        *,
        top_k: int = 0,
        top_p: float = 1.0,
        repetition_penalty: float = 1.0,
        suppress: Sequence[int] = (),
    ) -> Tensor:
        """Return each prompt with its continuation. The settings are those of `ops.sample`.

        There is no cache: each token runs the model over the last `max_position_embeddings` tokens.
        """
        check.tensor("generate", "ids", ids, check.INT32, rank=2)
        if check.integer("generate", "max_new_tokens", max_new_tokens) < 0 or not ids.shape[1]:
            message = "the prompt needs a token, and max_new_tokens cannot be negative"
            raise check.failure("generate", message, ids=ids, max_new_tokens=max_new_tokens)
        batch, given = ids.shape
        tokens = ops.cat([ids, ops.zeros(batch, max_new_tokens, dtype=ids.dtype)], 1)
        with no_grad():
            for end in range(given, given + max_new_tokens):
                hidden = self.model(tokens[:, max(0, end - self.config.max_position_embeddings) : end])
                tokens[:, end] = ops.sample(
                    self.lm_head(hidden[:, -1]),
                    temperature=temperature,
                    top_k=top_k,
                    top_p=top_p,
                    repetition_penalty=repetition_penalty,
                    previous=None if repetition_penalty == 1 else tokens[:, :end],
                    suppress=suppress,
                )
        return tokens
