"""Every public op, forward and backward, with each axis in turn past a dispatch's and a loop's 65,535."""

import math

import pytest

from opwright.gen.pipeline import built_in_schema
from opwright.verify import shapes, subject

pytestmark = pytest.mark.sweep
LONG = 70_000
LARGEST = 1 << 21


def each_long(least, make):
    """The call that `make` gives for these extents, with each in turn long."""
    return [make(*least[:axis], LONG, *least[axis + 1 :]) for axis in range(len(least))]


def image(**settings):
    return each_long((1, 1, 2, 2), lambda *shape: {"input": list(shape), **settings})


def convolution(order):
    return each_long(
        (1, 1, 1, 2, 2), lambda n, a, b, h, w: {"input": [n, a, h, w], "weight": [*(a, b)[::order], 2, 2], "bias": [b]}
    )


def delta(batch, heads):
    small = {"shape": [batch, 2, heads, 2], "range": [-0.5, 0.5]}
    gate = {"shape": [batch, 2, heads], "range": [0, 1]}
    return {"q": small, "k": small, "v": small, "g": {**gate, "range": [-1, 0]}, "beta": gate}


def scan(batch, heads):
    keys, steps = [batch, 2, 1, 2], {"shape": [batch, 2, heads], "range": [0, 1]}
    return {"x": [batch, 2, heads, 1], "dt": steps, "A": {**steps, "range": [-1, 0]}, "B": keys, "C": keys}


def grouped(rows, k, **weights):
    return {"input": [rows, k], "offsets": {"values": [1, rows]}, **weights}


def q4_0(rows, blocks=1):
    return {"values": [rows, 4 * blocks], "scales": {"shape": [rows, blocks], "range": [0, 0.01]}, "format": "q4_0"}


def picks(count, rows):
    return {"shape": [count], "dtype": "int32", "range": [0, rows]}


def slices(count, rows, width):
    return {"input": [rows, width], "dim": 0, "index": picks(count, rows), "source": [count, width]}


# Where the extents of the first sample depend on each other or on its attributes.
BY_HAND = {
    "group_norm": each_long((1, 2, 4), lambda n, c, w: {"input": [n, c, w], "num_groups": 2, "weight": [c]}),
    "rope": each_long((1, 1, 1, 2), lambda n, t, h, d: {"x": [n, t, h * d], "num_heads": h, "head_dim": d}),
    "conv1d": each_long((1, 1, 1, 3), lambda n, a, b, w: {"input": [n, a, w], "weight": [b, a, 2], "bias": [b]}),
    "conv2d": convolution(-1),
    "conv_transpose2d": convolution(1),
    "avg_pool2d": image(kernel_size=2),
    "max_pool2d": image(kernel_size=2),
    "adaptive_avg_pool2d": image(output_size=1),
    "adaptive_max_pool2d": image(output_size=1),
    "unfold": [{"input": [1, 2, LONG], "kernel_size": 2}],
    # These only reshape for other ops, whose other axes are stretched there.
    **{name: [{"input": [1, LONG], "kernel_size": 2}] for name in ("avg_pool1d", "max_pool1d")},
    **{name: [{"input": [1, LONG], "output_size": 3}] for name in ("adaptive_avg_pool1d", "adaptive_max_pool1d")},
    **{name: [{"input": [1, LONG, 4]}] for name in ("dropout1d", "dropout2d", "instance_norm")},
    "conv_transpose1d": [{"input": [1, 1, LONG], "weight": [1, 1, 3], "stride": 2}],
    "interpolate": image(size=[3, 3], mode="bilinear"),
    "causal_conv1d": each_long((1, 2, 1), lambda n, t, c: {"x": [n, t, c], "weight": [c, 3], "bias": [c]}),
    "rnn_scan": [{"projected": [2, LONG, 1], "weight": [1, 1], "h": [LONG, 1]}],
    **{name: [] for name in ("gru_scan", "lstm_scan")},  # they share its kernels
    "vq_ema_update": [
        {
            "codebook": [LONG, 2],
            "counts": {"shape": [LONG], "range": [0, 1]},
            "input": [3, 2],
            "indices": picks(3, LONG),
        }
    ],
    "gated_delta_rule": each_long((1, 1), delta),
    "selective_scan": each_long((1, 1), scan),  # test_selective_scan.py has many tokens
    "scaled_dot_product_attention": each_long(
        (1, 2, 2), lambda n, q, k: {"query": [n, q, 2], "key": [n, k, 2], "value": [n, k, 2]}
    ),
    "unpatchify": [{"tokens": [1, LONG, 4], "grid_height": LONG, "grid_width": 1, "patch_size": 2}],
    "split": [{"input": [LONG, 2], "split_size_or_sections": "30000"}],
    "unbind": [{"input": [LONG, 2], "dim": 1}],
    "select": [{"input": [2, LONG], "dim": 1, "index": -1}],
    "movedim": [{"input": [2, LONG], "source": 0, "destination": 1}],
    "repeat": each_long((2, 2), lambda n, times: {"input": [n], "repeats": [times]}),
    "take_along_dim": each_long((2, 2), lambda n, rows: {"input": [rows], "indices": picks(n, rows), "dim": 0}),
    **dict.fromkeys(("index_add", "index_copy"), each_long((2, 2, 1), slices)),
    "diag": each_long((3, 3), lambda *shape: {"input": list(shape)}),
    "patchify": each_long((1, 1, 2, 2), lambda *shape: {"image": list(shape), "patch_size": 2}),
    "pixel_shuffle": each_long((1, 4, 1, 1), lambda *shape: {"input": list(shape), "upscale_factor": 2}),
    "pixel_unshuffle": image(downscale_factor=2),
    "pad": image(pad=[1, 2, 0, 1]) + image(pad=[1, 1, 0, 1], mode="reflect")[-1:],
    "clamp": [{"input": {"shape": [LONG], "range": [-99, 99]}, "min": -50, "max": 50}],  # few values near its kinks
    "sort": each_long((2, 2), lambda *shape: {"input": {"shape": list(shape), "dtype": "int32"}}),  # floats would tie
    "paged_append": [
        {
            **{name: [1, LONG, 1, 2] for name in ("key_pages", "value_pages")},
            **{name: [1, 1, LONG, 2] for name in ("key", "value")},
            "page_table": {"values": [[0]], "dtype": "int32"},
            "lengths": {"values": [LONG], "dtype": "int32"},
        }
    ],
    "grouped_linear": each_long((3, 2, 2), lambda r, n, k: grouped(r, k, weight=[2, n, k])),
    "quantized_grouped_linear": [grouped(LONG, 32, values=[2, 2, 4], scales=[2, 2, 1], format="q4_0")],
    "quantize": [{"input": [1, LONG + 16]}],
    "dequantize": each_long((1, 1), q4_0),
    "quantized_embedding": each_long((2, 2), lambda n, rows: {"input": picks(n, rows), **q4_0(rows)}),
    "quantized_linear": [{"input": [2, 32], **q4_0(LONG)}],
    "quantized_linear_cross_entropy": [{"input": [LONG, 32], "target": picks(LONG, 2), **q4_0(2)}],
    "paged_attention": [],  # its reference is too slow; test_long_lines.py has it
}


def stretched(under_test):
    """The first sample with each extent long, and the others as short as the op allows."""
    op = under_test.op
    spec = op.entry["samples"][0]
    extents = {n for shape in shapes.shapes_of(op, spec) for n in shape if n > 1}
    for extent in sorted(extents):
        for others in (dict.fromkeys(extents, 3), {}):
            case = shapes.resized(op, spec, {**others, extent: LONG})
            if max(map(math.prod, shapes.shapes_of(op, case))) <= LARGEST and under_test.accepts(case, LARGEST):
                yield case
                break


def has_axes(op):
    return not op.internal and BY_HAND.get(op.name, any(shapes.shapes_of(op, op.entry["samples"][0])))


@pytest.mark.parametrize("op", [op for op in built_in_schema().ops if has_axes(op)], ids=lambda op: op.name)
def test_long_axes(op, monkeypatch):
    monkeypatch.setattr(subject, "_SPOT_CHECKS", 1)
    under_test = subject.Subject("opwright", op)
    found = BY_HAND.get(op.name) or list(stretched(under_test))
    assert found
    for case in found:
        under_test.check_values(case)
        if wanted := under_test.gradient_inputs(case):
            under_test.check_gradients(case, wanted)
