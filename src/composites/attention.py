"""Brings attention's operands to the four dimensions that its kernels take, and its gradients back."""

from __future__ import annotations

import math
from collections.abc import Sequence

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.plans import units
from opwright.runtime.v1 import Dynamic, device


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    leading: tuple[int, ...],
    scale: float,
    window: int,
    softcap: float,
    dropout_p: float,
    sinks: Tensor | None,
    examples: Tensor | None,
) -> Tensor:
    def attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, spans: Tensor | None) -> Tensor:
        facts, (*_, queries, depth) = device(), q.shape
        plain = facts.matrix and mask is None and not dropout_p and depth == v.shape[3]
        if plain and units.suit_attention(queries, k.shape[2], depth, facts):
            return ops.mixed_attention(q, k, v, scale, window, spans, sinks, softcap)
        return ops.attention(q, k, v, scale, window, mask, spans, sinks, softcap, dropout_p)

    alike = mask is None and sinks is None and examples is None and query.shape[:-2] == key.shape[:-2]
    if alike and all(x.is_contiguous() for x in (query, key, value)):
        # With each head as a batch of its own, nothing has to be transposed, here or in the gradients.
        q, k, v = (ops.view(x, (math.prod(leading), 1, *x.shape[-2:])) for x in (query, key, value))
        return ops.view(attention(q, k, v, None, None), (*query.shape[:-1], value.shape[-1]))
    batch, heads = leading[:-1], math.prod(leading[-1:])

    def four(tensor: Tensor, count: int, inner: tuple[int, ...]) -> Tensor:
        whole, folded = (*batch, count, *inner), (math.prod(batch), count, *inner)
        tensor = tensor if tensor.shape == whole else ops.expand(tensor, whole)
        return tensor if whole == folded else ops.reshape(tensor, folded)

    key_heads = math.prod(key.shape[-3:-2])
    if not heads:  # no query head reads a key, but the kernels want one to divide by
        key, value, key_heads = ops.sum(key, -3, True), ops.sum(value, -3, True), 1
    result = attention(
        four(query, heads, query.shape[-2:]),
        four(key, key_heads, key.shape[-2:]),
        four(value, key_heads, value.shape[-2:]),
        None if mask is None else four(mask, heads, (query.shape[-2], key.shape[-2])),
        None if examples is None else ops.example_spans(four(examples, query.shape[-2], ()))[0],
    ).transpose(1, 2)
    if query.is_contiguous():  # otherwise its tokens probably come before its heads, as the result's do
        result = ops.contiguous(result)
    return result if len(leading) == 2 else ops.reshape(result, (*leading, *result.shape[2:]))


def gradients(
    grad: Tensor,
    summaries: Tensor,
    operands: Sequence[Tensor],
    mask: Tensor | None,
    spans: Tensor | None,
    sinks: Tensor | None,
    scale: float,
    window: int,
    softcap: float,
    dropout_p: float,
    seed: int | Dynamic[int],
    mask_needs_grad: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None]:
    query, key, value = operands
    of_query, of_key, of_value, of_mask = ops.attention_backward(
        grad, summaries, query, key, value, scale, window, mask_needs_grad, mask, spans, softcap, dropout_p, seed
    )
    of_key, of_value = (summed_over_sharing(each, key.shape[1]) for each in (of_key, of_value))
    return of_query.transpose(1, 2), of_key, of_value, of_mask, sink_gradient(sinks, summaries)


def sink_gradient(sinks: Tensor | None, summaries: Tensor) -> Tensor | None:
    """A sink is a key whose value is zero: its score's gradient is minus its weight times the summary's dot product."""
    if sinks is None:
        return None
    peak, normaliser, product = (summaries[..., index] for index in range(3))
    return -ops.sum(ops.exp(sinks - peak) * normaliser * product, (0, 1))


def summed_over_sharing(each: Tensor, key_heads: int) -> Tensor:
    """A key's or value's gradient, from that of each query head, with its heads before its tokens."""
    batch, keys, heads, depth = each.shape
    if heads != key_heads:
        each = ops.sum(ops.view(each, (batch, keys, key_heads, heads // key_heads, depth)), 3)
    return each.transpose(1, 2)
