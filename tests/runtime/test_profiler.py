import json

import pytest

import opwright as ow
from opwright import ops

pytestmark = pytest.mark.both_runtimes


@pytest.mark.parametrize("wrap", [lambda fn: fn, ow.capture], ids=["eager", "replayed"])
def test_each_launch_is_timed_and_named(wrap):
    x, weight = ops.randn(64, 32), ops.randn(16, 32, requires_grad=True)

    def step():
        weight.grad = None
        ops.linear(ops.silu(x), weight).backward(x[:, :16])

    step = wrap(step)
    step()
    with ow.profile() as profile:
        step()
        step()
    rows = {row.name: row for row in profile.rows()}
    assert {name: row.calls for name, row in rows.items()} == {"silu": 2, "linear": 2, "linear backward": 2}
    assert (rows["silu"].bytes, rows["linear"].flops) == (2 * 2 * 4 * 64 * 32, 2 * 2 * 64 * 32 * 16)
    assert all(event.seconds > 0 for event in profile.events)
    assert sum(row.share for row in profile.rows("kernel")) == pytest.approx(1)
    assert all(text in str(profile) for text in ("GB/s", "TFLOP/s", "gemm_"))


def test_the_trace_is_in_chromes_format(tmp_path):
    with ow.profile() as profile:
        result = ops.ones(8) + 1
    profile.export_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    spans = [event for event in events if event["ph"] == "X"]
    assert [span["name"] for span in spans] == ["ones", "add", "copy", "add"]
    assert spans[0]["ts"] == 0 < spans[0]["dur"] <= spans[1]["ts"] + 1e-3
    assert result.tolist() == [2] * 8


def test_an_error_inside_ends_the_profile():
    with pytest.raises(ValueError, match="already running"), ow.profile(), ow.profile():
        pass
    with ow.profile() as profile:
        ops.ones(1)
    assert len(profile.events) == 1
