"""Plans for the ops that go along a sequence: paged attention, the causal convolution and the delta rule."""

from __future__ import annotations

from dataclasses import dataclass

from opwright.plans.arithmetic import ceil_div, clip, next_power_of_two
from opwright.plans.core import Candidate, DeviceFacts, planner, ranked

DELTA_TOKENS = 1 << 15  # of a launch: under Mesa's cap on iterations, and short enough for a display driver's watchdog


@dataclass(frozen=True)
class Paged(Candidate):
    """Each `chunk` of a query's keys gives a partial result, and a second launch merges the `splits`."""

    chunk: int
    splits: int
    lanes: int  # invocations that share a chunk
    parts: int  # invocations that share the sum for an output
    threads = 128
    whole = False

    @property
    def shared_bytes(self) -> int:
        return 32 * self.threads * (self.parts > 1)


@dataclass(frozen=True)
class Whole(Paged):
    """A workgroup for each query, in one launch. It keeps each key's weight and place in workgroup memory."""

    threads = 256
    whole = True

    @property
    def shared_bytes(self) -> int:
        return 8 * 1024 + 24 * self.threads


@dataclass(frozen=True)
class PagedSubgroup(Paged):
    variant = "subgroup"
    requires = "subgroups"


@dataclass(frozen=True)
class PagedSerial(Paged):
    variant = "serial"


@planner
def paged(
    queries: int, keys: int, depth: int, vector: int, device: DeviceFacts
) -> list[Whole | PagedSubgroup | PagedSerial]:
    """For so many queries in all, each of which may see so many keys."""
    chunk = clip(next_power_of_two(keys * queries // (16 if device.software else 32768)), 8, 16384)
    splits = max(ceil_div(keys, chunk), 1)
    options: dict[Whole | PagedSubgroup | PagedSerial, bool] = {}
    if keys <= 1024 and depth <= Whole.threads * vector:
        parts = min(32, Whole.threads * vector // next_power_of_two(depth))
        options[Whole(keys, 1, Whole.threads, parts)] = not device.software and queries <= 1024
    if device.subgroups:
        options[PagedSubgroup(chunk, splits, lanes=4, parts=16 if splits > 8 else 1)] = not device.software
    return ranked(options | {PagedSerial(chunk, splits, lanes=1, parts=1): True})


@dataclass(frozen=True)
class Runs(Candidate):
    """An invocation owns a `run` of tokens, whose windows share their loads."""

    run: int
    runs: int


@planner
def causal_conv(tokens: int, device: DeviceFacts) -> list[Runs]:
    run = 4 if device.software else 16
    return [Runs(1, 1) if tokens == 1 else Runs(run, max(ceil_div(tokens, run), 1))]


@dataclass(frozen=True)
class Subgroup(Candidate):
    """Four invocations of a subgroup share a column of the state, as in common/quad.wgsl."""

    requires = "subgroups"
    lanes = 4
    staged = 0


@dataclass(frozen=True)
class Staged(Subgroup):
    """A workgroup, with 16 columns of one head, fetches `staged` tokens at once."""

    key_features: int
    staged = 8

    @property
    def shared_bytes(self) -> int:
        return 8 * self.staged * (self.key_features + 17)


@dataclass(frozen=True)
class Serial(Candidate):
    """One invocation has it."""

    lanes = 1
    staged = 0


@planner
def delta(tokens: int, dk: int, dv: int, device: DeviceFacts) -> list[Staged | Subgroup | Serial]:
    options: dict[Staged | Subgroup | Serial, bool] = {}
    if device.subgroups and dk % 32 == 0 and dk <= 256 and dv % 16 == 0:
        options[Staged(dk)] = not device.software and tokens > 1
    if device.subgroups:
        options[Subgroup()] = not device.software
    return ranked(options | {Serial(): True})
