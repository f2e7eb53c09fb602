"""A config's rotary positions, in their old and new spellings."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from opwright import nn
from opwright.models.config import FULL, SLIDING, Fields, Rope
from opwright.nn.rotary import Scaling

TRAINED_ON = "original_max_position_embeddings"
_PARTIAL = "partial_rotary_factor"
_KINDS = ("default", "linear", "llama3", "yarn", "longrope", "proportional")


def _scaling(own: Fields, kind: str, positions: int) -> Scaling:
    if kind in ("default", "linear"):
        return () if kind == "default" else (own.amount("factor"),)
    if kind == "proportional":
        return nn.ProportionalRoPE(own.share(_PARTIAL, 1.0), own.amount("factor", 1.0))
    length = own.amount(TRAINED_ON, positions)
    if kind == "llama3":
        factor, low, high = map(own.amount, ("factor", "low_freq_factor", "high_freq_factor"))
        if low >= high:
            raise own.fault("low_freq_factor must be below high_freq_factor", "low_freq_factor", "high_freq_factor")
        return factor, low, high, length
    factor = own.amount("factor", positions / length)
    amplitude = own.optional("attention_factor")
    if kind == "longrope":
        own.only(short_mscale=None, long_mscale=None)
        return nn.LongRoPE(own.amounts("short_factor"), own.amounts("long_factor"), int(length), factor, amplitude)
    if amplitude is None and own.values.get("mscale") and own.values.get("mscale_all_dim"):
        above, below = (1 + 0.1 * own.amount(name) * math.log(max(factor, 1)) for name in ("mscale", "mscale_all_dim"))
        amplitude = above / below
    turns = own.amount("beta_fast", 32), own.amount("beta_slow", 1)
    return nn.YaRN(factor, int(length), *turns, own.flag("truncate", True), amplitude)


def _read(fields: Fields, theta: float, parameters: Mapping[str, Any], partial: bool = False) -> Rope:
    own = Fields(parameters, f"{fields.caller}: in rope_scaling or rope_parameters")
    kind = own.choice("rope_type" if "rope_type" in own.values else "type", _KINDS, "default")
    if not partial:
        fields.only(partial_rotary_factor=1)
        if kind != "proportional":
            own.only(partial_rotary_factor=1)
    own.values.setdefault(_PARTIAL, fields.values.get(_PARTIAL, 1.0))
    scaling = _scaling(own, kind, fields.count("max_position_embeddings"))
    return Rope(own.amount("rope_theta", theta), scaling, 1.0 if kind == "proportional" else own.share(_PARTIAL))


def parameters_of(fields: Fields) -> dict[str, Any]:
    parameters = dict(fields.table("rope_scaling") or fields.table("rope_parameters"))
    if TRAINED_ON in fields.values:
        parameters[TRAINED_ON] = fields.values[TRAINED_ON]
    return parameters


def one(fields: Fields, theta: float = 10000.0, *, partial: bool = False) -> Rope:
    """For a family whose layers all rotate alike. `partial` says that it can leave some features unturned."""
    return _read(fields, fields.amount("rope_theta", theta), parameters_of(fields), partial)


def by_kind(fields: Fields, full_theta: float, sliding_theta: float) -> dict[str, Rope]:
    """For each kind of layer. `rope_scaling` is for those that see the whole context."""
    given = Fields(fields.table("rope_parameters"), fields.caller)
    if not given.values.keys() <= {FULL, SLIDING}:
        raise fields.fault(f"rope_parameters must be given for {FULL} and {SLIDING}", "rope_parameters")
    return {
        FULL: _read(fields, full_theta, {**given.table(FULL), **fields.table("rope_scaling")}),
        SLIDING: _read(fields, sliding_theta, given.table(SLIDING)),
    }
