import pytest

from opwright import ops
from opwright.runtime.device import current
from opwright.runtime.observe import timing


@pytest.mark.parametrize("features", [["timestamp-query"], []])
def test_launches_are_run_again_and_timed_with_or_without_timestamps(monkeypatch, features):
    monkeypatch.setattr(current(), "features", [name for name in features if name in current().features])
    count = ops.zeros(1)
    launched = timing.launches(lambda: count.add_(1))
    assert (len(launched), count.item()) == (1, 1)
    assert timing.seconds(launched, budget=0) > 0
    assert count.item() >= 3
