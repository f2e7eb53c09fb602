"""The recurrences of RNN, GRU and LSTM, a token at a time."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from opwright.references import Array


def _sigmoid(x: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(x / 2)


def _scan(
    cell: Callable[..., list[Array]], projected: Array, weight: Array, bias: Array, states: list[Array], reverse: bool
) -> tuple[Array, ...]:
    y = np.zeros((*projected.shape[:2], weight.shape[1]))
    states = [np.zeros(y.shape[1:]) if state is None else state for state in states]
    for t in range(len(y))[:: -1 if reverse else 1]:
        states = cell(projected[t], states[0] @ weight.T + (0 if bias is None else bias), *states)
        y[t] = states[0]
    return y, *states


def rnn_scan(
    projected: Array, weight: Array, bias: Array, h: Array, nonlinearity: str, reverse: bool
) -> tuple[Array, ...]:
    def cell(x: Array, product: Array, _: Array) -> list[Array]:
        return [np.tanh(x + product) if nonlinearity == "tanh" else np.maximum(x + product, 0)]

    return _scan(cell, projected, weight, bias, [h], reverse)


def gru_scan(projected: Array, weight: Array, bias: Array, h: Array, reverse: bool) -> tuple[Array, ...]:
    def cell(x: Array, product: Array, h: Array) -> list[Array]:
        r, z, _ = np.split(_sigmoid(x + product), 3, -1)
        n = np.tanh(np.split(x, 3, -1)[2] + r * np.split(product, 3, -1)[2])
        return [(1 - z) * n + z * h]

    return _scan(cell, projected, weight, bias, [h], reverse)


def lstm_scan(projected: Array, weight: Array, bias: Array, h: Array, c: Array, reverse: bool) -> tuple[Array, ...]:
    def cell(x: Array, product: Array, _: Array, c: Array) -> list[Array]:
        i, f, g, o = np.split(x + product, 4, -1)
        c = _sigmoid(f) * c + _sigmoid(i) * np.tanh(g)
        return [_sigmoid(o) * np.tanh(c), c]

    return _scan(cell, projected, weight, bias, [h, c], reverse)


def backward(
    cell: str, grad_y: Array, grad_h: Array, grad_c: Array, tape: Array, weight: Array, reverse: bool
) -> tuple[Array, Array, Array]:
    of_product, of_projected = np.zeros((2, *grad_y.shape[:2], len(weight)))
    carried = grad_c
    for t in range(len(grad_y))[:: 1 if reverse else -1]:
        before, after, dh = tape[:, t + reverse], tape[:, t + 1 - reverse], grad_y[t] + grad_h
        if cell == "lstm":
            _, c, i, f, g, o = before
            dc = carried + dh * o / np.cosh(after[1]) ** 2
            slopes = [dc * g * i * (1 - i), dc * c * f * (1 - f), dc * i * (1 - g * g)]
            of_product[t], carried = np.hstack([*slopes, dh * np.tanh(after[1]) * o * (1 - o)]), dc * f
        elif cell == "gru":
            h, r, z, n, product = before
            dn = dh * (1 - z) * (1 - n * n)
            slopes, carried = [dn * product * r * (1 - r), dh * (h - n) * z * (1 - z)], dh * z
            of_product[t], of_projected[t] = np.hstack([*slopes, dn * r]), np.hstack([*slopes, dn])
        else:
            of_product[t] = dh * (1 - after[0] ** 2 if cell == "tanh" else after[0] > 0)
        grad_h = of_product[t] @ weight + (carried if cell == "gru" else 0)
    return of_product, of_projected if cell == "gru" else None, carried
