import pytest

import opwright as ow
from opwright.runtime.device import current
from opwright.runtime.workgroup_memory import workgroup_bytes

DECLARATIONS = """
const SIDE = 0x10u;
const AREA: u32 = SIDE * (SIDE + 1);
alias Triple = vec3<f32>;
struct Entry { key: atomic<u32>, where: Triple, rest: array<vec2f, 3>, }
"""


@pytest.mark.parametrize(
    ("kind", "size"),
    [
        ("u32", 16),
        ("array<f32, 100>", 400),
        ("array<Triple, AREA>", 16 * 272),
        ("array<array<vec2<i32>, 4>, max(SIDE / 3u, 2)>", 160),
        ("array<Entry, 1 << 3>", 64 * 8),
        ("array<mat3x3f, 2>", 96),
        ("array<f32, countOneBits(SIDE)>", 0),
    ],
)
def test_a_variable_takes_what_the_layout_rules_say(kind, size):
    source = f"{DECLARATIONS} var<workgroup> held: {kind}; fn entry_point() {{ if (true) {{}} _ = &held; }}"
    assert workgroup_bytes(source) == size


def test_only_variables_that_the_entry_point_reaches_count():
    source = """
var<workgroup> a: array<f32, 4>; var<workgroup> b: array<f32, 8>; var<workgroup> c: array<f32, 16>;
fn unused() { b[0] = 1.0; }
fn inner() { a[0] = params.c; /* b */ }
fn outer() { inner(); }  // unused()
fn entry_point() { outer(); }
"""
    assert workgroup_bytes(source) == 16


def test_a_kernel_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(current(), "shared_bytes", 100)
    monkeypatch.setattr(current(), "software", False)
    monkeypatch.setattr(current(), "programs", {})
    monkeypatch.setattr(current(), "bound", {})
    with pytest.raises(
        ow.errors.LimitError, match=r"softmax: it takes \d+ bytes .* has 100 \(max-compute-workgroup-st"
    ):
        ow.ops.ones(2, 1001).softmax(1)
