"""GPU training ops without CUDA: one schema, generated wrappers, hand-written WGSL.

Names load at first use, so that the generator runs even when the generated code is missing or broken.
"""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING

from opwright._version import VERSION as __version__
from opwright.errors import OpwrightError

if TYPE_CHECKING:
    from opwright import autograd, debug, distributions, models, nn, ops, optim, utils
    from opwright._public import (
        Dynamic,
        Tensor,
        autocast,
        bfloat16,
        bool,
        capture,
        empty_cache,
        enable_grad,
        float16,
        float32,
        get_rng_state,
        int32,
        is_grad_enabled,
        manual_seed,
        memory_stats,
        no_grad,
        profile,
        reset_peak_memory,
        set_memory_limit,
        set_rng_state,
        synchronize,
        tensor,
    )
    from opwright.defined import define
    from opwright.saving import load, save
    from opwright.training.evaluation import evaluate
    from opwright.training.finetuning import finetune

__all__ = [
    "Dynamic",
    "OpwrightError",
    "Tensor",
    "__version__",
    "autocast",
    "autograd",
    "bfloat16",
    "bool",
    "capture",
    "debug",
    "define",
    "distributions",
    "empty_cache",
    "enable_grad",
    "evaluate",
    "finetune",
    "float16",
    "float32",
    "get_rng_state",
    "int32",
    "is_grad_enabled",
    "load",
    "manual_seed",
    "memory_stats",
    "models",
    "nn",
    "no_grad",
    "ops",
    "optim",
    "profile",
    "reset_peak_memory",
    "save",
    "set_memory_limit",
    "set_rng_state",
    "synchronize",
    "tensor",
    "utils",
]

# In a checkout, kernels/ and schema/ have no __init__.py: with the root on sys.path they would hide other packages
# of those names, and transformers imports one. An editable install finds such folders only through this.
if not os.path.isdir(os.path.join(__path__[0], "kernels")):
    __path__.append(os.path.dirname(__path__[0]))

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("autograd", "debug", "distributions", "models", "nn", "ops", "optim", "utils"):
            return importlib.import_module(f"opwright.{name}")
        if name not in __all__:
            raise AttributeError(f"module 'opwright' has no attribute {name!r}")
        homes = {
            "define": "defined",
            "evaluate": "training.evaluation",
            "finetune": "training.finetuning",
            "load": "saving",
            "save": "saving",
        }
        home = homes.get(name, "_public")
        value = globals()[name] = getattr(importlib.import_module(f"opwright.{home}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
