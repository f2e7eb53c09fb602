"""RNN, GRU and LSTM, their cells and packed sequences, each as a program that runs under both libraries."""

import numpy as np
import pytest
from support import normal
from twins import agree

pytestmark = pytest.mark.peer


def run(text, call):
    """What `call` gives with the module that the text makes; its parameters' gradients, state dict and description."""

    def program(torch, *inputs):
        module = eval(text, vars(torch.nn))
        state = {name: normal(*p.shape, seed=at) * 0.4 for at, (name, p) in enumerate(module.named_parameters())}
        module.load_state_dict({name: torch.tensor(values) for name, values in state.items()})
        results = call(torch, module, *inputs)
        loss = sum((y * torch.tensor(normal(*y.shape))).sum() for y in results if y.requires_grad)
        grads = torch.autograd.grad(loss, list(module.parameters()), retain_graph=True)
        return results, grads, dict(module.state_dict()), repr(module), getattr(module, "all_weights", None)

    return program


def flat(states):
    return list(states) if isinstance(states, tuple) else [states]


def given(states):
    return states if len(states) == 2 else states[0] if states else None


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("RNN(3, 5)", ("tb3",)),
        ("RNN(3, 5, 2, 'relu', False, True)", ("bt3", "2b5")),
        ("RNN(3, 5, bidirectional=True)", ("t3", "25")),
        ("GRU(3, 6, num_layers=2, bidirectional=True, batch_first=True)", ("bt3", "4b6")),
        ("GRU(input_size=3, hidden_size=1)", ("113",)),
        ("LSTM(3, 5, 2, dropout=0.5).eval()", ("tb3", "2b5", "2b5")),
        ("LSTM(3, 5, 2, dropout=1.0, bidirectional=True)", ("tb3",)),
        ("LSTM(3, 5, batch_first=True)", ("t3", "15", "15")),
        ("LSTM(3, 5)", ("t03",)),
        ("LSTM(3, 5, 2, bidirectional=True, proj_size=2)", ("tb3", "4b2", "4b5")),
    ],
)
def test_layers(text, shapes):
    def call(torch, layer, x, *states):
        layer.flatten_parameters()
        y, last = layer(x, hx=given(states))
        return [y, *flat(last)]

    agree(run(text, call), *shapes)


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("RNNCell(3, 5)", ("tb3", "b5")),
        ("RNNCell(3, 5, False, 'relu')", ("t3",)),
        ("GRUCell(3, 5)", ("t3", "5")),
        ("LSTMCell(3, 5)", ("tb3", "b5", "b5")),
    ],
)
def test_cells_in_a_loop(text, shapes):
    def call(torch, cell, x, *states):
        state, seen = given(states), []
        for token in x:
            state = cell(token, state)
            seen += flat(state)
        return seen

    agree(run(text, call), *shapes)


@pytest.mark.parametrize(
    ("text", "states", "lengths", "first"),
    [
        ("LSTM(3, 5, 2, bidirectional=True)", ("445", "445"), [2, 5, 1, 4], True),
        ("GRU(3, 5, bidirectional=True)", (), [6, 3, 3, 1], False),
    ],
)
def test_packed_sequences(text, states, lengths, first):
    def call(torch, layer, x, *states):
        rnn, ordered = torch.nn.utils.rnn, lengths == sorted(lengths, reverse=True)
        packed = rnn.pack_padded_sequence(x, lengths if ordered else torch.tensor(lengths), first, ordered)
        y, last = layer(rnn.PackedSequence(2 * packed.data, *packed[1:3]), given(states))
        padded, counts = rnn.pad_packed_sequence(y, first, -1.0, 7 if first else None)
        return [y.data, padded, counts, torch.tensor(y.batch_sizes.tolist()), *flat(last)]

    agree(run(text, call), "463" if first else "643", *states)


def test_packing_a_list_of_token_ids():
    def program(torch, *sequences):
        packed = torch.nn.utils.rnn.pack_sequence(sequences, enforce_sorted=False).to("cpu")
        return packed.data, packed[2:], torch.nn.utils.rnn.pad_packed_sequence(packed, batch_first=True)

    agree(program, np.arange(2), np.arange(5, 9), np.arange(3))
