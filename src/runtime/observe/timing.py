"""How long the device takes over some launches, without the host's time or the compiler's."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Sequence

from opwright.runtime.backends.protocol import Command
from opwright.runtime.device import current
from opwright.runtime.observe.observers import Launched, observing

_WARM_UP = 0.25  # seconds of work that bring an idle GPU's clock back up
_STAYS_WARM = 0.2
_MOST_LAUNCHES = 128
_last_busy = -math.inf


def launches(work: Callable[[], object]) -> list[Launched]:
    """Call `work` once, and return its launches. They keep their tensors alive, so they can be run again."""
    found: list[Launched] = []
    with observing(on_launch=found.append):
        work()
    return found


def seconds(launched: Sequence[Launched], budget: float = 0.02) -> float:
    """The time of one run of these launches, which are repeated for about `budget` seconds on a warm device."""
    global _last_busy
    device, commands = current(), [one.command for one in launched]
    if not commands:
        return 0.0
    device.stream.synchronize()
    cold = not device.facts.software and time.perf_counter() - _last_busy > _STAYS_WARM
    warm_at = time.perf_counter() + _WARM_UP * cold
    while True:
        once = max(_run(commands, 1), 1e-6)
        repeats = max(1, min(int(min(budget, 0.02) / once), _MOST_LAUNCHES // len(commands)))
        if time.perf_counter() >= warm_at:
            break
        device.stream.extend(commands * repeats)
    end = time.perf_counter() + budget
    times = [_run(commands, repeats)]
    while time.perf_counter() < end:
        times.append(_run(commands, repeats))
    _last_busy = time.perf_counter()
    return statistics.median(times)


def _run(commands: list[Command], repeats: int) -> float:
    """By the device's timestamps, or else by the host's clock."""
    device = current()
    device.stream.synchronize()
    if "timestamp-query" in device.features:
        queued = commands * repeats
        batches = (queued[start : start + _MOST_LAUNCHES] for start in range(0, len(queued), _MOST_LAUNCHES))
        spans = [span for batch in batches for span in device.backend.submit_timed(batch, (True,))]
        if total := sum(max(end - start, 0) for start, end in spans):  # some drivers' timestamps stand still
            return total * 1e-9 / repeats
    began = time.perf_counter()
    device.stream.extend(commands * repeats)
    device.stream.synchronize()
    return (time.perf_counter() - began) / repeats
