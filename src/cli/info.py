"""`opwright info`."""

from __future__ import annotations

import argparse
import os

from opwright._version import VERSION
from opwright.runtime.backends.adapters import choose
from opwright.runtime.backends.wgpu_native import list_adapters
from opwright.runtime.device.device import FEATURES

_LIMITS = (
    "max-buffer-size",
    "max-storage-buffer-binding-size",
    "max-storage-buffers-per-shader-stage",
    "max-compute-workgroup-storage-size",
    "max-immediate-size",
)


def run(arguments: argparse.Namespace) -> int:
    adapters = list_adapters()
    chosen = choose(adapters, os.environ.get("OPWRIGHT_ADAPTER", ""))
    print(f"opwright {VERSION}. * marks the adapter in use; OPWRIGHT_ADAPTER picks one by a part of its description.")
    for adapter in adapters:
        print(f"\n{'*' if adapter is chosen else ' '} {adapter.description}")
        print(f"    features: {', '.join(name for name in FEATURES if name in adapter.features) or 'none in use'}")
        for limit in _LIMITS:
            print(f"    {limit}: {adapter.limits.get(limit, 0):,}")
    return 0
