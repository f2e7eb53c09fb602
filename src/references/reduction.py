"""Reductions."""

from __future__ import annotations

import numpy as np

from opwright.references import Array


def _axes(input: Array, dim: Array) -> Array:
    return None if dim is None or not input.ndim else tuple(np.atleast_1d(dim)) or None


def sum(input: Array, dim: Array, keepdim: bool) -> Array:
    return input.sum(_axes(input, dim), keepdims=keepdim)


def mean(input: Array, dim: Array, keepdim: bool) -> Array:
    return sum(input, dim, keepdim) / sum(np.ones_like(input), dim, keepdim)


def prod(input: Array, dim: Array, keepdim: bool) -> Array:
    return input.prod(_axes(input, dim), keepdims=keepdim)


def sum_to_size(input: Array, size: list[int]) -> Array:
    padded = [1] * (input.ndim - len(size)) + size
    return input.sum(tuple(d for d, n in enumerate(padded) if n == 1)).reshape(size)


def amax(input: Array, dim: Array, keepdim: bool) -> Array:
    return input.max(_axes(input, dim), keepdims=keepdim)


def amin(input: Array, dim: Array, keepdim: bool) -> Array:
    return input.min(_axes(input, dim), keepdims=keepdim)


def argmax(input: Array, dim: int | None, keepdim: bool) -> Array:
    return np.argmax(input, dim if input.ndim else None, keepdims=keepdim)


def argmin(input: Array, dim: int | None, keepdim: bool) -> Array:
    return np.argmin(input, dim if input.ndim else None, keepdims=keepdim)


def _along(choose: Array, input: Array, dim: int, keepdim: bool) -> Array:
    if not input.ndim:
        return input, np.array(0)
    places = choose(input, dim, keepdims=True)
    results = np.take_along_axis(input, places, dim), places
    return results if keepdim else tuple(result.squeeze(dim) for result in results)


def max_along(input: Array, dim: int, keepdim: bool) -> Array:
    return _along(np.argmax, input, dim, keepdim)


def min_along(input: Array, dim: int, keepdim: bool) -> Array:
    return _along(np.argmin, input, dim, keepdim)


def max(input: Array, dim: int | None, keepdim: bool, other: Array) -> Array:
    if other is not None:
        return np.maximum(input, other)
    return amax(input, None, keepdim) if dim is None else max_along(input, dim, keepdim)


def min(input: Array, dim: int | None, keepdim: bool, other: Array) -> Array:
    if other is not None:
        return np.minimum(input, other)
    return amin(input, None, keepdim) if dim is None else min_along(input, dim, keepdim)


def all(input: Array, dim: Array, keepdim: bool) -> Array:
    return np.all(input, _axes(input, dim), keepdims=keepdim)


def any(input: Array, dim: Array, keepdim: bool) -> Array:
    return np.any(input, _axes(input, dim), keepdims=keepdim)


def count_nonzero(input: Array, dim: Array) -> Array:
    return sum(input != 0, dim, False)


def norm(input: Array, p: Array, dim: Array, keepdim: bool) -> Array:
    p = 2 if p in (None, "fro") else p
    if np.isinf(p):
        return (amax if p > 0 else amin)(np.abs(input), dim, keepdim)
    return sum(np.abs(input) ** p, dim, keepdim) ** (1 / p) if p else sum(1.0 * (input != 0), dim, keepdim)


def var(input: Array, dim: Array, unbiased: bool | None, keepdim: bool, correction: float | None) -> Array:
    lost = correction if correction is not None else unbiased is not False
    return sum((input - mean(input, dim, True)) ** 2, dim, keepdim) / np.maximum(
        sum(np.ones_like(input), dim, keepdim) - lost, 0
    )


def std(input: Array, dim: Array, unbiased: bool | None, keepdim: bool, correction: float | None) -> Array:
    return np.sqrt(var(input, dim, unbiased, keepdim, correction))


def var_mean(input: Array, dim: Array, unbiased: bool | None, keepdim: bool, correction: float | None) -> Array:
    return var(input, dim, unbiased, keepdim, correction), mean(input, dim, keepdim)


def std_mean(input: Array, dim: Array, unbiased: bool | None, keepdim: bool, correction: float | None) -> Array:
    return std(input, dim, unbiased, keepdim, correction), mean(input, dim, keepdim)


def logsumexp(input: Array, dim: Array, keepdim: bool) -> Array:
    peak = np.nan_to_num(
        np.max(input.astype(float), _axes(input, dim), keepdims=True, initial=-np.inf), posinf=0, neginf=0
    )
    logarithm = np.log(sum(np.exp(input - peak), dim, keepdim))
    return logarithm + np.reshape(peak, np.shape(logarithm))


def cumsum(input: Array, dim: int, dtype: str | None) -> Array:
    return np.cumsum(input, dim if input.ndim else None, float if dtype == "float32" else None).reshape(input.shape)


def cumprod(input: Array, dim: int) -> Array:
    return np.cumprod(input, dim if input.ndim else None).reshape(input.shape)


def _chunks(tensor: Array, chunk: int) -> list[Array]:
    return [tensor[:, at : at + chunk] for at in range(0, tensor.shape[1] or 1, chunk)]


def scan(input: Array, chunk: int, reverse: bool, carried: Array, product: bool) -> Array:
    way, join = -1 if reverse else 1, np.multiply if product else np.add
    parts = [join.accumulate(part[:, ::way], 1)[:, ::way] for part in _chunks(input, chunk)]
    for index in range(len(parts) if carried is not None else 0):
        if 0 <= index - way < len(parts):
            parts[index] = join(parts[index], carried[:, index - way, None])
    return np.concatenate(parts, 1)


def check_running_sums(sums: Array) -> Array:
    return sums


def check_products(products: Array) -> Array:
    return products


def fold(
    input: Array,
    kind: str,
    chunk: int,
    dtype: str,
    other: Array,
    centre: Array,
    scale: float,
    p: float,
    gives: str,
    each: int,
    covered: int,
) -> Array:
    def one(x: Array, y: Array, at: Array) -> Array:
        if kind == "sum" and dtype == "int32":
            carries, raised = np.divmod(x.sum(1) + (0 if other is None else y.sum(1) << 32) + 2**31, 2**32)
            return raised - 2**31, carries
        if kind in ("sum", "power"):
            total = (np.abs(x) ** p if kind == "power" and not each else x).sum(1)
            return total if scale == 1 else total * scale, None
        if kind == "prod":
            return x.prod(1), None
        if kind == "dot":
            return x.sum(1), (y if each else x * (y - (0 if centre is None else centre[:, None]))).sum(1)
        if kind in ("peak", "logsumexp"):
            peak = x.max(1)
            mass = ((y if each else 1) * np.exp(x - peak[:, None])).sum(1)
            return (peak, mass) if kind == "peak" else (peak + np.log(mass), np.ones_like(mass))
        if kind == "moments":
            counts = np.minimum(each, covered - at * each) if each else np.ones(x.shape)
            middle = (x * counts).sum(1) / counts.sum(1)
            return middle, (counts * (x - middle[:, None]) ** 2 + (y if each else 0)).sum(1) * scale
        best = getattr(x, kind)(1)
        winners = (x == best[:, None]) | np.isnan(x)
        return best, np.where(winners, at if other is None else y, 2**31 - 1).min(1)

    operands = input, input if other is None else other, np.indices(input.shape)[1]
    results = zip(*map(one, *(_chunks(operand, chunk) for operand in operands)), strict=True)
    first, second = (None if parts[0] is None else np.stack(parts, 1) for parts in results)
    return None if gives == "second" else first, None if gives == "first" else second


def summary(input: Array) -> Array:
    finite = input[np.isfinite(input)].astype(float)
    values = [finite.min(), finite.max(), finite.mean()] if finite.size else [np.nan] * 3
    return np.array(values), np.array([np.isnan(input).sum(), np.isinf(input).sum()])
