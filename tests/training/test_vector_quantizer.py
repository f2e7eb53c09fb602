import numpy as np
import pytest
from support import assert_close, leaf, normal

import opwright as ow
from opwright import nn


def test_the_gradient_goes_straight_through_and_the_loss_draws_codes_and_vectors_together():
    layer, codes = nn.VectorQuantizer(6, 4, commitment_cost=0.5, decay=None, dim=1), normal(6, 4, seed=1)
    layer.load_state_dict({"codebook": codes})
    x, upstream = leaf(normal(2, 4, 5)), normal(2, 4, 5, seed=2)
    quantized, indices, loss = layer(x)
    ((quantized * ow.tensor(upstream)).sum() + loss).backward()

    nearest = np.square(x.numpy()[:, None] - codes[..., None]).sum(2).argmin(1)
    gaps = x.numpy() - codes[nearest].transpose(0, 2, 1)
    assert np.array_equal(indices.numpy(), nearest)
    assert np.array_equal(quantized.numpy(), codes[nearest].transpose(0, 2, 1))
    assert np.array_equal(layer.decode(indices).numpy(), quantized.numpy())
    assert_close(loss, 1.5 * np.square(gaps).mean())
    assert_close(x.grad, upstream + gaps / gaps.size)
    assert_close(layer.codebook.grad, np.einsum("btk,bdt->kd", np.eye(6)[nearest], -2 * gaps / gaps.size))


def test_moving_averages_find_the_clusters_in_a_captured_step_and_only_in_training():
    centres = np.float32([[4, 0, 0, 0], [0, -4, 0, 0]])
    layer = nn.VectorQuantizer(3, 4, decay=0.9)
    layer.load_state_dict({"codebook": np.float32([*centres / 8, [9, 9, 9, 9]]), "counts": np.zeros(3)})
    assert not list(layer.parameters())
    step = ow.capture(lambda x: layer(x).loss)
    losses = [step(ow.tensor(centres + normal(50, 2, 4, seed=seed) / 4)).item() for seed in range(5)]
    learned = layer.codebook.numpy()
    assert losses[-1] < losses[0] / 10
    assert_close(learned, [*centres, [9, 9, 9, 9]], 0.05)
    assert_close(layer.counts, np.array([50, 50, 0]) * (1 - 0.9**5))
    layer.eval()
    step(ow.tensor(normal(50, 2, 4)))
    assert np.array_equal(layer.codebook.numpy(), learned)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.VectorQuantizer(0, 4), "must be positive"),
        (lambda: nn.VectorQuantizer(2, 4, decay=1), "decay must be"),
        (lambda: nn.VectorQuantizer(2, 4)(ow.zeros(4, 3)), "dimension -1 must be embedding_dim"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
