"""`opwright tune`."""

from __future__ import annotations

import argparse
import itertools
import math
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from opwright.cli.subjects import read_case, subjects
from opwright.gen import project as projects
from opwright.runtime.device import current, tuning
from opwright.tuning import workloads
from opwright.tuning.search import Race, Search
from opwright.verify.cases import check_case


def run(arguments: argparse.Namespace) -> int:
    device, began = current(), time.monotonic()
    if arguments.reset:
        device.tuning_file.unlink(missing_ok=True)
        device.use(device.untuned)
        print(f"{device.adapter.description} is untuned")
        return 0
    queue = list(_workloads(arguments, device.autocast_facts.matrix is not None))
    print(
        f"Tuning {device.adapter.description}, for about {arguments.seconds:g} s at most. Keep it free of other work.\n"
    )
    device.programs.progress.quiet = True
    earlier, search = device.tuning, Search(device.tuning, arguments.seconds)
    for number, workload in enumerate(queue, 1):
        if search.out_of_time:
            print(f"\nThe time is up with {len(queue) - number + 1} calls left; --seconds gives it more.")
            break
        name = f"{workload.name}{', mixed' * workload.autocast}"
        print(f"{number:>3}/{len(queue)} {time.monotonic() - began:>4.0f} s  {name:<62}", end="", flush=True)
        races = search.run(workload)
        print("too large for this adapter" if races is None else _outcome(races, earlier.cores), flush=True)
    found = search.conclusion()
    tuning.save(found, device.tuning_file, device.adapter.driver)
    device.use(found)
    print(f"\nIn all: {_outcome(list(search.races.values()), earlier.cores)}")
    print(f"Plans count on {found.cores} cores; untuned, they count on {device.untuned.cores}.")
    print(f"{len(found.choices)} buckets of sizes have a choice of their own. Saved in {device.tuning_file}")
    for fault in search.faults:
        print(f"FAILED, and not chosen: {fault}")
    return int(bool(search.faults))


def _workloads(arguments: argparse.Namespace, units: bool) -> Iterable[workloads.Workload]:
    project, usual = projects.find(Path.cwd()), workloads.of_models(units)
    if not (arguments.ops or arguments.case or (project and not project.built_in)):
        return usual
    found, given = subjects(arguments.ops), [read_case(text) for text in arguments.case]
    for case in given:
        check_case([subject.op for subject in found], case)
    own = [
        workload
        for subject in found
        if arguments.ops or subject.chooser.plan
        for spec in given or subject.op.entry.get("samples", ())
        for workload in workloads.of_op(subject, spec, units)
    ]
    return own if arguments.ops else itertools.chain(own, usual)


def _outcome(races: Sequence[Race], cores: int) -> str:
    if not races:
        return "nothing to choose"
    gain = math.prod(race.slowness(race.guesses[cores]) ** (1 / len(races)) for race in races)
    return (
        f"{sum(len(race.seconds) for race in races)} candidates; the best are {gain:.2f} times as fast as the guesses"
    )
