"""GPT-2: learned positions, layer norms, and an MLP with no gate."""

from __future__ import annotations

from collections.abc import Sequence

from opwright import nn
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.models import blocks, reading
from opwright.models.config import Config, Fields, Layer
from opwright.models.decoder import Decoder
from opwright.runtime.calls import check
from opwright.runtime.dtypes import float32

_ACTIVATIONS = {"gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh", "gelu": "gelu", "relu": "relu"}
_ALIASES = {
    "n_embd": "hidden_size",
    "n_head": "num_attention_heads",
    "n_layer": "num_hidden_layers",
    "n_positions": "max_position_embeddings",
}


class GPT2(Decoder):
    architecture = "GPT2LMHeadModel"
    defaults = {
        **{"vocab_size": 50257, "n_positions": 1024, "n_embd": 768, "n_layer": 12, "n_head": 12},
        "tie_word_embeddings": True,
    }
    renamed = {
        "model.": "transformer.",
        "embed_tokens": "wte",
        "embed_positions": "wpe",
        ".layers.": ".h.",
        ".norm.": ".ln_f.",
        "input_layernorm": "ln_1",
        "post_attention_layernorm": "ln_2",
        "self_attn": "attn",
        "o_proj": "c_proj",
        "up_proj": "c_fc",
        "down_proj": "c_proj",
    }
    transposed = True

    @classmethod
    def read(cls, fields: Fields) -> Config:
        fields.only(add_cross_attention=False)
        for own, common in _ALIASES.items():
            fields.values[own] = fields.values.get(common, fields.values.get(own))
        width, heads = fields.count("n_embd"), fields.count("n_head")
        if width % heads:
            raise fields.fault("n_head must divide n_embd", "n_embd", "n_head")
        scale = (width // heads) ** -0.5 if fields.flag("scale_attn_weights", True) else 1.0
        by_layer = fields.flag("scale_attn_by_inverse_layer_idx")
        return Config(
            model_type="gpt2",
            vocab_size=fields.count("vocab_size"),
            hidden_size=width,
            intermediate_size=fields.count("n_inner", 4 * width),
            num_attention_heads=heads,
            num_key_value_heads=heads,
            head_dim=width // heads,
            max_position_embeddings=fields.count("n_positions"),
            layers=tuple(Layer(None, None, scale / (1 + i * by_layer)) for i in reading.depth(fields, "n_layer")),
            activation=_ACTIVATIONS[fields.choice("activation_function", tuple(_ACTIVATIONS), "gelu_new")],
            norm_eps=fields.amount("layer_norm_epsilon", 1e-5),
            initializer_range=fields.amount("initializer_range", 0.02),
            tie_word_embeddings=fields.flag("tie_word_embeddings"),
            attention_dropout=fields.share("attn_pdrop", 0.1),
            given={},
            attention_bias=True,
            out_bias=True,
            mlp_bias=True,
            embedding_dropout=fields.share("embd_pdrop", 0.1),
            residual_dropout=fields.share("resid_pdrop", 0.1),
        )

    def add_embeddings(self) -> None:
        super().add_embeddings()
        self.embed_positions = nn.Embedding(self.config.max_position_embeddings, self.config.hidden_size)

    def new_norm(self) -> nn.Module:
        return nn.LayerNorm(self.config.hidden_size, self.config.norm_eps)

    def new_mixer(self, index: int) -> nn.Module:
        attention = blocks.attention(self.config, index)
        attention.qkv_proj.parts = {"c_attn": 3 * self.config.hidden_size}
        return attention

    def new_mlp(self, index: int) -> nn.Module:
        config = self.config
        return blocks.MLP(config.hidden_size, config.intermediate_size, activation=config.activation, bias=True)

    def initialise(self, name: str, matrix: Tensor) -> None:
        super().initialise(name, matrix)
        if name.endswith(("o_proj.weight", "down_proj.weight")):
            matrix.mul_((2 * self.config.num_hidden_layers) ** -0.5)

    def embed(self, ids: Tensor, caches: Sequence[blocks.Cache] | None, examples: Tensor | None) -> Tensor:
        tokens, most = ids.shape[1], self.config.max_position_embeddings
        if tokens > most and examples is None:
            message = "there are more tokens than the model has positions"
            raise check.failure("model", message, tokens=tokens, n_positions=most)
        x, cache = super().embed(ids, caches, examples), caches[0] if caches else None
        if examples is not None:
            positions = ops.example_spans(examples)[1]
        else:
            positions = cache.positions(tokens) if isinstance(cache, nn.PagedCache) else ops.arange(tokens)
        x = x + self.embed_positions(positions, dtype=float32)
        return ops.dropout(x, self.config.embedding_dropout, self.training)
