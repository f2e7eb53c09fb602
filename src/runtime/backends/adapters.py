"""Which adapter to run on."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence

from opwright.errors import DeviceError
from opwright.runtime.backends.protocol import Adapter

_KINDS = ("DiscreteGPU", "IntegratedGPU", "VirtualGPU", "Unknown", "CPU")
_SOFTWARE_NAMES = ("llvmpipe", "swiftshader", "basic render")
_CORES = {"H100 PCIe": 114, "H100": 132, "H200": 132, "A100": 108}
_REMEDIES = {
    "linux": "install your GPU's Vulkan driver, or Mesa's: sudo apt-get install mesa-vulkan-drivers",
    "win32": "install your GPU's current driver, for Vulkan or DirectX 12",
    "darwin": "opwright needs a Mac that supports Metal",
}


def is_software(adapter: Adapter) -> bool:
    return adapter.kind == "CPU" or any(name in adapter.name.lower() for name in _SOFTWARE_NAMES)


def _known_cores(adapter: Adapter) -> int:
    """0 unless the card is known by name, and is whole: a MIG instance has a part of its cores."""
    known = (cores for name, cores in _CORES.items() if re.search(rf"\b{name}\b", adapter.name))
    return 0 if "MIG" in adapter.name else next(known, 0)


def estimate_cores(adapter: Adapter) -> int:
    """How many workgroups run side by side. WebGPU does not say, so this is a guess for all but a few cards."""
    default = 48 if adapter.kind == "DiscreteGPU" else 16
    return _known_cores(adapter) or default


def known_registers(adapter: Adapter) -> int:
    """How many floats the registers of each of those cores hold. It is 0 unless the card is known, and whole."""
    return 65536 if _known_cores(adapter) else 0


def max_threads(adapter: Adapter) -> int:
    """On Metal the real limit depends on each kernel's registers, and a larger workgroup is skipped in silence."""
    most = min(adapter.limits["max-compute-invocations-per-workgroup"], adapter.limits["max-compute-workgroup-size-x"])
    return min(most, 256) if adapter.api == "Metal" else most


def choose(adapters: Sequence[Adapter], wanted: str = "", turn: int = 0) -> Adapter:
    """Return the fastest adapter whose description contains `wanted`, in any case. `turn` goes round its equals."""
    if not adapters:
        raise DeviceError(f"no GPU adapter found: {_REMEDIES.get(sys.platform, _REMEDIES['linux'])}")
    matching = [adapter for adapter in adapters if wanted.lower() in adapter.description.lower()]
    if not matching:
        found = "; ".join(adapter.description for adapter in adapters)
        raise DeviceError(f"OPWRIGHT_ADAPTER={wanted!r} matches no adapter. Found: {found}")
    best = min(map(_slowness, matching))
    equals = [adapter for adapter in matching if _slowness(adapter) == best]
    return equals[turn % len(equals)]


def _slowness(adapter: Adapter) -> tuple[bool, bool, int, bool]:
    kind = _KINDS.index(adapter.kind if adapter.kind in _KINDS else "Unknown")
    return is_software(adapter), adapter.api == "OpenGL", kind, adapter.api == "D3D12"
