"""Which WebGPU runtime to use: Dawn where it gives a GPU matrix units, and wgpu elsewhere."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import logging
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from opwright.errors import DeviceError
from opwright.runtime.backends import adapters
from opwright.runtime.backends.protocol import Adapter, Backend

T = TypeVar("T")
RUNTIMES = {"wgpu": "wgpu_native", "dawn": "dawn"}
INSTALL_DAWN = "install opwright's `dawn` extra: pip install '.[dawn]' in its folder"


def _module(runtime: str) -> Any:
    try:
        return importlib.import_module(f"opwright.runtime.backends.{RUNTIMES[runtime]}")
    except (ImportError, OSError, RuntimeError) as error:
        remedy = "" if runtime == "wgpu" or dawn_is_installed() else f"; {INSTALL_DAWN}"
        raise DeviceError(f"{runtime} cannot be loaded ({error}){remedy}") from error


def dawn_is_installed() -> bool:
    return importlib.util.find_spec("wgpudawn") is not None


@contextlib.contextmanager
def _quiet_drivers() -> Iterator[None]:
    """Looking for adapters makes Mesa and Dawn print remarks about their own limits and about windows."""
    with tempfile.TemporaryFile() as sink, contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # the process may have no standard error
            stack.callback(os.close, kept := os.dup(2))
            stack.callback(os.dup2, kept, 2)
            os.dup2(sink.fileno(), 2)
        yield


def list_adapters(runtime: str) -> list[Adapter]:
    module = _module(runtime)
    with _quiet_drivers():
        found: list[Adapter] = module.list_adapters()
    return found


def open_backend(adapter: Adapter, features: Sequence[str]) -> Backend:
    backend: Backend = _module(adapter.runtime).Backend(adapter, features)
    return backend


def open_best(opener: Callable[[Adapter], T], wanted: str = "", turn: int = 0) -> T:
    """Call `opener` with the adapter that `adapters.choose` picks, on the runtime that suits it."""
    if named := os.environ.get("OPWRIGHT_BACKEND", "").strip().lower():
        if named not in RUNTIMES:
            raise DeviceError(f"OPWRIGHT_BACKEND must be {' or '.join(RUNTIMES)} (got {named!r})")
        return opener(adapters.choose(list_adapters(named), wanted, turn))
    plain = adapters.choose(list_adapters("wgpu"), wanted, turn)
    try:
        found = list_adapters("dawn") if dawn_is_installed() else []
        same = [one for one in found if one.matrix and (one.name, one.api) == (plain.name, plain.api)]
        if same and not adapters.is_software(plain):
            return opener(same[turn % len(same)])
    except DeviceError as error:
        logging.getLogger("opwright").warning("opwright: using wgpu, without matrix units, since %s", error)
    return opener(plain)


def lacks_dawn(adapter: Adapter) -> bool:
    """Whether this GPU has matrix units that installing Dawn would reach."""
    has_units = any("cooperative-matrix" in name for name in adapter.features)
    return has_units and not adapters.is_software(adapter) and not dawn_is_installed()
