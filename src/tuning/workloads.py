"""The calls whose plans are timed."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import opwright as ow
from opwright import ops
from opwright.runtime.device.stream import BYTE_WORK
from opwright.verify import cases
from opwright.verify.subject import Subject

Call = Callable[[], Sequence[ow.Tensor]]


@dataclass(frozen=True)
class Workload:
    name: str
    prepare: Callable[[], Call]
    """Makes the inputs. The call gives the same results each time."""
    autocast: bool = False
    work: int = 0
    """About that of its largest launch, in floating-point operations."""


class _Model(NamedTuple):
    width: int
    heads: int
    kv_heads: int
    mlp: int
    rows: int
    tokens: int
    vocabulary: int = 0  # 0 where its products are so large that any plan fills a GPU


# Small models come first: their products leave cores idle, so the plan matters most, and they show what is too slow.
_MODELS = (
    _Model(256, 4, 4, 768, 16, 256),
    _Model(576, 9, 3, 1536, 8, 512, 49152),
    _Model(896, 14, 2, 4864, 2, 512),
    _Model(2048, 32, 8, 8192, 2, 1024),
    _Model(4096, 32, 8, 14336, 1, 1024),
)
_LORA_RANK = 16


def of_models(units: bool) -> Iterator[Workload]:
    """The products, attention and row ops of training steps, forward and backward, the most valuable first."""
    modes = [False, True][: 1 + units]
    yield from (_linear(256, 128, 128, mode) for mode in modes)
    for width, heads, kv_heads, mlp, rows, tokens, vocabulary in _MODELS:
        depth, count = width // heads, rows * tokens
        layers = [(width, width), (width, width + 2 * kv_heads * depth), (mlp, width), (width, 2 * mlp)]
        for mode in modes:
            yield from (_linear(count, *layer, mode) for layer in layers)
            if vocabulary:
                shapes = [(count, width), (vocabulary, width)]
                yield _trained("linear_cross_entropy", _head, shapes, 2 * count * width * vocabulary, mode)
            elif width > 576:
                yield from (_linear(count, *layer, mode) for layer in [(width, _LORA_RANK), (_LORA_RANK, width)])
            heads_shapes = [(rows, n, tokens, depth) for n in (heads, kv_heads, kv_heads)]
            yield _trained("attention", _attention, heads_shapes, 4 * count * tokens * width, mode)
        moved = 12 * BYTE_WORK * count * width
        yield _trained("rms_norm", _norm(ops.rms_norm), [(count, width), (width,)], moved)
        yield _trained("layer_norm", _norm(ops.layer_norm), [(count, width), (width,)], moved)
        yield _trained("softmax", lambda x: ops.softmax(x, -1), [(count, width)], moved)


def _linear(rows: int, inputs: int, outputs: int, autocast: bool) -> Workload:
    return _trained("linear", ops.linear, [(rows, inputs), (outputs, inputs)], 2 * rows * inputs * outputs, autocast)


def _head(x: ow.Tensor, weight: ow.Tensor) -> ow.Tensor:
    return ops.linear_cross_entropy(x, weight * (1 / math.sqrt(x.shape[1])), ops.arange(len(x)))


def _attention(query: ow.Tensor, key: ow.Tensor, value: ow.Tensor) -> ow.Tensor:
    return ops.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)


def _norm(op: Callable[..., ow.Tensor]) -> Callable[..., ow.Tensor]:
    return lambda x, weight: op(x, weight.shape, weight)


def _trained(
    name: str, op: Callable[..., ow.Tensor], shapes: Sequence[tuple[int, ...]], work: int, autocast: bool = False
) -> Workload:
    def prepare() -> Call:
        inputs = [ops.randn(*shape).requires_grad_() for shape in shapes]
        upstream = functools.cache(ops.randn)

        def call() -> list[ow.Tensor]:
            for tensor in inputs:
                tensor.grad = None
            result = op(*inputs)
            result.backward(upstream(result.shape))
            return [result.detach(), *(tensor.grad for tensor in inputs)]

        return call

    return Workload(f"{name} {' '.join(str(list(shape)) for shape in shapes[:2])}", prepare, autocast, work)


def of_op(subject: Subject, spec: cases.Spec, units: bool) -> Iterator[Workload]:
    """An op on a sample, with the gradients that it has."""
    op = subject.op

    def prepare() -> Call:
        drawn = cases.draw(op, spec, subject.seed)
        kept = cases.for_device(op, drawn, "dense")
        wanted, changed = subject.gradient_inputs(spec), {one.name for one in op.mutated}

        def call() -> list[ow.Tensor]:
            given, placed = cases.for_device(op, drawn, "dense") if op.mutated else kept
            leaves = [one.tensor.requires_grad_() for name, one in placed.items() if name in wanted]
            for leaf in leaves:
                leaf.grad = None
            results = [one for one in subject.call(given) if one is not None]
            for result in (one for one in results if one.requires_grad):
                result.backward(result.detach(), retain_graph=True)
            results += [one.tensor for name, one in placed.items() if name.partition("[")[0] in changed]
            return [*(one.detach() for one in results), *(leaf.grad for leaf in leaves if leaf.grad is not None)]

        return call

    shapes = " ".join(str(spec[one.name]) for one in op.inputs if isinstance(spec.get(one.name), list))
    for mode in [False] * (not op.autocast) + [True] * units:
        yield Workload(f"{op.name} {shapes}", prepare, mode)
