"""RNN, GRU and LSTM. tests/peers compares them with PyTorch's."""

import numpy as np
import pytest
from support import assert_close, normal

import opwright as ow
from opwright import nn
from opwright.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence
from opwright.runtime.observe import observing

TOKENS = normal(5, 2, 3)


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
def test_token_by_token_equals_one_pass(kind):
    ow.manual_seed(0)
    layer, x = kind(3, 4, 2), ow.tensor(TOKENS)
    whole, last = layer(x)
    state, pieces = None, []
    with ow.no_grad():  # which keeps two slots of the tape in place of one for each token
        for piece in x.split([1, 3, 1]):
            y, state = layer(piece, state)
            pieces.append(y)
    assert_close(ow.cat(pieces), whole)
    assert_close(state[-1], last[-1])


def test_a_packed_sequence_is_read_as_if_it_were_alone_and_a_replay_trains_as_eager_steps_do():
    def train(wrap):
        ow.manual_seed(0)
        layer, x = nn.LSTM(3, 4, bidirectional=True), ow.tensor(TOKENS)
        optimizer = ow.optim.SGD(layer.parameters(), 0.5)

        def step(x):
            optimizer.zero_grad()
            y, _ = pad_packed_sequence(layer(pack_padded_sequence(x, [2, 5], enforce_sorted=False))[0])
            y.sum().backward()
            optimizer.step()
            return y.detach()

        alone, step = layer(x[:2, 0])[0].numpy(), wrap(step)
        found = np.array([step(x).numpy() for _ in range(4)])
        assert_close(found[0, :, 0], np.pad(alone, ((0, 3), (0, 0))))
        assert found[3].sum() < found[2].sum()
        return found

    assert np.array_equal(train(ow.capture), train(lambda step: step))


def test_a_scan_is_a_launch_for_each_token_and_each_counts_only_its_share_of_the_bytes():
    def steps(tokens):
        found = []
        with observing(on_launch=found.append):
            ow.lstm_scan(ow.zeros(tokens, 2, 16), ow.zeros(16, 4), ow.zeros(16))
        return [one.work for one in found if one.work.kernel.name == "recurrence_step"]

    few, many = steps(10), steps(40)
    assert (len(few), len(many), many[-1].flops) == (10, 40, 2 * 2 * 16 * 4)
    assert many[0].bytes <= few[0].bytes


def test_every_weight_starts_uniform_within_the_root_of_the_width():
    ow.manual_seed(0)
    for parameter in nn.GRU(3, 100).parameters():
        assert 0.09 < np.abs(parameter.numpy()).max() <= 0.1


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: nn.LSTM(3, 0), ValueError, "LSTM: hidden_size must be positive"),
        (lambda x: nn.GRU(3, 4, dropout=2), ValueError, "dropout must be from 0 to 1"),
        (lambda x: nn.GRU(3, 4, proj_size=2), ValueError, "proj_size is not supported"),
        (lambda x: nn.RNN(3, 4, nonlinearity="gelu"), ValueError, "nonlinearity must be one of"),
        (lambda x: nn.GRU(2, 4)(x), ValueError, "GRU: input's last dimension must be input_size"),
        (lambda x: nn.GRU(3, 4)(x[:0]), ValueError, "GRU: the sequence must have at least one token"),
        (lambda x: nn.GRU(3, 3, batch_first=True)(x, x[:1]), ValueError, r"hx must have the shape \[1, 5, 3\]"),
        (lambda x: nn.LSTM(3, 3)(x, x[:2]), TypeError, "hx must be the pair"),
        (lambda x: nn.LSTMCell(3, 4)(x), ValueError, "LSTMCell: input must have 1 or 2 dimensions"),
        (lambda x: pack_padded_sequence(x, [2, 5]), ValueError, "enforce_sorted=False"),
        (lambda x: pack_padded_sequence(x, [6, 5]), ValueError, "none past the tokens"),
        (lambda x: pack_padded_sequence(x, [5, 0]), ValueError, "lengths must be positive"),
        (lambda x: PackedSequence(x, [2, 2]), ValueError, "add up to data's length"),
        (lambda x: pad_packed_sequence(PackedSequence(x, [3, 2]), total_length=1), ValueError, "too short"),
    ],
)
def test_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call(ow.tensor(TOKENS))
