"""LoRA adapters on a model, and PEFT's files for them."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from opwright import nn
from opwright._files import read_json, write_json
from opwright.errors import InputFileError
from opwright.generated.tensor import Tensor
from opwright.models import tensor_files
from opwright.models.config import Fields
from opwright.models.source import Source
from opwright.runtime.calls import check

if TYPE_CHECKING:
    from opwright.models.causal_lm import CausalLM

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_PREFIX = "base_model.model."
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")  # the others also change the base's weights
_VARIANTS = (
    *("use_dora", "use_qalora", "use_bdlora", "lora_bias", "rank_pattern", "alpha_pattern", "modules_to_save"),
    *("layer_replication", "trainable_token_indices", "target_parameters", "alora_invocation_tokens", "arrow_config"),
)


def _projections(model: CausalLM) -> Iterator[tuple[nn.Module, str, dict[str, str]]]:
    """For each linear layer in the decoder: its owner, its attribute, and its parts by their checkpoint names."""
    for path, owner in list(model.model.layers.named_modules("model.layers")):
        for attribute, child in owner.named_children():
            if isinstance(child, nn.Linear):
                parts = child.parts if isinstance(child, nn.MergedLinear) else {attribute: 0}
                yield owner, attribute, {model._checkpoint_name(f"{path}.{part}"): part for part in parts}


def attached(model: CausalLM) -> list[tuple[nn.Module, str, nn.LoRALinear]]:
    return [
        (owner, attribute, child)
        for owner in model.modules()
        for attribute, child in owner.named_children()
        if isinstance(child, nn.LoRALinear)
    ]


def add(model: CausalLM, rank: int, alpha: float | None, targets: Collection[str] | None, dropout: float) -> None:
    if attached(model):
        raise check.failure("add_adapter", "the model has an adapter already; merge it first")
    projections = list(_projections(model))
    names = [name for _, _, parts in projections for name in parts]
    chosen = set(names if targets is None else ())
    for target in [targets] if isinstance(targets, str) else targets or ():
        found = {name for name in names if f".{name}".endswith(f".{target}")}
        if not found:
            known = sorted({name.rpartition(".")[2] for name in names})
            raise check.failure("add_adapter", f"no projection is named {target!r}", known=known)
        chosen |= found
    if not chosen:
        raise check.failure("add_adapter", "targets cannot be empty")
    for owner, attribute, parts in projections:
        if own := [part for name, part in parts.items() if name in chosen]:
            base = getattr(owner, attribute)
            layer = nn.LoRALinear(
                base, rank, alpha, dropout=dropout, parts=own if isinstance(base, nn.MergedLinear) else None
            )
            setattr(owner, attribute, layer.train(owner.training))
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(".lora_" in name)


def _weights(model: CausalLM) -> dict[str, Tensor]:
    return {_PREFIX + name: tensor for name, tensor in model.state_dict().items() if ".lora_" in name}


def _module_of(name: str) -> str:
    return name.removeprefix(_PREFIX).rpartition(".lora_")[0]


def save(model: CausalLM, folder: Path) -> None:
    layers = [layer for _, _, layer in attached(model)]
    if len({(layer.rank, layer.alpha) for layer in layers}) != 1:
        raise check.failure("save_adapter", "the model needs an adapter, with one rank and one alpha")
    weights = _weights(model)
    tensor_files.write(folder / WEIGHTS, weights)
    modules = set(map(_module_of, weights))
    short = {name.rpartition(".")[2] for name in modules}
    owners = (name.rpartition(".")[0] for name in model.state_dict())
    whole = {owner for owner in owners if owner.rpartition(".")[2] in short} == modules
    settings = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": model.name_or_path or None,
        "r": layers[0].rank,
        "lora_alpha": int(layers[0].alpha) if layers[0].alpha.is_integer() else layers[0].alpha,
        "lora_dropout": layers[0].dropout.p,
        "target_modules": sorted(short if whole else modules),
        "fan_in_fan_out": model.config.classic,
        "bias": "none",
        "inference_mode": True,
    }
    write_json(folder / CONFIG, settings)


def load(model: CausalLM, source: Source) -> None:
    path = source.file(CONFIG)
    fields = Fields({name: value for name, value in read_json(path).items() if value not in ({}, [])}, str(path))
    fields.only(peft_type="LORA", bias="none")
    for name in _VARIANTS:
        if fields.values.get(name):
            raise fields.fault(f"{name} is not supported", name)
    if fields.values.get("init_lora_weights", True) not in _PLAIN_STARTS:
        raise fields.fault("this init_lora_weights is not supported", "init_lora_weights")
    rank = fields.count("r", 8)
    alpha = fields.amount("lora_alpha", 8) * (rank**0.5 if fields.flag("use_rslora") else 1)
    dropout = fields.share("lora_dropout")
    file = source.file(WEIGHTS, "pickled weights are never loaded")
    stored = tensor_files.read(file)[0]
    known = {name for _, _, parts in _projections(model) for name in parts}
    for name in () if attached(model) else stored:
        if _module_of(name) not in known:
            raise InputFileError(f"{file}: the model's layers have no projection for {name}")
    frozen = [(parameter, parameter.requires_grad) for parameter in model.parameters()]
    add(model, rank, alpha, set(map(_module_of, stored)), dropout)
    try:
        tensor_files.fill(_weights(model), stored, file)
    except InputFileError:
        for owner, attribute, layer in attached(model):
            setattr(owner, attribute, layer.base)
        for parameter, trained in frozen:
            parameter.requires_grad_(trained)
        raise


def merge(model: CausalLM) -> None:
    if not attached(model):
        raise check.failure("merge_adapter", "the model has no adapter")
    for owner, attribute, layer in attached(model):
        setattr(owner, attribute, layer.merge())
    model.requires_grad_(True)
