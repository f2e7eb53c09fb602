"""Attention's options across several tiles, which the schema's samples are too short for."""

import numpy as np
import pytest
from support import assert_close, leaf, normal

import opwright as ow
from opwright import ops
from opwright.gen.pipeline import built_in_schema
from opwright.verify.subject import Subject
from opwright.verify.trials import trials, variant_trials

OPS = {op.name: op for op in built_in_schema().ops}
LENGTHS = [[3, 150, 1, 46], [64, 32, 104]]


def spans_of(lengths):
    ends = np.cumsum(lengths)
    return np.repeat(np.stack([ends - lengths, ends], 1), lengths, 0).tolist()


SHARED = {
    "query": [2, 2, 200, 8],
    "key": [2, 1, 200, 8],
    "value": [2, 1, 200, 8],
    "scale": 0.6,
    "window": 140,
    "spans": {"values": [spans_of(row) for row in LENGTHS], "dtype": "int32"},
    "softcap": 2.0,
}
BACKWARD = {
    "grad": [2, 200, 2, 8],
    "summaries": {"shape": [2, 200, 2, 4], "range": [0.5, 1.5]},
    "mask_needs_grad": False,
}


@pytest.mark.parametrize(
    ("name", "more"), [("attention", {"sinks": [2]}), ("attention_backward", {**BACKWARD, "seed": 1234567890123})]
)
def test_every_option_on_tiles(name, more):
    trial = next(variant_trials(Subject("opwright", OPS[name]), "Tiled", [SHARED | more | {"dropout_p": 0.2}]))
    trial.run(trial.spec)


@pytest.mark.units
def test_every_option_on_matrix_units():
    subject = Subject("opwright", OPS["mixed_attention"])
    spec = SHARED | {"sinks": [2]}
    for check in ("values", "gradients"):
        next(trials(subject, check)).run(spec)


def test_a_replay_drops_the_weights_that_dropout_would():
    q, k, v = (leaf(normal(2, 5, 4, seed=seed)) for seed in range(3))

    def gradient(attend):
        q.grad = None
        (attend() * v).sum().backward()
        return q.grad

    fused = ow.capture(lambda: gradient(lambda: ops.scaled_dot_product_attention(q, k, v, dropout_p=0.4)))
    for seed in range(4):
        ow.manual_seed(seed)
        found = fused().numpy()
        ow.manual_seed(seed)
        assert_close(found, gradient(lambda: ops.dropout((q @ k.mT / 2).softmax(-1), 0.4) @ v))
