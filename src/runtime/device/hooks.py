"""Joins a pack's product kernel to a built-in one, whose loads and stores then pass through the pack's functions.

The built-in source knows nothing of it. Every name of the pack's gets a prefix, so the two cannot clash.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from opwright.runtime.device import shader
from opwright.runtime.device.kernel import Hooked, Kernel

PREFIX = "hook_"


@functools.lru_cache(maxsize=1024)
def joined(host: Kernel, guest: Kernel, sites: tuple[tuple[str, str], ...]) -> Kernel:
    """The host, with the guest's own bindings, push constants and constants after its own."""
    return replace(
        host,
        bindings=(*host.bindings, *(replace(one, name=PREFIX + one.name) for one in guest.bindings)),
        push=(*host.push, *((PREFIX + name, kind) for name, kind in guest.push)),
        constants=(*host.constants, *(PREFIX + name for name in guest.constants)),
        status=guest.status,
        overflow=guest.overflow,
        hooked=Hooked(guest, sites),
    )


def body(kernel: Kernel, context: Mapping[str, Any], marked: bool = False) -> str:
    """A kernel's rendered source, with that of its guest if it has one."""
    text = shader.render(kernel, f"{kernel.source}#{kernel.name}", context, marked)
    if kernel.hooked is None:
        return text
    guest, sites = kernel.hooked
    for binding, _ in sites:
        passes = re.search(rf"\b(load|store)_{binding}\(", text) and f"{binding}_window" not in text
        assert passes, f"{kernel.name} must reach '{binding}' only through its load or store, or hooks would miss it"
    own = {name.removeprefix(PREFIX): value for name, value in context.items() if name.startswith(PREFIX)}
    added = shader.render(guest, f"{guest.source}#{guest.name}", {**own, "kernel": guest.name}, marked)
    names = {
        name: PREFIX + name for name in re.findall(r"\b(?:fn|const|alias|struct|var<private>)\s+(\w+)", _code(added))
    }
    for one in guest.bindings:
        names |= {form % one.name: form % (PREFIX + one.name) for form in ("load_%s", "store_%s", "%s_t")}
    hooked = {f"{verb}_{binding}": f"hooked_{binding}" for binding, _ in sites for verb in ("load", "store")}
    glue = shader.render(kernel, "prelude/hooks.wgsl", {"sites": [(context[x], PREFIX + name) for x, name in sites]})
    return _renamed(text, hooked) + re.sub(r"\bparams\.", f"params.{PREFIX}", _renamed(added, names)) + glue


def _code(text: str) -> str:
    return re.sub(r"/\*.*?\*/|//.*", "", text)


def _renamed(text: str, names: Mapping[str, str]) -> str:
    return re.sub(r"/\*.*?\*/|(?<![.\w])\w+", lambda word: names.get(word[0], word[0]), text)
