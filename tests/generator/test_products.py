"""A pack's functions on the built-in GEMM's operands and result."""

import numpy as np
import pytest
from support import assert_close, integers

import opwright as ow
from opwright.errors import ArgumentError, KernelError
from opwright.plans import gemm
from opwright.runtime.calls.variants import forcing
from opwright.runtime.observe.timing import launches

KERNEL = {
    "name": "every",
    "source": "every.wgsl",
    "product": ["a_operand", "b_operand", "epilogue"],
    "bindings": {"gate": "read", "bias": "read", "sums": "write"},
    "push": {"n": "u32", "alpha": "f32"},
    "constants": ["VA"],
}
OP = {
    "name": "every",
    "inputs": [
        {"name": "a", "dtype": "float", "shape": ["*batch", "m", "k"]},
        {"name": "gate", "dtype": "float", "shape": ["*batch", "m", "k"]},
        {"name": "b", "dtype": "float", "shape": ["*batch", "k", "n"], "strided": True},
        {"name": "bias", "dtype": "float", "shape": ["n"]},
    ],
    "outputs": [
        {"name": "result", "shape": ["*batch", "m", "n"], "dtype": "a.dtype"},
        {"name": "sums", "like": "result"},
    ],
    "launches": [{"kernel": "every", "push": {"alpha": 2}, "constants": {"VA": 3}}],
}
# These names are all the built-in kernels' too. No function keeps a zero, as the padding of a tile must.
SOURCE = """
fn finish(x: f32) -> f32 { return abs(x) * params.alpha; }
fn a_operand(value: f32, i: u32) -> f32 { return value * load_gate(i) + 1.0; }
fn b_operand(value: f32, i: u32) -> f32 { return value + {{ VA }}.0; }
fn epilogue(value: f32, i: u32) -> f32 {
    store_sums(i, value);
    return finish(value) + load_bias(i % params.n);
}
"""


def define(source=SOURCE, **fields):
    return ow.define({"kernels": [KERNEL | fields], "ops": [OP]}, {"every.wgsl": source})


def kernels_of(*batch, m, n, k, transposed=False):
    """Check a product, whose sums are exact, and return the kernels that it launched."""
    a, b, bias = integers(*batch, m, k), integers(*batch, k, n), integers(n)
    gate, results = np.flip(a, -1).copy(), []
    given = [ow.tensor(a), ow.tensor(gate), ow.tensor(b.swapaxes(-1, -2).copy()).mT if transposed else ow.tensor(b)]
    launched = launches(lambda: results.extend(define().every(*given, ow.tensor(bias))))
    sums = (a * gate + 1) @ (b + 3)
    assert_close(results[1].numpy(), sums, 0)
    assert_close(results[0].numpy(), 2 * abs(sums) + bias, 0)
    return [one.work.kernel.name for one in launched]


@pytest.mark.parametrize(
    ("kind", "sizes", "kernels"),
    [
        ("Plain", (5, 7, 9), ["gemm_plain"]),
        ("VectorAlongN", (2, 8, 8200), ["gemv_along_n", "gemm_finish"]),
        ("VectorAlongK", (2, 7, 36), ["gemv_along_k"]),
        pytest.param("Serial", (13, 12, 22), ["gemm_serial"], marks=pytest.mark.sweep),
        pytest.param("Tiled", (13, 12, 22), ["gemm_tiled"], marks=pytest.mark.sweep),
        pytest.param("Tiled", (12, 9, 8192), ["gemm_tiled", "gemm_finish"], marks=pytest.mark.sweep),
    ],
)
def test_each_kind_of_gemm_takes_the_functions_with_no_other_launch(kind, sizes, kernels):
    with forcing("gemm", kind):
        assert kernels_of(2, **dict(zip("mnk", sizes, strict=True)), transposed=kind == "VectorAlongK") == kernels


def test_an_operand_that_is_used_often_is_computed_first(monkeypatch):
    monkeypatch.setattr(gemm, "computes_operand_first", lambda *_: True)
    assert kernels_of(m=5, n=7, k=8, transposed=True)[:2] == ["hooked_copy"] * 2


@pytest.mark.units
@pytest.mark.parametrize(("k", "last"), [(37, "gemm_units"), (4096, "gemm_finish")])
def test_on_matrix_units(k, last):
    with ow.autocast():
        kernels = kernels_of(m=20, n=12, k=k, transposed=k == 37)
    assert (kernels[:3], kernels[-1]) == (["to_blocks", "to_blocks", "gemm_units"], last)


@pytest.mark.parametrize(("rows", "batch"), [((2, 3), ()), ((), ()), ((2, 1, 3), (2, 1))])
def test_leading_dimensions_are_merged(rows, batch):
    op = {
        "name": "negated",
        "kernels": [{"name": "negated", "source": "negated.wgsl", "product": ["epilogue"]}],
        "inputs": [{"name": "a", "dtype": "float"}, {"name": "b", "dtype": "float"}],
        "outputs": [{"name": "result", "shape": "[*a.shape[:-1], b.shape[-1]]", "dtype": "a.dtype"}],
        "launches": [{"kernel": "negated"}],
    }
    lib = ow.define({"ops": [op]}, {"negated.wgsl": "fn epilogue(value: f32, i: u32) -> f32 { return -value; }"})
    a, b = integers(*rows, 5), integers(*batch, 5, 4)
    assert_close(lib.negated(ow.tensor(a), ow.tensor(b)).numpy(), -(a @ b), 0)


def test_one_tensor_as_both_operands_and_a_replay():
    x, values = ow.tensor(integers(3, 3)), integers(3, 3)
    lib = define()
    step = ow.capture(lambda x: lib.every(x, x, x, x[0])[1])
    for scale in (1, 2, 3):
        assert_close(step(x * scale).numpy(), ((scale * values) ** 2 + 1) @ (scale * values + 3))


def test_a_compiler_error_is_at_the_packs_line():
    x = ow.ops.ones(3, 3)
    with pytest.raises(KernelError, match=r"(?s)every\.wgsl:3: .*load_gate must be u32, but is f32"):
        define(SOURCE.replace("load_gate(i)", "load_gate(value)")).every(x, x, x, x[0])


@pytest.mark.parametrize(
    ("source", "fields", "message"),
    [
        (SOURCE.replace("fn epilogue", "fn prologue"), {}, r"must define `fn epilogue\(value: f32, i: u32\) -> f32`"),
        (SOURCE, {"product": ["epilogue"]}, "a_operand, which would never be called"),
        (SOURCE, {"workgroup": 64}, "a product has no 'workgroup'"),
        (SOURCE, {"bindings": KERNEL["bindings"] | {"a": "read"}}, "has the binding 'a' already"),
        (SOURCE, {"push": dict.fromkeys(["n", "alpha", "p", "q", "r", "s"], "u32")}, "the limit is 128"),
    ],
)
def test_a_mistake_in_a_product_is_named(source, fields, message):
    with pytest.raises(ArgumentError, match=message):
        define(source, **fields)
