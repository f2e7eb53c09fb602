"""Runs the benchmarks and prints a row for each. Exits 1 if a floor is missed or a part fails."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import json
import multiprocessing
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .harness import HEADER, Failure, Result
from .worker import KERNEL_PARTS, MODEL_PARTS, serve


def messages(parts: list[str], quick: bool, peers: bool) -> Iterator[Any]:
    """What the parts report, with each one's name as it starts. If one ends its process, the rest get another."""
    context, waiting = multiprocessing.get_context("spawn"), list(parts)
    while waiting:
        receiver, sender = context.Pipe(duplex=False)
        process = context.Process(target=serve, args=(waiting, quick, peers, sender), daemon=True)
        process.start()
        sender.close()
        running = None
        with contextlib.suppress(EOFError):
            while True:
                message = receiver.recv()
                if isinstance(message, str):
                    running = waiting.pop(0)
                yield message
        process.join()
        if process.exitcode:
            yield Failure(running or "starting", f"the process ended with status {process.exitcode}")
        if running is None:
            return


def main() -> int:
    known = [*MODEL_PARTS, *KERNEL_PARTS]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(known)} (default: all)")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that the benchmarks run")
    parser.add_argument("--no-peers", action="store_true", help="only opwright's steps and decoding; needs no PyTorch")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here, as they come")
    arguments = parser.parse_args()
    allowed = list(MODEL_PARTS) if arguments.no_peers else known
    if unknown := [part for part in arguments.parts if part not in allowed]:
        parser.error(f"{unknown[0]!r} is not one of {', '.join(allowed)}")
    report: dict[str, Any] = {"setting": None, "results": [], "failures": [], "seconds": {}}
    part, started, failed = "starting", time.perf_counter(), False
    for message in messages(arguments.parts or allowed, arguments.quick, not arguments.no_peers):
        report["seconds"][part] = round(time.perf_counter() - started, 1)
        if isinstance(message, str):
            part, started = message, time.perf_counter()
        elif isinstance(message, Result):
            print(message, flush=True)
            report["results"].append({"part": part, **dataclasses.asdict(message)})
            failed |= message.missed and (message.checks or not arguments.quick)
        elif isinstance(message, Failure):
            print(f"FAILED: {message.work}: {message.error}", flush=True)
            report["failures"].append(dataclasses.asdict(message))
            failed = True
        elif report["setting"] is None:
            report |= message
            print(f"{report['setting']}\n\n{HEADER}", flush=True)
        if arguments.json:
            arguments.json.write_text(json.dumps(report, indent=1) + "\n", encoding="utf-8")
    print("\nseconds:", ", ".join(f"{name} {seconds:.0f}" for name, seconds in report["seconds"].items()))
    return int(failed)


if __name__ == "__main__":
    raise SystemExit(main())
