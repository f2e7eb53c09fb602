"""Where a checkpoint has the text model's tensors, and what else it holds, so that a save can give all that back."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from opwright.generated.tensor import Tensor
from opwright.models import tensor_files
from opwright.models.config import Config
from opwright.models.families import FAMILIES
from opwright.models.source import Source
from opwright.models.tensor_files import Contents, Stored

HEAD = "lm_head.weight"
WRAPPED = {"model.language_model.": HEAD, "language_model.model.": f"language_model.{HEAD}"}
"""The text model's prefixes beside a vision tower, new and old, each with the name of its head."""
_DERIVED = re.compile(r".*\.(attn\.(masked_)?bias|rotary_emb\.inv_freq)")  # buffers that old checkpoints carry
_PROCESSORS = ("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json")


def state_name(config: Config, path: str) -> str:
    """What transformers and PEFT call the parameter or the module at this path of ours."""
    name = FAMILIES[config.model_type].checkpoint_name(path)
    return re.sub(r"^model\.", "model.language_model.", name) if config.tower else name


@dataclass(frozen=True)
class Layout:
    prefix: str | None = None
    """One of `WRAPPED`, or None if the files have the names of the state dict."""
    kept: Mapping[str, Contents] = field(default_factory=dict)
    """Tensors that the text model does not use."""
    files: Mapping[str, bytes] = field(default_factory=dict)

    def arrange(self, config: Config, weights: Mapping[str, Tensor]) -> dict[str, Contents]:
        """All that the files will hold, by its name there."""
        body, rest = state_name(config, "model."), dict(weights)
        joined = {
            body + name: tensor_files.side_by_side([rest.pop(body + piece) for piece in pieces])
            for name, pieces in FAMILIES[config.model_type].pieces(config).items()
        }
        return self.named(config, {name: tensor_files.contents(tensor) for name, tensor in rest.items()} | joined)

    def named(self, config: Config, arranged: Mapping[str, Contents]) -> dict[str, Contents]:
        """The same, from the text model's tensors with their pieces joined."""
        if self.prefix:
            body = state_name(config, "model.")
            names = {name: self.prefix + name.removeprefix(body) for name in arranged} | {HEAD: WRAPPED[self.prefix]}
            arranged = {names[name]: item for name, item in arranged.items()}
        return {**arranged, **self.kept}


def suited(config: Config, tensors: Mapping[str, Stored]) -> Config:
    """The config of a model whose state dict shows the experts as these files have them."""
    if config.mixture is None or not any(".experts.0." in name for name in text_model(tensors, config)):
        return config
    return dataclasses.replace(config, mixture=dataclasses.replace(config.mixture, separate=True))


def _prefix(tensors: Mapping[str, Stored]) -> str | None:
    return next((prefix for prefix in WRAPPED if any(name.startswith(prefix) for name in tensors)), None)


def _state_names(tensors: Mapping[str, Stored], config: Config) -> dict[str, str | None]:
    """None for a tensor that the text model does not use."""
    family, body, prefix = FAMILIES[config.model_type], state_name(config, "model."), _prefix(tensors)
    names: dict[str, str | None] = {}
    for name in tensors:
        inner = name.removeprefix(prefix or family.checkpoint_name("model."))
        if name in (HEAD, WRAPPED.get(prefix or "")):
            names[name] = HEAD
        elif not _DERIVED.fullmatch(name):
            names[name] = None if (prefix and inner == name) or family.is_unused(config, inner) else body + inner
    return names


def text_model(tensors: Mapping[str, Stored], config: Config) -> dict[str, Stored]:
    """By the names of a state dict."""
    found = {own: tensors[name] for name, own in _state_names(tensors, config).items() if own}
    body = state_name(config, "model.")
    for name, pieces in FAMILIES[config.model_type].pieces(config).items():
        if (whole := found.get(body + name)) and len(whole.shape) == 2 and whole.shape[1] % len(pieces) == 0:
            del found[body + name]
            shape, n = (whole.shape[0], whole.shape[1] // len(pieces)), len(pieces)
            found |= {body + x: dataclasses.replace(whole, shape=shape, columns=(i, n)) for i, x in enumerate(pieces)}
    return found


def of(source: Source, tensors: Mapping[str, Stored], config: Config) -> Layout:
    """It is read into the host's memory, since the files may be gone or replaced by the time of a save."""
    kept = {name: tensors[name].contents() for name, own in _state_names(tensors, config).items() if own is None}
    files = {name: path.read_bytes() for name in _PROCESSORS if config.tower and (path := source.find(name))}
    return Layout(_prefix(tensors), kept, files)
