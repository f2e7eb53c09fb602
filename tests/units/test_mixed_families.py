"""Families under autocast: a hybrid, a state-space model, and one with borrowed keys and capped logits."""

import numpy as np
import pytest
from family_configs import TEXT

import opwright as ow
from opwright import models

pytestmark = pytest.mark.units
SHORT = {
    "qwen3_5_text": {"num_hidden_layers": 2},
    "mamba2": {"num_hidden_layers": 1},
    "gemma4_text": {"num_hidden_layers": 2, "layer_types": ["full_attention"] * 2, "num_kv_shared_layers": 1},
}


@pytest.mark.parametrize("name", SHORT)
def test_an_adapters_gradients_are_nearly_those_of_float32(name):
    ow.manual_seed(0)
    model = models.from_config(TEXT[name] | SHORT[name] | {"initializer_range": 0.05})
    model.add_adapter(4)
    ids, targets = map(ow.tensor, np.random.default_rng(0).integers(131, size=(2, 2, 24)))

    def gradients(mixed):
        model.zero_grad()
        with ow.autocast(mixed):
            loss = model.loss(ids, targets)
        loss.backward()
        return np.concatenate([p.grad.numpy().ravel() for p in model.parameters() if p.requires_grad])

    exact = gradients(False)
    assert 0 < np.linalg.norm(gradients(True) - exact) < 2e-2 * np.linalg.norm(exact)
