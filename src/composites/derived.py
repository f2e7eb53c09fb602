"""The longer of PyTorch's functions that are a few calls of other ops."""

from __future__ import annotations

from typing import Any

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.runtime.v1 import DType, bool_, check, float32


def xlogy(input: Tensor, other: Tensor, dtype: DType) -> Tensor:
    product = input * ops.log(ops.to(other, float32))
    return ops.to(ops.masked_fill(product, (input == 0) & ~ops.isnan(other), 0), dtype)


def xlogy_slope(input: Tensor, other: Tensor) -> Tensor:
    """By `input`."""
    return ops.where((input == 0) & (other <= 0), 0, ops.log(ops.to(other, float32)))


def differences(input: Tensor, n: int, dim: int, prepend: Tensor | None, append: Tensor | None) -> Tensor:
    if not n:
        return ops.clone(input)
    parts = [part for part in (prepend, input, append) if part is not None]
    x = ops.cat(parts, dim) if len(parts) > 1 else input
    for _ in range(min(n, x.shape[dim] + 1)):
        length = max(x.shape[dim] - 1, 0)
        later, earlier = (ops.narrow(x, dim, start, length) for start in (x.shape[dim] - length, 0))
        x = ops.ne(later, earlier) if x.dtype is bool_ else later - earlier
    return x


def cut(input: Tensor, where: Any, dim: int) -> tuple[Tensor, ...]:
    where, extent = where.tolist() if isinstance(where, Tensor) else where, input.shape[dim]
    if isinstance(where, list | tuple | range):
        indices = check.integers("tensor_split", "indices_or_sections", where)
        spans = (range(extent)[start:stop] for start, stop in zip((0, *indices), (*indices, extent), strict=True))
        return tuple(ops.narrow(input, dim, span.start, len(span)) for span in spans)
    if (count := check.integer("tensor_split", "indices_or_sections", where)) <= 0:
        raise check.failure("tensor_split", "the number of sections must be positive", indices_or_sections=where)
    return ops.split(input, [extent // count + (index < extent % count) for index in range(count)], dim)


def gumbel_softmax(logits: Tensor, tau: float, hard: bool, dim: int) -> Tensor:
    noisy = ops.to(logits, float32) - ops.log(ops.rand_exponential(logits.shape))
    soft = ops.softmax(noisy / tau, dim)
    if hard:
        chosen = ops.scatter(ops.zeros_like(soft), dim, ops.argmax(noisy, dim, keepdim=True), 1)
        soft = chosen + (soft - soft.detach())
    return ops.to(soft, logits.dtype)
