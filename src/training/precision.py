"""What `--precision` comes to on this adapter."""

from __future__ import annotations

from opwright.runtime.backends import runtimes
from opwright.runtime.device import current


def default() -> str:
    """What `auto` stands for."""
    return "mixed" if current().autocast_facts.matrix else "float32"


def describe(precision: str) -> str:
    """A sentence for the user, with what to install if that would give this GPU mixed precision."""
    if precision == "mixed" and default() == "mixed":
        return "Precision: mixed, on the matrix units"
    said = "Precision: float32" + ", in place of mixed, since no matrix units are in reach" * (precision == "mixed")
    if runtimes.lacks_dawn(current().adapter):
        return f"{said}. This GPU has matrix units, which train several times as fast; {runtimes.INSTALL_DAWN}"
    return said
