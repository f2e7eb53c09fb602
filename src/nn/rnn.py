"""PyTorch's RNN, GRU and LSTM, and their cells."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.nn.layers import blank, draw_uniform, float_dtype
from opwright.nn.module import Module
from opwright.nn.parameter import Parameter
from opwright.nn.utils.rnn import PackedSequence
from opwright.runtime.calls import check
from opwright.runtime.device_names import AnyDevice
from opwright.runtime.dtypes import DType

States = Sequence[Tensor | None]
"""h, and in an LSTM c. None stands for zeros."""
_GATES = {"RNN_TANH": 1, "RNN_RELU": 1, "GRU": 3, "LSTM": 4}


class _Recurrent(Module):
    """What the layers and the cells share. One set of weights has names with one suffix."""

    proj_size = 0

    def __init__(self, mode: str, input_size: int, hidden_size: int, bias: bool) -> None:
        self.mode, self.bias = mode, check.boolean(type(self).__name__, "bias", bias)
        self.input_size = self._positive("input_size", input_size)
        self.hidden_size = self._positive("hidden_size", hidden_size)

    def _positive(self, name: str, value: int) -> int:
        if check.integer(type(self).__name__, name, value) <= 0:
            raise check.failure(type(self).__name__, f"{name} must be positive", **{name: value})
        return int(value)

    def _shapes(self, features: int) -> dict[str, tuple[int, ...]]:
        rows = _GATES[self.mode] * self.hidden_size
        shapes: dict[str, tuple[int, ...]] = {"weight_ih": (rows, features), "weight_hh": (rows, self._widths[0])}
        if self.bias:
            shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)}
        if self.proj_size:
            shapes["weight_hr"] = self.proj_size, self.hidden_size
        return shapes

    @property
    def _widths(self) -> list[int]:
        """Those of the states."""
        return [self.proj_size or self.hidden_size, self.hidden_size][: 2 if self.mode == "LSTM" else 1]

    def reset_parameters(self) -> None:
        draw_uniform(self.hidden_size, *self.parameters())

    def _check_input(self, input: Tensor, ranks: tuple[int, ...]) -> None:
        name = type(self).__name__
        check.tensor(name, "input", input, check.FLOAT)
        if input.ndim not in ranks:
            raise check.failure(name, f"input must have {' or '.join(map(str, ranks))} dimensions", input=input)
        if input.shape[-1] != self.input_size:
            message = "input's last dimension must be input_size"
            raise check.failure(name, message, input=input, input_size=self.input_size)

    def _given_states(self, hx: Any, leading: tuple[int, ...]) -> list[Tensor | None]:
        name, widths = type(self).__name__, self._widths
        if hx is None:
            return [None] * len(widths)
        if len(widths) == 2 and not (isinstance(hx, tuple | list) and len(hx) == 2):
            raise check.failure(name, "hx must be the pair (h, c)", "type", hx=hx)
        given = {"h": hx[0], "c": hx[1]} if len(widths) == 2 else {"hx": hx}
        for (label, state), width in zip(given.items(), widths, strict=True):
            check.tensor(name, label, state, check.FLOAT)
            if state.shape != (*leading, width):
                raise check.failure(name, f"{label} must have the shape {[*leading, width]}", **{label: state})
        return list(given.values())

    def _project(self, input: Tensor, suffix: str) -> Tensor:
        bias = getattr(self, f"bias_ih{suffix}") if self.bias else None
        return ops.linear(input, getattr(self, f"weight_ih{suffix}"), bias)

    def _scan(self, projected: Tensor, suffix: str, states: States, reverse: bool = False) -> Sequence[Tensor]:
        """The outputs for `[tokens, batch, gates]`, and then the last states."""
        weight, h = getattr(self, f"weight_hh{suffix}"), states[0]
        bias = getattr(self, f"bias_hh{suffix}") if self.bias else None
        if self.mode == "GRU":
            return ops.gru_scan(projected, weight, bias, h, reverse=reverse)
        if self.mode != "LSTM":
            return ops.rnn_scan(projected, weight, bias, h, nonlinearity=self.mode[4:].lower(), reverse=reverse)
        if not self.proj_size:
            return ops.lstm_scan(projected, weight, bias, h, states[1], reverse=reverse)
        # The scan runs on the outputs before their projection, which joins the recurrent weight. The first h has no
        # such form, so its product joins the first token's.
        if h is not None:
            others = len(projected) - 1
            first = ops.linear(h, weight).unsqueeze(0)
            projected = projected + ops.pad(first, (0, 0, 0, 0, *((others, 0) if reverse else (0, others))))
        projection = getattr(self, f"weight_hr{suffix}")
        y, h, c = ops.lstm_scan(projected, weight @ projection, bias, None, states[1], reverse=reverse)
        return ops.linear(y, projection), ops.linear(h, projection), c


def _mode_of(layer: Module, nonlinearity: str) -> str:
    return f"RNN_{check.choice(type(layer).__name__, 'nonlinearity', nonlinearity, ('tanh', 'relu')).upper()}"


class RNNBase(_Recurrent):
    """Layers that take `[tokens, batch, input_size]`, `[tokens, input_size]` or a `PackedSequence`.

    They return the last layer's outputs, and the last states as `[num_layers * directions, batch, width]`.
    """

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: AnyDevice = None,
        dtype: DType | None = None,
    ) -> None:
        name, dtype = type(self).__name__, float_dtype(self, device, dtype)
        super().__init__(check.choice(name, "mode", mode, list(_GATES)), input_size, hidden_size, bias)
        self.num_layers = self._positive("num_layers", num_layers)
        self.batch_first = check.boolean(name, "batch_first", batch_first)
        self.dropout, self.bidirectional = check.real(name, "dropout", dropout), bool(bidirectional)
        self.proj_size = check.integer(name, "proj_size", proj_size)
        if not 0 <= dropout <= 1:
            raise check.failure(name, "dropout must be from 0 to 1", dropout=dropout)
        if mode != "LSTM":
            check.unsupported(name, "proj_size", proj_size, 0)
        if not 0 <= proj_size < hidden_size:
            raise check.failure(name, "proj_size must be from 0 to hidden_size - 1", proj_size=proj_size)
        for layer in range(num_layers):
            suffixes = self._suffixes(layer)
            shapes = self._shapes(len(suffixes) * self._widths[0] if layer else self.input_size)
            for suffix, (weight, shape) in itertools.product(suffixes, shapes.items()):
                setattr(self, weight + suffix, blank(shape, dtype))
        self.reset_parameters()

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    @property
    def all_weights(self) -> list[list[Parameter]]:
        suffixes = [suffix for layer in range(self.num_layers) for suffix in self._suffixes(layer)]
        return [[getattr(self, weight + suffix) for weight in self._shapes(0)] for suffix in suffixes]

    def flatten_parameters(self) -> None:
        """There is nothing to do: the kernels read each weight where it lies."""

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        count = self.num_layers * (1 + self.bidirectional)
        output: Tensor | PackedSequence
        if isinstance(input, PackedSequence):
            self._check_input(input.data, (2,))
            sizes = input.batch_sizes.tolist()
            states = _reordered(self._given_states(hx, (count, sizes[0])), input.sorted_indices)
            data, last = self._layers(input.data, states, sizes)
            output, last = input._replace(data=data), _reordered(last, input.unsorted_indices)
        else:
            self._check_input(input, (2, 3))
            if input.ndim == 2:
                states = [None if one is None else one.unsqueeze(1) for one in self._given_states(hx, (count,))]
                output, last = self._layers(input.unsqueeze(1), states)
                output, last = output.squeeze(1), [one.squeeze(1) for one in last]
            else:
                input = input.transpose(0, 1) if self.batch_first else input
                output, last = self._layers(input, self._given_states(hx, (count, input.shape[1])))
                output = output.transpose(0, 1) if self.batch_first else output
        return output, tuple(last) if self.mode == "LSTM" else last[0]

    def _layers(self, x: Tensor, states: States, sizes: list[int] | None = None) -> tuple[Tensor, list[Tensor]]:
        if not len(x):
            raise check.failure(type(self).__name__, "the sequence must have at least one token", input=x)
        finals: list[Sequence[Tensor]] = []
        for layer in range(self.num_layers):
            if layer and self.dropout:
                x = ops.dropout(x, self.dropout, self.training)
            outputs = []
            for direction, suffix in enumerate(self._suffixes(layer)):
                first = [None if state is None else state[len(finals)] for state in states]
                scanned = self._project(x, suffix), suffix, first, bool(direction)
                y, *last = self._scan(*scanned) if sizes is None else self._scan_packed(*scanned, sizes)
                outputs.append(y)
                finals.append(last)
            x = ops.cat(outputs, -1) if self.bidirectional else outputs[0]
        return x, [ops.stack(state) for state in zip(*finals, strict=True)]

    def _scan_packed(
        self, projected: Tensor, suffix: str, first: States, reverse: bool, sizes: list[int]
    ) -> Sequence[Tensor]:
        """A scan for each run of tokens with the same number of sequences. Those are always the batch's first."""
        runs = [(len(list(same)), size) for size, same in itertools.groupby(sizes)]
        pieces = list(projected.split([tokens * size for tokens, size in runs]))
        states = [
            ops.zeros(sizes[0], width, dtype=projected.dtype) if state is None else state
            for state, width in zip(first, self._widths, strict=True)
        ]
        for index, (tokens, size) in list(enumerate(runs))[:: -1 if reverse else 1]:
            y, *last = self._scan(pieces[index].view(tokens, size, -1), suffix, [x[:size] for x in states], reverse)
            pieces[index] = y.flatten(0, 1)
            states = [ops.cat([new, old[size:]]) for new, old in zip(last, states, strict=True)]
        return ops.cat(pieces), *states

    def extra_repr(self) -> str:
        defaults = dict(proj_size=0, num_layers=1, bias=True, batch_first=False, dropout=0, bidirectional=False)
        changed = (f"{name}={getattr(self, name)}" for name, value in defaults.items() if getattr(self, name) != value)
        return ", ".join([str(self.input_size), str(self.hidden_size), *changed])


def _reordered(states: list[Any], order: Tensor | None) -> list[Any]:
    return [state if state is None or order is None else state.index_select(1, order) for state in states]


class RNN(RNNBase):
    """`h = nonlinearity(x @ weight_ih.T + bias_ih + h @ weight_hh.T + bias_hh)`, with "tanh" or "relu"."""

    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int = 1, nonlinearity: str = "tanh", *args: Any, **kw: Any
    ) -> None:
        super().__init__(_mode_of(self, nonlinearity), input_size, hidden_size, num_layers, *args, **kw)
        self.nonlinearity = nonlinearity


class GRU(RNNBase):
    """Gated recurrent units. The weights' rows are those of the reset gate, the update gate and the candidate."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("GRU", *args, **kwargs)


class LSTM(RNNBase):
    """Long short-term memory, whose state is `(h, c)`. The weights' rows are for input, forget, cell and output."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", *args, **kwargs)


class _Cell(_Recurrent):
    """One step, from `[batch, input_size]` or `[input_size]` and the state to the next state."""

    mode: str

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: AnyDevice = None, dtype: DType | None = None
    ) -> None:
        super().__init__(self.mode, input_size, hidden_size, bias)
        for weight, shape in self._shapes(self.input_size).items():
            setattr(self, weight, blank(shape, float_dtype(self, device, dtype)))
        if not bias:
            self.bias_ih = self.bias_hh = None
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        self._check_input(input, (1, 2))
        states, batched = self._given_states(hx, input.shape[:-1]), input.ndim == 2
        if not batched:
            input, states = input.unsqueeze(0), [None if one is None else one.unsqueeze(0) for one in states]
        last = self._scan(self._project(input, "").unsqueeze(0), "", states)[1:]
        last = last if batched else tuple(one.squeeze(0) for one in last)
        return last if self.mode == "LSTM" else last[0]

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}{'' if self.bias else ', bias=False'}"


class RNNCell(_Cell):
    """One step of `RNN`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: AnyDevice = None,
        dtype: DType | None = None,
    ) -> None:
        self.mode, self.nonlinearity = _mode_of(self, nonlinearity), nonlinearity
        super().__init__(input_size, hidden_size, bias, device, dtype)

    def extra_repr(self) -> str:
        return super().extra_repr() + ("" if self.nonlinearity == "tanh" else f", nonlinearity={self.nonlinearity}")


class GRUCell(_Cell):
    """One step of `GRU`."""

    mode = "GRU"


class LSTMCell(_Cell):
    """One step of `LSTM`, whose state is `(h, c)`."""

    mode = "LSTM"
