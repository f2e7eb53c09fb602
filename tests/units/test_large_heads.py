"""`linear_cross_entropy` on a head that is too large to be packed whole."""

import numpy as np
import pytest
from support import allocated, assert_close, leaf, normal

import opwright as ow
from opwright import ops
from opwright.composites.quantized import Quantized
from opwright.nn.weights import linear_cross_entropy
from opwright.plans import elements

pytestmark = pytest.mark.units
CLASSES = 1000


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(elements, "LARGE_HEAD", 0)
    monkeypatch.setattr(elements, "LOGITS_AT_ONCE", 128 * 128)


def run(values, weight, labels, mixed, **settings):
    x = leaf(values)
    before = allocated()
    ow.reset_peak_memory()
    with ow.autocast(mixed):
        loss = linear_cross_entropy(x, weight, ow.tensor(labels), **settings)
    (loss * ops.full(loss.shape, 0.5)).sum().backward()
    return loss.numpy(), x.grad.numpy(), ow.memory_stats().peak - before


@pytest.mark.parametrize(
    ("quantized", "settings"), [(False, {}), (False, {"reduction": "none", "softcap": 4.0}), (True, {})]
)
def test_parts_give_the_loss_and_each_rows_gradient_in_less_memory(quantized, settings, monkeypatch):
    table = ow.tensor(normal(CLASSES, 64, seed=1) / 4)
    weight = Quantized(*ops.quantize(table), "nf4") if quantized else table
    labels = np.array([0, 127, 128, 999, 7, *range(20, 1000, 28)])
    values = normal(len(labels), 64)
    values[5:9] = 2.5 * table.numpy()[labels[5:9]]  # confident, so that their gradients are small differences
    problem = values, weight, labels
    loss, grad, held = run(*problem, True, ignore_index=7, **settings)
    exact_loss, exact_grad, _ = run(*problem, False, ignore_index=7, **settings)
    assert_close(loss, exact_loss, 3e-3)
    assert np.all(np.linalg.norm(grad - exact_grad, axis=1) <= 1e-2 * np.linalg.norm(exact_grad, axis=1))
    monkeypatch.setattr(elements, "LARGE_HEAD", 1 << 30)
    assert held < run(*problem, True, ignore_index=7, **settings)[2] / 2


@pytest.mark.parametrize("label", [-1, CLASSES])
def test_a_label_out_of_range_is_reported(label):
    with pytest.raises(IndexError, match=f"got {label}, valid from 0 to 999"):
        run(normal(40, 64), ow.tensor(normal(CLASSES, 64)), np.full(40, label), True)
