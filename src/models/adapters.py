"""LoRA adapters on a model, and PEFT's files for them."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from opwright import nn
from opwright._files import write_json
from opwright.errors import InputFileError
from opwright.generated.tensor import Tensor
from opwright.models import layout, pretrained, sampling, saving, tensor_files
from opwright.models.config import Config, Fields
from opwright.models.language_model import LanguageModel
from opwright.models.source import Source, read_settings
from opwright.runtime.calls import check

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_PREFIX = "base_model.model."
_QUANTIZE = "opwright.quantize"  # in the weights' metadata, since PEFT warns of settings that it does not know
_EXPERTS = ("gate_up_proj", "down_proj")
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")  # the others also change the base's weights
_VARIANTS = (
    *("use_dora", "use_qalora", "use_bdlora", "lora_bias", "rank_pattern", "alpha_pattern", "modules_to_save"),
    *("layer_replication", "trainable_token_indices", "alora_invocation_tokens", "arrow_config"),
    *("kasa_config", "monteclora_config"),
)


def _projections(model: LanguageModel) -> Iterator[tuple[nn.Module, str, dict[str, str]]]:
    """For each linear layer or set of experts: its owner, its attribute, and its parts by their checkpoint names."""
    for path, owner in list(model.model.layers.named_modules("model.layers")):
        for attribute, child in owner.named_children():
            if isinstance(child, nn.Experts):
                yield owner, attribute, {model._checkpoint_name(f"{path}.{attribute}.{x}"): x for x in _EXPERTS}
            elif isinstance(child, nn.Linear) and attribute not in model.model.unadapted:
                parts = child.parts if isinstance(child, nn.MergedLinear) else {attribute: 0}
                yield owner, attribute, {model._checkpoint_name(f"{path}.{part}"): part for part in parts}


def attached(model: LanguageModel) -> list[tuple[nn.Module, str, nn.LoRALinear | nn.LoRAExperts]]:
    return [
        (owner, attribute, child)
        for owner in model.modules()
        for attribute, child in owner.named_children()
        if isinstance(child, nn.LoRALinear | nn.LoRAExperts)
    ]


def _adapted(base: Any, parts: list[str], rank: int, alpha: float | None, dropout: float) -> nn.Module:
    if isinstance(base, nn.Experts):
        return nn.LoRAExperts(base, rank, alpha, parts=parts)
    return nn.LoRALinear(base, rank, alpha, dropout=dropout, parts=parts if isinstance(base, nn.MergedLinear) else None)


def add(model: LanguageModel, rank: int, alpha: float | None, targets: Collection[str] | None, dropout: float) -> None:
    if attached(model):
        raise check.failure("add_adapter", "the model has an adapter already; merge it first")
    if alpha is not None and not math.isfinite(check.real("add_adapter", "alpha", alpha)):
        raise check.failure("add_adapter", "alpha must be finite", alpha=alpha)
    projections = list(_projections(model))
    names = [name for _, _, parts in projections for name in parts]
    chosen = set(names if targets is None else ())
    for target in [targets] if isinstance(targets, str) else targets or ():
        found = {name for name in names if f".{name}".endswith(f".{target}")}
        if not found and (last := str(target).rpartition(".")[2]) in model.model.unadapted:
            message = f"PEFT allows no adapter on {last} in {model.config.model_type}; name other targets"
            raise check.failure("add_adapter", message)
        if not found:
            known = sorted({name.rpartition(".")[2] for name in names})
            raise check.failure("add_adapter", f"no projection is named {target!r}", known=known)
        chosen |= found
    if not chosen:
        raise check.failure("add_adapter", "targets cannot be empty")
    if dropout and any(".experts." in name for name in chosen):
        message = "an adapter on the experts has no dropout, as in PEFT; set it to 0, or name other targets"
        raise check.failure("add_adapter", message, dropout=dropout)
    for owner, attribute, parts in projections:
        if own := [part for name, part in parts.items() if name in chosen]:
            layer = _adapted(getattr(owner, attribute), own, rank, alpha, dropout)
            setattr(owner, attribute, layer.train(owner.training))
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(".lora_" in name)


def _weights(model: LanguageModel) -> dict[str, Tensor]:
    return {_PREFIX + name: tensor for name, tensor in model.state_dict().items() if ".lora_" in name}


def _module_of(name: str) -> str:
    return name.removeprefix(_PREFIX).rpartition(".lora_")[0].removesuffix(".base_layer")


def _own_name(config: Config, name: str) -> str:
    """transformers has loaded a text model beside a vision tower under each of these prefixes."""
    body = next((body for body in (*layout.WRAPPED, "model.") if name.startswith(_PREFIX + body)), None)
    return _PREFIX + layout.state_name(config, "model.") + name.removeprefix(_PREFIX + body) if body else name


def _target_modules(model: LanguageModel, modules: Collection[str]) -> list[str]:
    if model.config.tower or model.config.mixture:  # PEFT would find the short names in the tower or the experts too
        return sorted(modules)
    short = {name.rpartition(".")[2] for name in modules}
    owners = (name.rpartition(".")[0] for name in model.state_dict())
    return sorted(short if {owner for owner in owners if owner.rpartition(".")[2] in short} == modules else modules)


def _check_base(model: LanguageModel, folder: Path) -> None:
    """The adapter will be put on the model in its own folder, or else on the one that it names."""
    if folder.is_dir() and pretrained.has_model(Source(folder)) and not pretrained.holds(Source(folder), model):
        raise check.failure("save_adapter", f"{folder} holds a model that is not the adapter's base; use another")
    written = model.name_or_path and model._writes() != model._stored_writes
    if written and not pretrained.holds(Source(model.name_or_path, model.revision), model):
        message = f"the weights under the adapter are no longer those of {model.name_or_path}"
        raise check.failure("save_adapter", f"{message}; call merge_adapter, and then save_pretrained")


def save(model: LanguageModel, folder: Path) -> None:
    layers = [layer for _, _, layer in attached(model)]
    dropouts = {layer.dropout.p if isinstance(layer, nn.LoRALinear) else 0 for layer in layers}
    if len({(layer.rank, layer.alpha) for layer in layers}) != 1 or len(dropouts) != 1:
        raise check.failure("save_adapter", "the model needs an adapter, with one rank, one alpha and one dropout")
    if isinstance(model.lm_head, nn.LoRALinear):
        raise check.failure("save_adapter", "an adapter on lm_head cannot be loaded; call merge_adapter")
    model._check_layout("save_adapter")
    _check_base(model, folder)
    weights = _weights(model)
    modules = {name for name in map(_module_of, weights) if not name.endswith(".experts")}
    stacks = model.named_modules()
    parameters = [
        model._checkpoint_name(f"{path}.{part}")
        for path, x in stacks
        if isinstance(x, nn.LoRAExperts)
        for part in x.parts
    ]
    settings = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": model.name_or_path or None,
        "revision": model.revision,
        "r": int(layers[0].rank),
        "lora_alpha": int(layers[0].alpha) if layers[0].alpha.is_integer() else layers[0].alpha,
        "lora_dropout": float(dropouts.pop()),
        "target_modules": _target_modules(model, modules),
        **({"target_parameters": parameters} if parameters else {}),
        "fan_in_fan_out": model.model.transposed,
        "bias": "none",
        "inference_mode": True,
    }
    outdated = [] if saving.find(folder, pretrained.CONFIG) else [sampling.FILE]
    with saving.together(folder, outdated) as stage:
        write_json(stage / CONFIG, settings)
        tensor_files.write(stage / WEIGHTS, weights, {_QUANTIZE: model._quantize} if model._quantize else None)
        if model.generation_config:
            write_json(stage / sampling.FILE, model.generation_config)


def base_of(source: Source) -> tuple[str, str | None] | None:
    """The name and the revision of the model that an adapter is for."""
    path = source.file(CONFIG)
    fields = Fields(read_settings(path), str(path))
    for name in ("base_model_name_or_path", "revision"):
        if not isinstance(fields.values.get(name, ""), str):
            raise fields.fault(f"{name} must be text", name)
    base = fields.values.get("base_model_name_or_path")
    return (base, fields.values.get("revision") or None) if base else None


def quantize_of(source: Source) -> str | None:
    """The format that the base's projections were given when the adapter was trained."""
    file = source.find(WEIGHTS)
    found = tensor_files.read(file)[1].get(_QUANTIZE) if file else None
    if found not in (None, "nf4"):
        raise InputFileError(f"{file}: its base was quantised to {found!r:.40}, which this version does not know")
    return found


class Saved(NamedTuple):
    rank: int
    alpha: float
    dropout: float
    file: Path
    stored: dict[str, tensor_files.Stored]
    stacks: list[str]
    """The names of the experts\' matrices that it is for."""


def read(source: Source, config: Config) -> Saved:
    path = source.file(CONFIG)
    fields = Fields({name: value for name, value in read_settings(path).items() if value not in ({}, [])}, str(path))
    fields.only(peft_type="LORA", bias="none")
    for name in _VARIANTS:
        if fields.values.get(name):
            raise fields.fault(f"{name} is not supported", name)
    if fields.values.get("init_lora_weights", True) not in _PLAIN_STARTS:
        raise fields.fault("this init_lora_weights is not supported", "init_lora_weights")
    rank = fields.count("r", 8)
    alpha = fields.number("lora_alpha", 8) * (rank**0.5 if fields.flag("use_rslora") else 1)
    dropout = fields.share("lora_dropout")
    file = source.file(WEIGHTS, "pickled weights are never loaded")
    stored = {_own_name(config, name): item for name, item in tensor_files.read(file)[0].items()}
    if not stored:
        raise InputFileError(f"{file}: it holds no tensors")
    if not isinstance(stacks := fields.values.get("target_parameters", []), list):
        raise fields.fault("target_parameters must be a list", "target_parameters")
    return Saved(rank, alpha, dropout, file, stored, stacks)


def load(model: LanguageModel, source: Source) -> None:
    rank, alpha, dropout, file, stored, stacks = read(source, model.config)
    known = {name for _, _, parts in _projections(model) for name in parts}
    targets = set()
    for name in () if attached(model) else stored:
        module = _module_of(name)
        named = {x for x in (f"{module}.{part}" for part in _EXPERTS) if any(f".{x}".endswith(f".{y}") for y in stacks)}
        if not (found := ({module} | named) & known):
            raise InputFileError(f"{file}: the model's layers have no projection for {name}")
        targets |= found
    saved = source.find(sampling.FILE)
    generation_config = read_settings(saved) if saved else model.generation_config
    frozen = [(parameter, parameter.requires_grad) for parameter in model.parameters()]
    add(model, rank, alpha, targets, dropout)
    try:
        tensor_files.fill(_weights(model), stored, file)
    except InputFileError:
        for owner, attribute, layer in attached(model):
            setattr(owner, attribute, layer.base)
        for parameter, trained in frozen:
            parameter.requires_grad_(trained)
        raise
    model.generation_config = generation_config


def merge(model: LanguageModel) -> None:
    if not attached(model):
        raise check.failure("merge_adapter", "the model has no adapter")
    for owner, attribute, layer in attached(model):
        setattr(owner, attribute, layer.merge())
    model.requires_grad_(True)
