"""Every public op, with a NaN in each float input in turn: it must reach the outputs that the reference gives it to."""

import numpy as np
import pytest

from opwright.gen.pipeline import built_in_schema
from opwright.verify import cases
from opwright.verify.subject import Subject

ELSEWHERE = {
    ("sample", "logits"),  # it raises, as its rejects show
    # Whether a NaN times a zero of the padding, or of the mask, counts is left open, as it is in PyTorch.
    *((name, "weight") for name in ("conv1d", "conv2d", "conv_transpose2d")),
    ("scaled_dot_product_attention", "value"),
}


def planted(op):
    spec = op.entry["samples"][0]
    for name, drawn in cases.draw(op, spec, 0).items():
        if isinstance(drawn, cases.HostTensor) and drawn.dtype.is_floating_point and (op.name, name) not in ELSEWHERE:
            values = drawn.values.copy()
            values.flat[values.size // 3] = np.nan
            yield pytest.param(
                op, {**spec, name: {"values": values.tolist(), "dtype": drawn.dtype.name}}, id=f"{op.name}-{name}"
            )


@pytest.mark.parametrize(
    ("op", "spec"), [case for op in built_in_schema().ops if not op.internal for case in planted(op)]
)
def test_a_nan_is_neither_swallowed_nor_spread(op, spec):
    Subject("opwright", op).check_values(spec)
