"""Checks and times the candidates of each plan in a workload, and concludes which are worth keeping.

Two things come of it. The core count is the one for which the planners' first guesses ran fastest, and it serves every
size. A bucket of sizes also gets a choice of its own where some candidate still beats that guess.
"""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import opwright as ow
from opwright import ops
from opwright.errors import LimitError, OpwrightError, OutOfMemoryError
from opwright.plans.core import Candidate, Offer
from opwright.runtime.calls.variants import deciding
from opwright.runtime.device import facts
from opwright.runtime.device.tuning import WIDE, Choice, Tuning, bucket
from opwright.runtime.observe import Launched, observing, timing
from opwright.runtime.state import local
from opwright.tuning.workloads import Call, Workload
from opwright.verify.compare import TOLERANCES

CORES = (2, 4, 6, 8, 10, 12, 16, 20, 24, 28, 32, 36, 40, 48, 56, 60, 68, 76, 84, 96, 108, 114, 128, 132, 144, 170, 256)
_WORTH_A_CHOICE = 1.04
_WORTH_OTHER_CORES = 1.01  # over all races
_FEWEST_RACES = 6  # that depend on the core count, for concluding anything about it
_HOPELESS = 3.0  # a kind that is so many times slower than the best is not tried on larger problems
_LONGEST_LAUNCH = 0.1  # seconds
_TIMING = 0.008


@dataclass
class Race:
    """The candidates for one problem."""

    op: str
    offer: Offer[Any]
    guesses: dict[int, Candidate]
    """The planner's first, for each core count."""
    entrants: dict[Candidate, int]
    """Each with a core count for which it is offered."""
    seconds: dict[Candidate, float] = field(default_factory=dict)
    """Of those that were right."""

    @property
    def best(self) -> Candidate:
        return min(self.seconds, key=self.seconds.__getitem__)

    def slowness(self, candidate: Candidate) -> float:
        """Against the best. One that failed counts as very slow."""
        return min(self.seconds.get(candidate, math.inf) / self.seconds[self.best], 10.0)


class Search:
    def __init__(self, earlier: Tuning, seconds: float) -> None:
        self._earlier, self._deadline = earlier, time.monotonic() + seconds
        self._hopeless: set[tuple[str, type]] = set()
        self._rates: dict[bool, float] = {}
        self.races: dict[str, Race] = {}
        self.faults: list[str] = []

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() > self._deadline

    def run(self, workload: Workload) -> list[Race] | None:
        """The races for its buckets that have had none. None if it is too large for this device."""
        if workload.work > _LONGEST_LAUNCH * self._rates.get(workload.autocast, math.inf):
            return None
        offers: dict[str, tuple[str, Offer[Any]]] = {}

        def note(op: str, offer: Offer[Any]) -> Any:
            offers.setdefault(bucket(op, offer), (op, offer))
            return offer[0]

        finished = []
        try:
            with ow.autocast(workload.autocast):
                call = workload.prepare()
                with deciding(note):
                    expected = call()
                ow.synchronize()
                for key in [key for key in offers if key not in self.races]:
                    race = self._race(*offers[key])
                    if len(race.entrants) > 1 and self._time(race, call, expected, workload):
                        self.races[key] = race
                        finished.append(race)
        except (LimitError, OutOfMemoryError):
            return None
        return finished

    def _race(self, op: str, offer: Offer[Any]) -> Race:
        likely = self.cores()
        counts = sorted({*CORES, self._earlier.cores}, key=lambda cores: abs(math.log(cores / likely)))
        guesses = {cores: (offer.again(cores=cores) or offer)[0] for cores in counts}
        entrants = {one: cores for cores, one in reversed(guesses.items())}
        others = offer.again(cores=likely, slack=WIDE)
        entrants |= {one: likely for one in others if one in entrants or (op, type(one)) not in self._hopeless}
        return Race(op, offer, guesses, entrants)

    def _time(self, race: Race, call: Call, expected: Sequence[ow.Tensor], workload: Workload) -> bool:
        """False if the time ran out, or no candidate was right."""
        for candidate in race.entrants:  # all are compiled first, side by side, so that the GPU then stays warm
            if self.out_of_time:
                return False
            with contextlib.suppress(OpwrightError):  # it is met again below
                _spoil(_run(race, candidate, call)[1])
        with contextlib.suppress(OpwrightError):
            ow.synchronize()
        for candidate in race.entrants:
            if self.out_of_time:
                return False
            try:
                results, launched = _run(race, candidate, call)
                if not all(map(_agrees, results, expected)):
                    self.faults.append(f"{workload.name}: {race.op}: {candidate} and {race.offer[0]} disagree")
                elif launched:
                    seconds = race.seconds[candidate] = timing.seconds(launched, _TIMING)
                    if rate := sum(one.work.flops for one in launched) / seconds:
                        self._rates[workload.autocast] = max(rate, self._rates.get(workload.autocast, 0))
                _spoil(launched)
            except (LimitError, OutOfMemoryError):
                continue
            except OpwrightError as error:
                self.faults.append(f"{workload.name}: {race.op}: {candidate}: {error}")
        if race.seconds:
            hopeful = {type(one) for one in race.seconds if race.slowness(one) < _HOPELESS}
            self._hopeless |= {(race.op, type(one)) for one in race.entrants if type(one) not in hopeful}
        return bool(race.seconds)

    def cores(self) -> int:
        guess = self._earlier.cores
        telling = [race for race in self.races.values() if len(set(race.guesses.values())) > 1]
        if len(telling) < _FEWEST_RACES:
            return guess

        def slowness(cores: int) -> float:
            return math.prod(race.slowness(race.guesses[cores]) ** (1 / len(telling)) for race in telling)

        best = min(CORES, key=slowness)
        return best if slowness(best) * _WORTH_OTHER_CORES < slowness(guess) else guess

    def conclusion(self) -> Tuning:
        """Earlier choices stay for the buckets that were not raced."""
        cores = self.cores()
        choices = {key: choice for key, choice in self._earlier.choices.items() if key not in self.races}
        for key, race in self.races.items():
            if race.slowness(race.guesses[cores]) > _WORTH_A_CHOICE:
                choices[key] = Choice.of(race.best, race.entrants[race.best])
        return Tuning(self._earlier.adapter, cores, choices)


def _run(race: Race, candidate: Candidate, call: Call) -> tuple[Sequence[ow.Tensor], list[Launched]]:
    """The results with this candidate in the race's place, and the launches of the first op that took it."""
    launched: list[Launched] = []
    depth = math.inf  # of that op among the running ones, while it runs

    def decide(op: str, offer: Offer[Any]) -> Any:
        nonlocal depth
        if (op, offer.planner, offer.problem) != (race.op, race.offer.planner, race.offer.problem):
            return offer[0]
        depth = math.inf if launched else len(local.calls)
        return candidate

    def leave(*_: object) -> None:
        nonlocal depth
        depth = depth if len(local.calls) >= depth else math.inf

    def note(one: Launched) -> None:
        if len(local.calls) >= depth:
            launched.append(one)

    with deciding(decide), observing(leave, note):
        return call(), launched


def _spoil(launched: Sequence[Launched]) -> None:
    """The next candidate gets this memory, and must not pass by leaving it as it is."""
    for tensor in (tensor for one in launched for tensor in one.written()):
        if isinstance(tensor, ow.Tensor):
            tensor.detach().fill_(math.nan if tensor.dtype.is_floating_point else 1)


def _agrees(found: ow.Tensor, expected: ow.Tensor) -> bool:
    """Either may be as far from the true result as `verify` allows."""
    close = found == expected
    if expected.dtype.is_floating_point and expected.numel():
        tolerance = max(TOLERANCES[expected.dtype.name], TOLERANCES["float16"] if facts().matrix else 0)
        size = ops.abs(expected.to(ow.float32))
        scale = ops.amax(ops.where(size < math.inf, size, 0.0))
        close = close | (ops.abs(found.to(ow.float32) - expected.to(ow.float32)) <= 2 * tolerance * (size + scale))
    return bool(ops.sum(ops.where(close, 0.0, 1.0)).item() == 0)
