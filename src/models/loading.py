"""Finding a model, and its adapter if it has one."""

from __future__ import annotations

import dataclasses
from typing import Any

from opwright.errors import InputFileError
from opwright.models import adapters, layout, pretrained, quantization, sampling, tensor_files
from opwright.models.causal_lm import CausalLM
from opwright.models.config import Config
from opwright.models.families import parse_config
from opwright.models.source import Source, read_settings
from opwright.models.tensor_files import Stored
from opwright.runtime.dtypes import DType, float32


@dataclasses.dataclass(frozen=True)
class Outline:
    """What is known of a model without its weights."""

    config: Config
    name_or_path: str
    revision: str | None
    generation_config: dict[str, Any]
    adapter: Source | None


def outline(source: Source, adapter: Source | None = None) -> Outline:
    base, adapter = _base_and_adapter(source, adapter)
    path = base.file(pretrained.CONFIG)
    config = parse_config(read_settings(path), str(path))
    generation_config = sampling.read(adapter if adapter and adapter.find(sampling.FILE) else base, config.settings)
    return Outline(config, base.lasting_name, base.revision, generation_config, adapter)


def load(source: Source, dtype: DType | None, adapter: Source | None = None, quantize: str | None = None) -> CausalLM:
    """`adapter` takes the place of one that lies beside the model's weights. `quantize` is as in `from_pretrained`."""
    base, adapter = _base_and_adapter(source, adapter)
    model = _load_weights(base, dtype, quantize, adapters.quantize_of(adapter) if adapter else None)
    if adapter is not None:
        adapters.load(model, adapter)
    return model


def hollow(source: Source, dtype: DType, adapter: Source | None = None) -> tuple[CausalLM, dict[str, Stored]]:
    """A model with only its adapter loaded, and the weights that it would have."""
    base, adapter = _base_and_adapter(source, adapter)
    if adapter is None:
        raise InputFileError(f"{source} has no adapter; name one with --adapter")
    config, stored, files = _find_weights(base)
    model = _from(base, CausalLM(config, dtype, hollow=True), files)
    tensor_files.check(pretrained.weights_of(model), stored, base)
    adapters.load(model, adapter)
    return model, stored


def _base_and_adapter(source: Source, adapter: Source | None) -> tuple[Source, Source | None]:
    base = _base(source)
    if adapter is None:
        adapter = source if source.find(adapters.CONFIG) else None
    elif base is not source:
        raise InputFileError(f"{source} is an adapter; name its base model, or `opwright merge` it first")
    elif (named := adapters.base_of(adapter)) and named[0] == source.name:
        base = Source(*named)  # at the revision that the adapter was trained on
    return base, adapter


def _base(source: Source) -> Source:
    """As in transformers, an adapter goes on the model in its own folder, or else on the one that it names."""
    if not source.find(adapters.CONFIG) or (source.folder and pretrained.has_model(source)):
        return source
    if named := adapters.base_of(source):
        return Source(*named)
    if pretrained.has_model(source):
        return source
    raise InputFileError(f"{source.file(adapters.CONFIG)}: it names no base model; load that, and then the adapter")


def _find_weights(source: Source) -> tuple[Config, dict[str, Stored], layout.Layout]:
    path = source.file(pretrained.CONFIG)
    config = parse_config(read_settings(path), str(path))
    tensors = pretrained.all_tensors(source, config)
    config = layout.suited(config, tensors)
    stored = pretrained.find_tensors(tensors, config)
    config = dataclasses.replace(
        config, tie_word_embeddings=config.tie_word_embeddings and "lm_head.weight" not in stored
    )
    return config, stored, layout.of(source, tensors, config)


def _from(source: Source, model: CausalLM, files: layout.Layout) -> CausalLM:
    model._layout = files
    model.generation_config = sampling.read(source, model.config.settings)
    model._stored_in(source.lasting_name, source.revision)
    return model.eval()


def _load_weights(source: Source, dtype: DType | None, quantize: str | None, trained_on: str | None) -> CausalLM:
    config, stored, files = _find_weights(source)
    formats = {item.format for item in stored.values() if item.format}
    if quantize not in (None, "none") and formats - {quantize}:
        raise InputFileError(f"{source} is quantised already, to {', '.join(sorted(formats))}; it loads as it is")
    if quantize != "none" and (formats or quantize or trained_on):
        model = CausalLM(config, float32, hollow=True)
        model._quantize = quantize or (None if formats else trained_on)
        # Widening a frozen matrix to float32 would change nothing but its size.
        quantization.fill(model, stored, model._quantize, None if dtype is float32 else dtype, source)
    else:
        kinds = {item.dtype for item in stored.values() if len(item.shape) > 1}
        model = CausalLM(config, dtype or (kinds.pop() if len(kinds) == 1 else float32))
        tensor_files.fill(pretrained.weights_of(model), stored, source)
    return _from(source, model, files)
