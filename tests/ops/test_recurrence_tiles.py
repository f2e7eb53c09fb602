"""Each tile of a recurrence's step, on sizes that take several tiles and slabs and fill none of them."""

import math

import pytest

from opwright.gen.pipeline import built_in_schema
from opwright.plans import recurrences
from opwright.runtime.calls.variants import deciding
from opwright.verify.subject import Subject

pytestmark = pytest.mark.sweep
TOKENS, BATCH, WIDTH = 3, 35, 261
STATE = [BATCH, WIDTH]


def check(name, tile, gates, **spec):
    def decide(_, offer):
        if offer.planner != "recurrences.step":
            return offer[0]
        return next(x for x in offer.again(slack=math.inf) if (x.rows, x.across, x.tm, x.threads, x.depth) == tile)

    weight = {"shape": [gates * WIDTH, WIDTH], "range": [-0.1, 0.1]}
    with deciding(decide):
        Subject("opwright", built_in_schema().op_by_name[name]).check_values({"weight": weight, **spec})


@pytest.mark.parametrize("tile", recurrences.GATED_TILES, ids=str)
def test_forward(tile):
    name, gates = ("gru_scan", 3) if tile.threads == 512 else ("lstm_scan", 4)
    check(name, tile, gates, projected=[TOKENS, BATCH, gates * WIDTH], h=STATE, reverse=tile.rows == 16)


@pytest.mark.parametrize("tile", recurrences.PLAIN_TILES, ids=str)
def test_backward(tile):
    tape = {"shape": [5, TOKENS + 1, *STATE], "range": [0, 1]}
    grads = {"grad_y": [TOKENS, *STATE], "grad_h": STATE}
    check("recurrence_backward", tile, 3, cell="gru", tape=tape, reverse=tile.rows == 16, **grads)
