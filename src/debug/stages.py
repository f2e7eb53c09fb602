"""Which modules, and which values of theirs, a probe's stage names."""

from __future__ import annotations

import difflib
import fnmatch
from collections.abc import Sequence
from typing import NamedTuple

from opwright import nn
from opwright.models.blocks import MLP, DecoderLayer
from opwright.models.causal_lm import CausalLM
from opwright.models.decoder import Decoder
from opwright.runtime.calls import check

_STAGES: dict[str, tuple[tuple[type[nn.Module], ...], str]] = {  # the modules, and the point that they show
    "embedding": ((Decoder,), "embedding"),
    **{name: ((nn.Attention,), name) for name in "qkv"},
    "attention_output": ((nn.Attention, nn.GatedDeltaNet, nn.ShortConv, nn.Mamba2, nn.Mamba3), ""),
    "mlp_output": ((nn.GatedMLP, nn.MoE, MLP), ""),
    "layer_output": ((DecoderLayer,), ""),
}


class Site(NamedTuple):
    path: str
    module: nn.Module
    point: str = ""
    head: CausalLM | None = None
    """Its head is applied to the chosen tokens. A loss never makes all the logits."""
    columns: slice | None = None
    """A part of a merged projection."""

    @property
    def layer(self) -> int | None:
        """The first number in its path."""
        return next((int(part) for part in self.path.split(".") if part.isdecimal()), None)


def _by_path(model: nn.Module) -> list[Site]:
    sites = []
    for path, module in model.named_modules():
        if type(module) is not nn.ModuleList:
            sites.append(Site(path, module))
        if isinstance(module, CausalLM):
            sites.append(Site(f"{path}.lm_head".lstrip("."), module.model, head=module))
        linear, start = module.base if isinstance(module, nn.LoRALinear) else module, 0
        if isinstance(linear, nn.MergedLinear) and not path.endswith(".base"):
            for name, size in linear.parts.items():
                sites.append(Site(path[: path.rfind(".") + 1] + name, module, columns=slice(start, start + size)))
                start += size
    heads = [site.head.lm_head for site in sites if site.head]
    return [site for site in sites if site.module not in heads]


def find_sites(model: nn.Module, stage: str, layers: Sequence[int] | None) -> list[Site]:
    every = _by_path(model)
    if stage == "logits":
        sites = [site for site in every if site.head is not None]
    elif stage in _STAGES:
        kinds, point = _STAGES[stage]
        sites = [Site(path, module, point) for path, module in model.named_modules() if isinstance(module, kinds)]
        sites = [site for site in sites if not site.path.endswith(".shared_expert")]  # a part of its mixture's output
    else:
        sites = []
    sites = sites or [site for site in every if fnmatch.fnmatchcase(site.path, stage)]
    if not sites:
        close = difflib.get_close_matches(stage, [*({*_STAGES, "logits"} - {stage}), *(site.path for site in every)], 1)
        hint = (
            f"did you mean {close[0]!r}?"
            if close
            else f"give a module's path, a pattern, or {', '.join(_STAGES)}, logits"
        )
        raise check.failure("probe", f"the stage {stage!r} matches nothing in the model; {hint}")
    if layers is None:
        return sites
    known = sorted({site.layer for site in sites if site.layer is not None})
    chosen = {layer + known[-1] + 1 if layer < 0 and known else layer: layer for layer in layers}
    for layer, given in chosen.items():
        if layer not in known:
            raise check.failure("probe", f"{stage} has no layer {given}", "index", layers=known)
    return [site for site in sites if site.layer in chosen]
