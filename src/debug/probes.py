"""Probes: chosen values from inside a model, with no edit to it."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opwright._files import read_json_value
from opwright.debug import statistics
from opwright.debug.logits import Decode, LogitCheck, check_logits
from opwright.debug.stages import Site, find_sites
from opwright.debug.statistics import Statistics
from opwright.errors import InputFileError, OpwrightError
from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.nn import Module
from opwright.runtime.calls import check
from opwright.runtime.dtypes import DType, float16, float32
from opwright.runtime.observe import Finding, Watcher

FORMAT = 1
Indices = int | Sequence[int] | None
_FIELDS = ("stage", "layers", "tokens", "dims", "dtype", "top")


@dataclass(frozen=True)
class Reading:
    """What one module gave in one call."""

    stage: str
    module: str
    layer: int | None
    values: Tensor
    """`[..., tokens, dims]`, as chosen."""
    logits: LogitCheck | None
    """With `top`: the check of the chosen tokens' whole rows."""
    _summary: Sequence[Tensor]

    @property
    def statistics(self) -> Statistics:
        """Of the chosen values, before any rounding to float16."""
        return statistics.read(self._summary)[0]

    def to_json(self, decode: Decode | None = None, **more: Any) -> str:
        """One line of JSON. Values that are not finite are the strings "nan", "inf" and "-inf"."""
        row = {**more, "stage": self.stage, "module": self.module, "layer": self.layer, "shape": self.values.shape}
        row |= {**vars(self.statistics), "values": self.values.tolist()}
        if self.logits is not None:
            row["logits"] = {**vars(self.logits.statistics), "top": self.logits.top(decode)}
        return json.dumps(_finite(row))


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


class _Request:
    def __init__(
        self,
        model: Module,
        stage: str,
        layers: Indices = None,
        tokens: Indices = None,
        dims: Indices = None,
        dtype: DType = float32,
        top: int = 0,
    ) -> None:
        if not isinstance(model, Module) or not isinstance(stage, str):
            raise check.failure("probe", "it takes a module, and a stage as a string", "type", stage=stage)
        if dtype not in (float32, float16) or check.integer("probe", "top", top) < 0:
            raise check.failure(
                "probe", "dtype is float32 or float16, and top cannot be negative", dtype=dtype, top=top
            )
        chosen = {"layers": layers, "tokens": tokens, "dims": dims}
        layers, self.tokens, self.dims = (x if x is None else check.integers("probe", n, x) for n, x in chosen.items())
        if layers == ():
            raise check.failure("probe", "layers cannot be empty; leave it out for all")
        self.stage, self.dtype, self.top, self.sites = stage, dtype, top, find_sites(model, stage, layers)

    def _pick(self, site: Site, value: Tensor, name: str, indices: Sequence[int] | None, axis: int) -> Tensor:
        if indices is None:
            return value
        size = value.shape[axis] if value.ndim >= -axis else 0
        for index in indices:
            if not -size <= index < size:
                message = f"{name} {index} is out of range at {site.path or self.stage}"
                raise check.failure("probe", message, "index", shape=value.shape)
        return value[(..., list(indices), *[slice(None)] * (-1 - axis))]

    def take(self, site: Site, value: Any) -> tuple[Tensor, LogitCheck | None, Sequence[Tensor]]:
        """The fields of a `Reading` that are on the device."""
        value = value[0] if isinstance(value, tuple | list) and value else value
        check.tensor("probe", f"the output of {site.path}", value, check.ANY)
        rows = self._pick(
            site, value.detach() if site.columns is None else value[..., site.columns], "token", self.tokens, -2
        )
        rows = rows if site.head is None else site.head._capped(site.head.lm_head.forward(rows))
        values = self._pick(site, rows, "dimension", self.dims, -1)
        return values.to(self.dtype).clone(), check_logits(rows, self.top) if self.top else None, ops.summary(values)


class Probe(Watcher):
    """Collects `readings` in its `with` block, which can be entered again. They stay on the device until read."""

    def __init__(self, requests: Sequence[_Request]) -> None:
        self.readings: list[Reading] = []
        self._sites: dict[tuple[int, str], list[tuple[_Request, Site]]] = {}
        for request in requests:
            for site in request.sites:
                self._sites.setdefault((id(site.module), site.point), []).append((request, site))

    def wants(self, module: object) -> bool:
        return (id(module), "") in self._sites

    def see(self, module: object, point: str, value: Any) -> None:
        for request, site in self._sites.get((id(module), point), ()):
            with statistics.aside():
                self.emit((request.stage, site.path, site.layer), request.take(site, value))

    def receive(self, findings: Sequence[Finding]) -> None:
        self.readings += [Reading(*place, *found) for place, found in findings]

    def take(self) -> list[Reading]:
        """The readings so far, which the probe then lets go of."""
        readings, self.readings = self.readings, []
        return readings


def probe(
    model: Module,
    stage: str,
    *,
    layers: Indices = None,
    tokens: Indices = None,
    dims: Indices = None,
    dtype: DType = float32,
    top: int = 0,
) -> Probe:
    """Watch a stage of `model`: a module's path, a pattern of them, or one of embedding, q, k, v, attention_output,
    mlp_output, layer_output and logits.

    `tokens` and `dims` index the last two dimensions. Negative indices count from the end, and None means all. With
    `top`, each reading also has a logit check.
    """
    return Probe([_Request(model, stage, layers, tokens, dims, dtype, top)])


def probes_from_file(model: Module, path: str | os.PathLike[str]) -> Probe:
    """Read `{"format": 1, "probes": [...]}`, or only the list, or one probe. Each has the arguments of `probe`."""
    given = read_json_value(Path(path))
    if isinstance(given, dict) and "probes" in given:
        if given.get("format", FORMAT) != FORMAT or given.keys() - {"format", "probes"}:
            raise InputFileError(f"{path}: beside probes it can only have format, which must be {FORMAT}")
        given = given["probes"]
    requests = []
    for number, item in enumerate(given if isinstance(given, list) and given else [given], 1):
        if not isinstance(item, dict) or "stage" not in item:
            raise InputFileError(f"{path}: probe {number} must be an object with a stage")
        if unknown := [key for key in item if key not in _FIELDS]:
            raise InputFileError(f"{path}: probe {number} has the field {unknown[0]!r}; it takes {', '.join(_FIELDS)}")
        dtype = item.get("dtype", "float32")
        try:
            requests.append(
                _Request(model, **{**item, "dtype": {"float32": float32, "float16": float16}.get(str(dtype), dtype)})
            )
        except OpwrightError as error:
            raise InputFileError(f"{path}: {str(error).replace('probe', f'probe {number}', 1)}") from None
    return Probe(requests)
