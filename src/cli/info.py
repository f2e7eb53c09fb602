"""`opwright info`."""

from __future__ import annotations

import argparse

from opwright._version import VERSION
from opwright.errors import DeviceError
from opwright.runtime.backends import runtimes
from opwright.runtime.backends.protocol import Adapter
from opwright.runtime.device.device import FEATURES, open_adapter

_LIMITS = (
    "max-buffer-size",
    "max-storage-buffer-binding-size",
    "max-storage-buffers-per-shader-stage",
    "max-compute-workgroup-storage-size",
    "max-immediate-size",
)


def run(arguments: argparse.Namespace) -> int:
    chosen: Adapter | None = open_adapter(lambda adapter: adapter)
    print(f"opwright {VERSION}. * marks the adapter in use. OPWRIGHT_ADAPTER picks one by a part of its description,")
    print("and OPWRIGHT_BACKEND the runtime.")
    for runtime in runtimes.RUNTIMES:
        try:
            found = runtimes.list_adapters(runtime)
        except DeviceError as error:
            print(f"\n{runtime}: {error}")
            continue
        print(f"\n{runtime}:{'' if found else ' no adapters'}")
        for adapter in found:
            in_use = chosen is not None and (chosen.runtime, chosen.description) == (runtime, adapter.description)
            chosen = None if in_use else chosen
            _show(adapter, in_use)
    if not arguments.check:
        return 0
    from opwright.cli import check

    return check.run(arguments.seconds)


def _show(adapter: Adapter, in_use: bool) -> None:
    print(f"{'*' if in_use else ' '} {adapter.description}")
    print(f"    features: {', '.join(name for name in FEATURES if name in adapter.features) or 'none in use'}")
    if units := adapter.matrix:
        print(f"    matrix units: {units.m} x {units.n} x {units.k}, in subgroups of {units.subgroup}")
    for limit in _LIMITS:
        print(f"    {limit}: {adapter.limits.get(limit, 0):,}")
