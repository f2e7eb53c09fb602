"""PyTorch's `torch.utils.checkpoint`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opwright.runtime import autograd


def checkpoint(function: Callable[..., Any], *args: Any, use_reentrant: bool | None = None, **kwargs: Any) -> Any:
    """`nn.utils.checkpoint`. `use_reentrant` chooses between two ways to the same gradients, and we have one."""
    return autograd.checkpoint(function, *args, **kwargs)
