"""The scaled rotations of `nn.Attention`, against transformers' frequencies."""

import numpy as np
import pytest

from opwright import nn

pytestmark = pytest.mark.peer

SHORT, LONG = np.linspace(1, 2, 6).tolist(), np.linspace(1, 9, 6).tolist()
ORIGINAL = {"original_max_position_embeddings": 64}


@pytest.mark.parametrize(
    ("scaling", "theirs"),
    [
        (nn.YaRN(4, 64), {"rope_type": "yarn", "factor": 4.0, **ORIGINAL}),
        (
            nn.YaRN(4, 64, 8, 2, truncate=False),
            {"rope_type": "yarn", "factor": 4.0, "beta_fast": 8, "beta_slow": 2, "truncate": False, **ORIGINAL},
        ),
        (
            nn.LongRoPE(SHORT, LONG, 64, factor=4),
            {"rope_type": "longrope", "short_factor": SHORT, "long_factor": LONG, **ORIGINAL},
        ),
        (nn.ProportionalRoPE(0.75, 2), {"rope_type": "proportional", "factor": 2.0}),
    ],
)
def test_same_frequencies(scaling, theirs):
    from transformers import LlamaConfig
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    parameters = {"rope_theta": 100.0, "partial_rotary_factor": 0.75, **theirs}
    config = LlamaConfig(head_dim=16, max_position_embeddings=256, rope_parameters=parameters)
    turning = 16 if isinstance(scaling, nn.ProportionalRoPE) else 12
    rotation = nn.Attention(16, 1, theta_base=100.0, rope_scaling=scaling, rotary_dim=turning).rotation
    for length in (64, 65):
        frequencies, amplitude = ROPE_INIT_FUNCTIONS[theirs["rope_type"]](config, seq_len=length)
        ours = 100.0 ** (-np.arange(0, turning, 2) / turning) * rotation.speeds_for(length)
        np.testing.assert_allclose(ours, frequencies, rtol=1e-5)
        assert rotation.amplitude == pytest.approx(amplitude)
