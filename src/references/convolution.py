"""Convolutions, pooling and interpolation."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import product

import numpy as np

from opwright.references import Array


def _pair(value: Array) -> Array:
    return np.broadcast_to(value, 2)


def _across(value: Array, down: int) -> Array:
    """A setting of one axis, for an image of one row."""
    return down, *np.ravel(value)


def _taps(
    length: int, outputs: int, size: int, stride: int, padding: int, dilation: int
) -> Iterator[tuple[int, slice, slice]]:
    """The links along one axis. They are slices, which index many times faster than arrays."""
    for tap in range(size):
        reads = range(tap * dilation - padding, length, stride)[:outputs]
        first = bisect_left(reads, 0)
        kept = reads[first:]
        yield tap, slice(first, len(reads)), slice(kept[0], kept[-1] + 1, stride) if kept else slice(0)


def _links(
    image: Array, grid: Array, size: Array, stride: Array, padding: Array, dilation: Array
) -> Iterator[tuple[Array, Array, Array]]:
    """For each place in a filter: its index, then the output pixels that read the image there, and what they read."""
    down, across = (list(_taps(image[d], grid[d], size[d], stride[d], padding[d], dilation[d])) for d in (0, 1))
    for (i, rows, rows_read), (j, columns, columns_read) in product(down, across):
        yield (..., i, j), (..., rows, columns), (..., rows_read, columns_read)


def _split(tensor: Array, groups: int, axis: int = 1) -> Array:
    return tensor.reshape(*tensor.shape[:axis], groups, tensor.shape[axis] // groups, *tensor.shape[axis + 1 :])


def _mix(weights: Array, x: Array) -> Array:
    """[groups, outputs, channels] applied to [batch, groups, channels, height, width]."""
    mixed = weights @ x.reshape(*x.shape[:3], x.shape[3] * x.shape[4])
    return mixed.reshape(*mixed.shape[:3], *x.shape[3:])


def convolution(
    input: Array,
    weight: Array,
    bias: Array,
    size: Array,
    stride: Array,
    padding: Array,
    dilation: Array,
    groups: int,
    transposed: bool,
) -> Array:
    x, w = _split(input, groups), _split(weight, groups, 0)
    y = np.zeros((len(input), groups, w.shape[2 if transposed else 1], *size))
    sides = (size, input.shape[2:]) if transposed else (input.shape[2:], size)
    for tap, grid, image in _links(*sides, weight.shape[2:], stride, padding, dilation):
        if transposed:
            y[image] += _mix(w[tap].swapaxes(1, 2), x[grid])
        else:
            y[grid] += _mix(w[tap], x[image])
    return y.reshape(len(y), groups * y.shape[2], *size) + (0 if bias is None else bias[:, None, None])


def convolution_in_phases(
    input: Array, weight: Array, bias: Array, size: Array, stride: Array, padding: Array, groups: int
) -> Array:
    return convolution(input, weight, bias, size, stride, padding, (1, 1), groups, True)


def convolution_grad_weight(
    grad: Array, input: Array, size: Array, stride: Array, padding: Array, dilation: Array, groups: int
) -> Array:
    g, x = _split(grad, groups), _split(input, groups)
    w = np.zeros((groups, g.shape[2], x.shape[2], *size))
    for tap, grid, image in _links(input.shape[2:], grad.shape[2:], size, stride, padding, dilation):
        w[tap] = np.einsum("ngoyx,ngcyx->goc", g[grid], x[image])
    return w.reshape(grad.shape[1], *w.shape[2:])


def conv2d(
    input: Array, weight: Array, bias: Array, stride: Array, padding: Array, dilation: Array, groups: int
) -> Array:
    if input.ndim == 3:
        return conv2d(input[None], weight, bias, stride, padding, dilation, groups)[0]
    stride, dilation = _pair(stride), _pair(dilation)
    reach = (np.array(weight.shape[2:]) - 1) * dilation
    added = reach * (padding == "same") if isinstance(padding, str) else 2 * _pair(padding)
    size = (input.shape[2:] + added - reach - 1) // stride + 1
    return convolution(input, weight, bias, size, stride, added // 2, dilation, groups, False)


def conv1d(
    input: Array, weight: Array, bias: Array, stride: Array, padding: Array, dilation: Array, groups: int
) -> Array:
    padding = padding if isinstance(padding, str) else _across(padding, 0)
    return conv2d(input[..., None, :], weight[..., None, :], bias, stride, padding, dilation, groups)[..., 0, :]


def conv_transpose2d(
    input: Array,
    weight: Array,
    bias: Array,
    stride: Array,
    padding: Array,
    output_padding: Array,
    groups: int,
    dilation: Array,
) -> Array:
    stride, padding, dilation = _pair(stride), _pair(padding), _pair(dilation)
    reach = (np.array(weight.shape[2:]) - 1) * dilation
    size = (np.array(input.shape[-2:]) - 1) * stride - 2 * padding + reach + output_padding + 1
    y = convolution(
        input if input.ndim == 4 else input[None], weight, bias, size, stride, padding, dilation, groups, True
    )
    return y if input.ndim == 4 else y[0]


def conv_transpose1d(
    input: Array,
    weight: Array,
    bias: Array,
    stride: Array,
    padding: Array,
    output_padding: Array,
    groups: int,
    dilation: Array,
) -> Array:
    margins = _across(padding, 0), _across(output_padding, 0)
    return conv_transpose2d(input[..., None, :], weight[..., None, :], bias, stride, *margins, groups, dilation)[
        ..., 0, :
    ]


def _windows(
    input: Array, size: Array, stride: Array, padding: Array, dilation: Array, ceil_mode: bool
) -> tuple[tuple[int, ...], list[Array]]:
    """The pooled shape, and its links."""
    image, size, padding, dilation = np.array(input.shape[-2:]), _pair(size), _pair(padding), _pair(dilation)
    stride = _pair(stride) if stride else size
    room = (image + 2 * padding - (size - 1) * dilation - 1) / stride
    grid = (np.ceil(room) if ceil_mode else np.floor(room)).astype(int) + 1
    grid -= ceil_mode & ((grid - 1) * stride >= image + padding)
    return (*input.shape[:-2], *grid), list(_links(image, grid, size, stride, padding, dilation))


def unfold(input: Array, kernel_size: Array, dilation: Array, padding: Array, stride: Array) -> Array:
    shape, links = _windows(input, kernel_size, stride, padding, dilation, False)
    y = np.zeros((*shape[:-2], len(links), *shape[-2:]))
    for tap, (_, grid, image) in enumerate(links):
        y[..., tap, :, :][grid] = input[image]
    return y.reshape(*shape[:-3], shape[-3] * len(links), shape[-2] * shape[-1])


def max_pool1d(
    input: Array, kernel_size: Array, stride: Array, padding: Array, dilation: Array, ceil_mode: bool
) -> Array:
    return max_pool2d(input[..., None, :], _across(kernel_size, 1), stride, _across(padding, 0), dilation, ceil_mode)[
        ..., 0, :
    ]


def max_pool2d(
    input: Array, kernel_size: Array, stride: Array, padding: Array, dilation: Array, ceil_mode: bool
) -> Array:
    shape, links = _windows(input, kernel_size, stride, padding, dilation, ceil_mode)
    y = np.full(shape, -np.inf)
    for _, grid, image in links:
        y[grid] = np.maximum(y[grid], input[image])
    return y


def max_pool_backward(
    grad: Array, places: Array, size: Array, window: Array, stride: Array, padding: Array, dilation: Array
) -> Array:
    own = np.arange(np.prod(size)).reshape(size)
    result = np.zeros((*grad.shape[:-2], *size))
    for _, grid, image in _links(size, grad.shape[-2:], window, stride, padding, dilation):
        result[image] += grad[grid] * (places[grid] == own[image])
    return result


def avg_pool2d(
    input: Array,
    kernel_size: Array,
    stride: Array,
    padding: Array,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Array:
    shape, links = _windows(input, kernel_size, stride, padding, 1, ceil_mode)
    y, counts = np.zeros(shape), np.zeros(shape)
    for _, grid, image in links:
        y[grid] += input[image]
    size, pad = _pair(kernel_size), _pair(padding) * count_include_pad
    steps = _pair(stride) if stride else size
    for _, grid, _ in _links(input.shape[-2:] + 2 * pad, shape[-2:], size, steps, _pair(padding) - pad, (1, 1)):
        counts[grid] += 1
    return y / (divisor_override or counts)


def avg_pool1d(
    input: Array, kernel_size: Array, stride: Array, padding: Array, ceil_mode: bool, count_include_pad: bool
) -> Array:
    geometry = _across(kernel_size, 1), stride, _across(padding, 0)
    return avg_pool2d(input[..., None, :], *geometry, ceil_mode, count_include_pad, None)[..., 0, :]


def _line(x: Array, size: int, mode: str, corners: bool | None = None, factor: float | None = None) -> Array:
    """Resample the last axis."""
    length = x.shape[-1]
    step = 1 / factor if factor and not (mode.endswith("linear") and size == length) else length / size

    def one(i: int) -> Array:
        if mode in ("area", "max"):
            window = x[..., i * length // size : -(-(i + 1) * length // size)]
            return window.mean(-1) if mode == "area" else window.max(-1)
        if mode.startswith("nearest"):
            return x[..., min(int(np.float32(i + 0.5 * (mode != "nearest")) * np.float32(step)), length - 1)]
        place = i * (length - 1) / max(size - 1, 1) if corners else (i + 0.5) * step - 0.5
        if mode == "bicubic":
            t, u = place % 1, 1 - place % 1
            weights = -0.75 * t * u * u, 1 - t * t * (2.25 - 1.25 * t), 1 - u * u * (2.25 - 1.25 * u), -0.75 * u * t * t
            return x[..., np.clip(int(place // 1) + np.arange(-1, 3), 0, length - 1)] @ weights
        return x @ np.maximum(1 - np.abs(np.arange(length) - np.clip(place, 0, length - 1)), 0)

    return np.stack([one(i) for i in range(size)], -1)


def _smoothed(x: Array, size: int, mode: str, corners: bool | None, factor: float | None) -> Array:
    """The same with antialiasing, as a whole matrix."""
    length = x.shape[-1]
    step = (size > 1) * (length - 1) / max(size - 1, 1) if corners else 1 / factor if factor else length / size
    d = np.abs(np.arange(length)[:, None] + 0.5 - (np.arange(size) + 0.5) * step) / max(step, 1)
    cubic = np.where(d < 1, 1 - d * d * (2.5 - 1.5 * d), -0.5 * (d - 1) * np.minimum(d - 2, 0) ** 2)
    weights = cubic if mode == "bicubic" else np.maximum(1 - d, 0)
    return x @ (weights / weights.sum(0))


def _adaptive(rank: int, mode: str) -> Callable[[Array, Array], Array]:
    def reference(input: Array, output_size: Array) -> Array:
        for axis, size in enumerate(np.broadcast_to(output_size, rank), -rank):
            input = _line(input.swapaxes(axis, -1), size or input.shape[axis], mode).swapaxes(axis, -1)
        return input

    return reference


adaptive_avg_pool1d, adaptive_avg_pool2d = _adaptive(1, "area"), _adaptive(2, "area")
adaptive_max_pool1d, adaptive_max_pool2d = _adaptive(1, "max"), _adaptive(2, "max")


def interpolate(
    input: Array,
    size: Array,
    scale_factor: Array,
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: Array,
    antialias: bool,
) -> Array:
    given = np.broadcast_to(scale_factor or size, input.ndim - 2)
    for axis, value in enumerate(given, 2):
        target = int(input.shape[axis] * value) if scale_factor else value
        factor = value if scale_factor and not recompute_scale_factor else None
        input = (_smoothed if antialias else _line)(
            input.swapaxes(axis, -1), target, mode, align_corners, factor
        ).swapaxes(axis, -1)
    return input


def resample(input: Array, row_spans: Array, row_weights: Array, column_spans: Array, column_weights: Array) -> Array:
    for spans, weights in ((column_spans, column_weights), (row_spans, row_weights)):
        lines = [input[..., first + np.arange(n)] @ weights[:n, i] for i, (first, n) in enumerate(spans.T)]
        input = np.stack(lines, -2)
    return input


def sum_windows(input: Array, row_weights: Array, column_weights: Array, size: int, stride: int, padding: int) -> Array:
    def windows(weights: Array, extent: int) -> Array:
        offsets = np.arange(extent) + padding - stride * np.arange(len(weights))[:, None]
        return weights[:, None] * ((offsets >= 0) & (offsets < size))

    return windows(row_weights[0], input.shape[1]) @ input @ windows(column_weights[0], input.shape[2]).T
