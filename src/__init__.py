"""GPU training ops without CUDA: one schema, generated wrappers, hand-written WGSL.

Names load at first use, so that the generator runs even when the generated code is missing or broken.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
from types import ModuleType
from typing import TYPE_CHECKING

from opwright import _missing
from opwright._version import VERSION
from opwright.errors import OpwrightError as OpwrightError

__version__ = VERSION

# In a checkout, kernels/ and schema/ have no __init__.py: with the root on sys.path they would hide other packages
# of those names, and transformers imports one. An editable install finds such folders only through this.
if not os.path.isdir(os.path.join(__path__[0], "kernels")):
    __path__.append(os.path.dirname(__path__[0]))

if TYPE_CHECKING:
    from opwright import amp as amp
    from opwright import autograd as autograd
    from opwright import backends as backends
    from opwright import cuda as cuda
    from opwright import debug as debug
    from opwright import distributed as distributed
    from opwright import distributions as distributions
    from opwright import jit as jit
    from opwright import linalg as linalg
    from opwright import models as models
    from opwright import nn as nn
    from opwright import ops as ops
    from opwright import optim as optim
    from opwright import special as special
    from opwright import utils as utils
    from opwright._public import *  # noqa: F403
    from opwright.defined import define as define
    from opwright.saving import load as load
    from opwright.saving import save as save
    from opwright.training.evaluation import evaluate as evaluate
    from opwright.training.finetuning import finetune as finetune

    accelerator = cuda
else:
    _MODULES = (
        "amp",
        "autograd",
        "backends",
        "cuda",
        "debug",
        "distributed",
        "distributions",
        "jit",
        "linalg",
        "models",
        "nn",
        "ops",
        "optim",
        "special",
        "utils",
    )
    _HOMES = {
        "define": "defined",
        "evaluate": "training.evaluation",
        "finetune": "training.finetuning",
        "load": "saving",
        "save": "saving",
    }
    # Without the ops and PyTorch's names for dtypes, by which `import *` would hide `sum`, `max`, `float` and more.
    __all__ = [
        *("Dynamic", "OpwrightError", "Tensor", "__version__", "autocast", "capture", "profile", "tensor"),
        *("bfloat16", "bool", "float16", "float32", "int32", "enable_grad", "is_grad_enabled", "no_grad"),
        *("empty_cache", "memory_stats", "reset_peak_memory", "set_memory_limit", "synchronize"),
        *("Generator", "get_rng_state", "manual_seed", "set_rng_state", *_MODULES, *_HOMES),
    ]

    def __getattr__(name: str) -> object:
        if name in _MODULES or name == "accelerator":
            return importlib.import_module(f"opwright.{name.replace('accelerator', 'cuda')}")
        # `from opwright import cli` asks here before it looks for a module.
        if name.startswith("_") or importlib.util.find_spec(f"opwright.{name}"):
            raise AttributeError(f"module 'opwright' has no attribute {name!r}")
        home = importlib.import_module(f"opwright.{_HOMES.get(name, '_public')}")
        if isinstance(getattr(home, name, home), ModuleType):  # missing, or only imported there
            _missing.refuse("opwright", name, __dir__())
        value = globals()[name] = getattr(home, name)
        return value

    def __dir__() -> list[str]:
        return [*{*globals(), *__all__, *dir(importlib.import_module("opwright._public"))}]
