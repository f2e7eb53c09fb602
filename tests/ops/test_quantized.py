"""Every format of quantised weights through every kernel, against the `gguf` library's decoding."""

import gguf
import numpy as np
import pytest
from gguf_files import blocks
from support import assert_close, normal

import opwright as ow
from opwright import ops
from opwright.generated import ops as internal
from opwright.models.gguf.blocks import LAYOUTS, planes
from opwright.runtime.calls.variants import forcing
from opwright.runtime.tensor import upload


def matrix(code, rows=11, columns=512):
    data = blocks((rows, columns), code)
    values, scales = planes(data, code)
    held = ow.tensor(values), upload(ow.Tensor, scales, ow.bfloat16 if code == "MXFP4" else ow.float16), code.lower()
    return held, gguf.dequantize(data, gguf.GGMLQuantizationType[code])


@pytest.mark.parametrize("code", LAYOUTS)
def test_blocks_keep_their_weights(code):
    held, expected = matrix(code)
    assert_close(ops.dequantize(*held), expected, 1e-7)
    assert_close(ops.quantized_linear(ow.tensor(normal(1, 512)), *held), normal(1, 512) @ expected.T)


@pytest.mark.sweep
@pytest.mark.parametrize(("code", "rows"), [*((code, 1) for code in LAYOUTS), ("Q5_K", 7)])
def test_a_gpus_decoding_kernel_on_rows_longer_than_a_workgroup(code, rows):
    (held, expected), x = matrix(code, 19, 4352), normal(rows, 4352)
    with forcing("quantized_gemv", "Together", 0) as found:
        assert_close(internal.quantized_gemv(ow.tensor(x), *held), x @ expected.T, 2e-5)
        assert found()


@pytest.mark.sweep
def test_a_gpus_widest_decoding_kernel_with_the_norm_and_the_gate():
    x, norm = ow.tensor(normal(1, 4352)), ow.tensor(normal(4352, seed=1), ow.bfloat16)
    held = (*ops.quantize(ow.tensor(normal(38, 4352, seed=2) / 64, ow.bfloat16)), "nf4")
    expected = ops.swiglu(ops.linear(ops.rms_norm(x, 4352, norm, 1e-5), ops.dequantize(*held)))
    with forcing("quantized_gemv", "Together", 1) as found:
        assert_close(internal.quantized_gemv(x, *held, norm_weight=norm, eps=1e-5, activation="silu"), expected, 2e-5)
        assert found() > 1


@pytest.mark.parametrize("dtype", [ow.float32, ow.bfloat16])
def test_nf4_keeps_zeros_extremes_and_nans(dtype):
    weights = np.zeros((3, 64), np.float32)
    weights[1, :2], weights[2, 5] = (-3, 3), np.nan
    back = ops.dequantize(*ops.quantize(ow.tensor(weights, dtype)), "nf4").numpy()
    assert np.array_equal(back[:2], weights[:2])
    assert np.isnan(back[2, 5])
