"""Language models, built from Hugging Face configs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from opwright.models.config import parse_config
from opwright.models.llama import CausalLM

__all__ = ["CausalLM", "from_config"]


def from_config(config: Mapping[str, Any]) -> CausalLM:
    """A Llama with random weights. A setting that is not implemented is refused by name."""
    return CausalLM(parse_config(config))
