"""Runs the benchmarks and prints a row for each. Exits 1 if a floor is missed."""

from __future__ import annotations

import argparse
import dataclasses
import json
from pathlib import Path

import torch

from opwright.runtime.device import current

from . import attention, bandwidth, convolution, finetune, gemm, sequence, step
from .harness import DEVICE, HEADER, Scale

SUITES = {
    suite.__name__.rpartition(".")[2]: suite
    for suite in (gemm, bandwidth, attention, convolution, sequence, step, finetune)
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)} (default: all)")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that the benchmarks run")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - SUITES.keys():
        parser.error(f"unknown suite {unknown.pop()!r}")
    ours, theirs = current().adapter, torch.cuda.get_device_name() if DEVICE == "cuda" else "the CPU"
    if ours.name != theirs and not arguments.quick:
        parser.error(f"opwright is on {ours.name} and PyTorch on {theirs}; both must be on one GPU")
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.manual_seed(0)
    setting = f"{ours.description}; PyTorch {torch.__version__} on {theirs}; float32, TF32 off"
    print(f"{setting}\n\n{HEADER}")
    results = []
    for name in arguments.suites or SUITES:
        for result in SUITES[name].run(Scale(arguments.quick)):
            print(result, flush=True)
            results.append(result)
    if arguments.json:
        report = {"setting": setting, "results": [dataclasses.asdict(result) for result in results]}
        arguments.json.write_text(json.dumps(report, indent=1) + "\n", encoding="utf-8")
    return int(not arguments.quick and any("MISSED" in result.verdict for result in results))


raise SystemExit(main())
