"""The parts of a Hugging Face config that many families share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from opwright.models.config import FULL, SLIDING, Config, Fields, Layer, Mixture

_GATES = {"silu": "silu", "swish": "silu", "gelu_pytorch_tanh": "gelu_tanh", "gelu_new": "gelu_tanh"}
_MOST_LAYERS = 4096


def depth(fields: Fields, name: str = "num_hidden_layers") -> range:
    if fields.count(name) > _MOST_LAYERS:
        raise fields.fault(f"{name} can be at most {_MOST_LAYERS}", name)
    return range(fields.count(name))


def layer_types(fields: Fields, is_full: Callable[[int], bool], other: str = SLIDING) -> Sequence[str]:
    """Each layer's kind: FULL or the other. `is_full` decides it for a config that does not list them."""
    kinds = fields.values.get("layer_types")
    if kinds is None:
        return [FULL if is_full(index) else other for index in depth(fields)]
    if not isinstance(kinds, list) or len(kinds) != len(depth(fields)) or any(x not in (FULL, other) for x in kinds):
        raise fields.fault(f"layer_types must give {FULL} or {other} for each layer", "layer_types")
    return kinds


def window(fields: Fields, kind: str) -> int | None:
    return fields.count("sliding_window") if kind == SLIDING else None


def mixture(fields: Fields, k: str = "num_experts_per_tok", hidden: str = "moe_intermediate_size") -> Mixture:
    count = "num_local_experts" if "num_local_experts" in fields.values else "num_experts"
    if fields.count(k) > fields.count(count):
        raise fields.fault(f"{k} can be at most {count}", k, count)
    balancing = fields.number("router_aux_loss_coef", 0.001) * fields.flag("output_router_logits")
    return Mixture(fields.count(count), fields.count(k), fields.count(hidden), balancing=balancing)


def llama_like(fields: Fields, layers: Iterable[Layer], activation: str = "hidden_act", capped: bool = False) -> Config:
    """The settings that have Llama's names, and with `capped`, Gemma's soft caps."""
    fields.only(rope_interleaved=False)
    if not capped:
        fields.only(attn_logit_softcapping=None, final_logit_softcapping=None)
    width, heads, vocabulary = (fields.count(name) for name in ("hidden_size", "num_attention_heads", "vocab_size"))
    if "head_dim" not in fields.values and width % heads:
        raise fields.fault("num_attention_heads must divide hidden_size", "hidden_size", "num_attention_heads")
    kv_heads, head_dim = fields.count("num_key_value_heads", heads), fields.count("head_dim", width // heads)
    if heads % kv_heads:
        message = "num_key_value_heads must divide num_attention_heads"
        raise fields.fault(message, "num_key_value_heads", "num_attention_heads")
    if head_dim % 2:
        raise fields.fault(f"head_dim must be even, and is {head_dim}")
    padding = fields.values.get("pad_token_id")
    if padding is not None and not (type(padding) is int and -vocabulary <= padding < vocabulary):
        raise fields.fault("pad_token_id must be a token", "pad_token_id", "vocab_size")
    return Config(
        model_type=fields.values["model_type"],
        vocab_size=vocabulary,
        hidden_size=width,
        intermediate_size=fields.count("intermediate_size"),
        num_attention_heads=heads,
        num_key_value_heads=kv_heads,
        head_dim=head_dim,
        max_position_embeddings=fields.count("max_position_embeddings"),
        layers=tuple(layers),
        activation=_GATES[fields.choice(activation, tuple(_GATES), "silu")],
        norm_eps=fields.amount("rms_norm_eps", 1e-6),
        initializer_range=fields.amount("initializer_range", 0.02),
        tie_word_embeddings=fields.flag("tie_word_embeddings"),
        attention_dropout=fields.share("attention_dropout"),
        given={"num_key_value_heads": kv_heads},
        padding_idx=padding,
        attention_bias=fields.flag("attention_bias"),
        out_bias=fields.flag("attention_bias"),
        attention_softcap=fields.optional("attn_logit_softcapping"),
        logit_softcap=fields.optional("final_logit_softcapping"),
    )
