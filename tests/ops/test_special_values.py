"""Every public op, with hostile values in each float input in turn, against its reference."""

import numpy as np
import pytest

from opwright.gen.pipeline import built_in_schema
from opwright.verify import cases
from opwright.verify.subject import Subject

PLANTED = {"nan": np.nan, "inf": np.inf, "-inf": -np.inf}
SCALED = {"large": 128, "huge": 2.0**50, "tiny": 2.0**-50, "zero": 0}
LEFT_OUT = [
    ("sample", ["logits"], ["nan"]),  # it raises, as its rejects show
    *((name, ["input"], [*PLANTED, *SCALED]) for name in ("multinomial", "bernoulli")),  # as do these
    ("binary_cross_entropy", ["input", "target"], [*PLANTED, "large", "huge"]),
    ("normal", ["std"], ["nan", "-inf"]),
    # Whether a NaN times a zero of the padding, or of the mask, counts is left open, as it is in PyTorch.
    *((name, ["weight"], PLANTED) for name in ("conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d")),
    ("scaled_dot_product_attention", ["value"], PLANTED),
    # The order of a sum decides whether these are infinite or NaN.
    *((name, ["input", "running_mean", "running_var"], ["inf", "-inf"]) for name in ("batch_norm", "instance_norm")),
    *((name, ["linear_bias"], ["-inf"]) for name in ("linear_cross_entropy", "quantized_linear_cross_entropy")),
    ("selective_scan", ["x", "dt", "C"], ["inf", "-inf"]),
    ("vq_ema_update", ["codebook", "counts"], ["inf", "-inf"]),
    # In float32 every code is then equally far.
    *(("vq_assign", [name], [kind]) for name, kind in (("input", "huge"), ("codebook", "tiny"))),
    # These results are past the range of their dtype.
    ("rnn_scan", ["weight"], ["huge"]),
    ("gated_delta_rule", ["k", "beta"], ["huge"]),
    ("to", ["input"], ["huge"]),
]


class InFloat32(Subject):
    def expect(self, *arguments):
        """What overflows float32 is infinite."""
        with np.errstate(over="ignore"):
            results = [None if x is None else np.asarray(x) for x in super().expect(*arguments)]
            return [x.astype(np.float32).astype(float) if x is not None and x.dtype == float else x for x in results]


def changed(values, kind):
    if kind in SCALED:
        return np.where(np.isfinite(values), values, 0) * SCALED[kind]
    return np.where(np.arange(values.size).reshape(values.shape) == values.size // 3, PLANTED[kind], values)


def hostile(op):
    spec = next((spec for spec in op.entry["samples"] if cases.size(op, spec)), op.entry["samples"][0])
    for name, drawn in cases.draw(op, spec, 0).items():
        if isinstance(drawn, cases.HostTensor) and drawn.dtype.is_floating_point:
            for kind in (*PLANTED, *SCALED):
                if not any(op.name == other and name in names and kind in kinds for other, names, kinds in LEFT_OUT):
                    tensor = {"values": changed(drawn.values, kind).tolist(), "dtype": drawn.dtype.name}
                    yield pytest.param(op, {**spec, name: tensor}, id=f"{op.name}-{name}-{kind}")


@pytest.mark.parametrize(
    ("op", "spec"), [case for op in built_in_schema().ops if not op.internal for case in hostile(op)]
)
def test_a_hostile_value_is_neither_swallowed_nor_spread(op, spec):
    InFloat32("opwright", op).check_values(spec)
