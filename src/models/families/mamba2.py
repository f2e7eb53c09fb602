"""Mamba-2: each layer is one state-space block, with no attention, MLP or positions."""

from __future__ import annotations

import math
from dataclasses import dataclass

from opwright import nn
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.models import blocks, reading
from opwright.models.config import Config, Fields, Layer
from opwright.models.decoder import Decoder

_INFINITIES = {"Infinity": math.inf, "-Infinity": -math.inf}


@dataclass(frozen=True, kw_only=True)
class Mamba2Config(Config):
    """Its heads are the attention heads, and its groups the key and value heads."""

    state_size: int
    kernel_size: int
    conv_bias: bool
    dt_range: tuple[float, float]
    dt_floor: float
    dt_limit: tuple[float, float]
    rescale_residual: bool


def _limit(fields: Fields) -> tuple[float, float]:
    """transformers has written an infinity bare, and as `{"__float__": "Infinity"}`."""
    match fields.values.get("time_step_limit", [0.0, math.inf]):
        case [_, _] as given:
            low, high = (_INFINITIES.get(str(x.get("__float__"))) if isinstance(x, dict) else x for x in given)
            if isinstance(low, int | float) and isinstance(high, int | float) and low <= high:
                return low, high
    raise fields.fault("time_step_limit must be two numbers, in order", "time_step_limit")


class Mamba2(Decoder):
    config: Mamba2Config
    architecture = "Mamba2ForCausalLM"
    defaults = {"vocab_size": 32768, "hidden_size": 4096, "num_hidden_layers": 64, "num_heads": 128, "n_groups": 8}
    renamed = {
        "model.norm.": "model.norm_f.",
        "model.": "backbone.",
        "embed_tokens": "embeddings",
        "input_layernorm": "norm",
        ".ssm.": ".mixer.",
    }
    recurrent_name = "ssm"
    unadapted = ("out_proj",)

    @classmethod
    def read(cls, fields: Fields) -> Config:
        fields.choice("hidden_act", ("silu", "swish"), "silu")
        fields.only(rms_norm=True)
        width, heads, groups = (fields.count(name) for name in ("hidden_size", "num_heads", "n_groups"))
        head_dim, state_size = fields.count("head_dim", 64), fields.count("state_size", 128)
        if fields.amount("expand", 2) * width != heads * head_dim:
            names = "hidden_size", "expand", "num_heads", "head_dim"
            raise fields.fault("hidden_size * expand must equal num_heads * head_dim", *names)
        if heads % groups:
            raise fields.fault("n_groups must divide num_heads", "n_groups", "num_heads")
        dt_range = fields.amount("time_step_min", 0.001), fields.amount("time_step_max", 0.1)
        if dt_range[0] > dt_range[1]:
            raise fields.fault("time_step_min can be at most time_step_max", "time_step_min", "time_step_max")
        return Mamba2Config(
            model_type="mamba2",
            vocab_size=fields.count("vocab_size"),
            hidden_size=width,
            intermediate_size=heads * head_dim,
            num_attention_heads=heads,
            num_key_value_heads=groups,
            head_dim=head_dim,
            max_position_embeddings=2**31 - 1,
            layers=tuple(Layer(None, recurrent=True) for _ in reading.depth(fields)),
            activation="silu",
            norm_eps=fields.amount("layer_norm_epsilon", 1e-5),
            initializer_range=fields.amount("initializer_range", 0.1),
            tie_word_embeddings=fields.flag("tie_word_embeddings"),
            attention_dropout=0.0,
            given={},
            attention_bias=fields.flag("use_bias"),
            state_size=state_size,
            kernel_size=fields.count("conv_kernel", 4),
            conv_bias=fields.flag("use_conv_bias", True),
            dt_range=dt_range,
            dt_floor=fields.number("time_step_floor", 1e-4),
            dt_limit=_limit(fields),
            rescale_residual=fields.flag("rescale_prenorm_residual"),
        )

    def new_layer(self, index: int) -> nn.Module:
        config = self.config
        mixer = nn.Mamba2(
            config.hidden_size,
            config.num_attention_heads,
            config.head_dim,
            config.state_size,
            groups=config.num_key_value_heads,
            kernel_size=config.kernel_size,
            bias=config.attention_bias,
            conv_bias=config.conv_bias,
            eps=config.norm_eps,
            dt_range=config.dt_range,
            dt_floor=config.dt_floor,
            dt_limit=config.dt_limit,
        )
        return blocks.MixerLayer(mixer, self.new_norm(), name=self.recurrent_name)

    def initialise(self, name: str, matrix: Tensor) -> None:
        if not name.endswith(("conv1d.weight", "out_proj.weight")):
            return super().initialise(name, matrix)
        bound = matrix.shape[-1] ** -0.5
        if self.config.rescale_residual and name.endswith("out_proj.weight"):
            bound *= self.config.num_hidden_layers**-0.5
        ops.rand(matrix.shape, out=matrix).mul_(2 * bound).sub_(bound)
