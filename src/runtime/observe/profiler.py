"""`opwright.profile`: device time for each op and kernel, from timestamp queries."""

from __future__ import annotations

import contextlib
import json
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from opwright.errors import ArgumentError, DeviceError
from opwright.runtime.backends.protocol import Claim, Command
from opwright.runtime.device import current
from opwright.runtime.observe.observers import Launched, Work, observing
from opwright.runtime.state import refuse_in_capture


@dataclass(frozen=True)
class Event:
    """One launch. Times are in seconds on the device's clock."""

    op: str
    kernel: str
    start: float
    seconds: float
    bytes: int
    flops: int


@dataclass(frozen=True)
class Row:
    """The launches of one op or kernel, added up."""

    name: str
    calls: int
    seconds: float
    share: float
    bytes: int
    flops: int

    @property
    def rate(self) -> str:
        if self.seconds <= 0:
            return ""
        amount, unit = (self.flops / 1e12, "TFLOP/s") if self.flops else (self.bytes / 1e9, "GB/s")
        rate = amount / self.seconds
        return f"{rate:,.{3 if rate < 1 else 1 if rate < 100 else 0}f} {unit}"


class Profile:
    """The launches of a `with opwright.profile()` block. It is complete once the block has ended."""

    def __init__(self) -> None:
        self.events: list[Event] = []

    @property
    def seconds(self) -> float:
        return sum(event.seconds for event in self.events)

    def rows(self, by: Literal["op", "kernel"] = "op") -> list[Row]:
        """The slowest first. A composite's launches count toward it, and a gradient's toward "OP backward"."""
        if by not in ("op", "kernel"):
            raise ArgumentError(f"profile: by must be 'op' or 'kernel' (got {by!r})")
        groups: defaultdict[str, list[Event]] = defaultdict(list)
        for event in self.events:
            groups[getattr(event, by)].append(event)
        rows, whole = [], self.seconds or 1.0
        for name, events in groups.items():
            seconds = sum(event.seconds for event in events)
            moved, flops = sum(event.bytes for event in events), sum(event.flops for event in events)
            rows.append(Row(name, len(events), seconds, seconds / whole, moved, flops))
        return sorted(rows, key=lambda row: -row.seconds)

    def table(self, by: Literal["op", "kernel"] = "op") -> str:
        rows = self.rows(by)
        width = max([len(by), *(len(row.name) for row in rows)])
        lines = [f"{by:<{width}}  {'calls':>6}  {'time, ms':>10}  {'share':>6}  {'rate':>16}"]
        lines += [
            f"{row.name:<{width}}  {row.calls:>6}  {row.seconds * 1e3:>10.3f}  {row.share:>6.1%}  {row.rate:>16}"
            for row in rows
        ]
        return "\n".join([*lines, f"{'total':<{width}}  {len(self.events):>6}  {self.seconds * 1e3:>10.3f}"])

    def __str__(self) -> str:
        return f"{self.table('op')}\n\n{self.table('kernel')}"

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write a trace that Perfetto and chrome://tracing open, with a track of ops and one of kernels."""
        origin = min((event.start for event in self.events), default=0.0)
        trace: list[dict[str, object]] = []
        for track, by in enumerate(("op", "kernel"), 1):
            trace.append({"ph": "M", "pid": 1, "tid": track, "name": "thread_name", "args": {"name": f"{by}s"}})
            trace += [
                {"ph": "X", "pid": 1, "tid": track, "name": getattr(event, by)}
                | {"ts": (event.start - origin) * 1e6, "dur": event.seconds * 1e6}
                | {"args": {"bytes": event.bytes, "flops": event.flops}}
                for event in self.events
            ]
        Path(path).write_text(json.dumps({"traceEvents": trace, "displayTimeUnit": "ms"}), encoding="utf-8")


@contextlib.contextmanager
def profile() -> Iterator[Profile]:
    """Time every launch in a `with` block, replayed ones too. Each batch is waited for, so the block runs slower."""
    refuse_in_capture("starting the profiler", "put the profile around the captured call")
    device, result = current(), Profile()
    if "timestamp-query" not in device.features:
        raise DeviceError(f"profile: the adapter {device.adapter.name} has no timestamp queries")
    if device.stream.submit != device.backend.submit:
        raise ArgumentError("profile: another profile is already running")
    work: dict[int, tuple[Command, Work]] = {}

    def note(launched: Launched) -> None:
        work[id(launched.command)] = launched.command, launched.work

    def submit(commands: Sequence[Command], claim: Claim) -> None:
        for command, (start, end) in zip(commands, device.backend.submit_timed(commands, claim), strict=True):
            if id(command) in work:
                done, seconds = work.pop(id(command))[1], max(end - start, 0) * 1e-9
                result.events.append(Event(done.op, done.kernel.label, start * 1e-9, seconds, done.bytes, done.flops))

    device.stream.flush()
    device.stream.submit = submit
    try:
        with observing(on_launch=note):
            yield result
            device.stream.flush()
    finally:
        device.stream.submit = device.backend.submit
